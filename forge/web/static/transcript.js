// A Session's events, arranged for reading. It decides nothing: whether a Turn is busy comes from the snapshot.

const ENDINGS = { "turn.completed": "completed", "turn.failed": "failed", "turn.cancelled": "cancelled" };

export class Transcript {
  turns = [];
  /** Rises with each event that may have changed the snapshot. */
  version = 0;

  hear({ kind, payload, turn_id }) {
    if (!kind.endsWith("_delta")) this.version++;
    if (kind === "turn.started") this.turns.push({ id: turn_id, input: payload, items: [], changes: 0, heard: 0 });
    const turn = this.turns.findLast((one) => one.id === (payload.undone_turn ?? turn_id));
    if (!turn) return;
    turn.heard++;
    const last = turn.items.at(-1);
    const call = payload.call_id && turn.items.findLast((item) => item.call_id === payload.call_id);
    const note = (text) => turn.items.push({ note: text });
    switch (kind) {
      case "model.requested":
        return turn.items.push({ text: "" });
      case "turn.output_delta":
        return last?.text === undefined ? turn.items.push({ text: payload.text }) : (last.text += payload.text);
      case "model.retried":
        return note(`Trying again: ${payload.reason}`);
      case "tool.requested":
        return turn.items.push({ ...payload, live: "" });
      case "tool.started":
        return call && (call.hasStarted = true);
      case "tool.output_delta":
        return call && (call.live += payload.text);
      case "tool.completed":
      case "tool.failed":
      case "tool.cancelled":
        return call && (call.result = payload);
      case "tool.approval_resolved":
        return note(`${payload.approval.decision.startsWith("approved") ? "Approved" : "Refused"} by ${payload.approval.source}`);
      case "turn.input_provided":
        return note(`${payload.timed_out ? "Nobody answered, so" : "Answered"}: ${Object.values(payload.answers).flat().join(", ")}`);
      case "model.completed":
        return payload.truncated && note("The reply was cut off at the model's token limit.");
      case "turn.new_context_requested":
        return note("The agent began a fresh context.");
      case "turn.cancellation_pending":
        return note("Something has not stopped yet.");
      case "workspace.revision_created":
        return payload.by_agent && payload.changed && turn.changes++;
      case "workspace.restored":
        turn.blocked = Object.entries(payload.blocked);
        if (payload.overwritten?.length) note(`The undo also took back later edits to ${payload.overwritten.join(", ")}. They are in revision ${payload.previous.slice(0, 12)}.`);
        return payload.undone_call ? note("One call's changes were undone.") : (turn.isUndone = !turn.blocked.length);
      default:
        // A kind from a newer Forge is skipped.
        if (Object.hasOwn(ENDINGS, kind)) Object.assign(turn, { ending: ENDINGS[kind], error: payload.error });
    }
  }
}
