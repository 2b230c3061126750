// Agents at work: the list of Sessions, and one as it streams.
import { follow, getText, send, useAction, useView } from "./api.js";
import { Pending, spelt } from "./asking.js";
import { Diff } from "./diff.js";
import { Badge, Command, Confirm, Loading, Pages, Problem, When, counted, dollars, link, oneLine, short, tone, visible } from "./parts.js";
import { Transcript } from "./transcript.js";
import { html, useEffect, useLayoutEffect, useMemo, useRef, useState } from "./vendor.js";

const PAGE = 100;
const STEPS = { completed: "✓", in_progress: "▸", pending: "○" };
// A model gives arguments in any order, and these say most about a call.
const SUBJECTS = ["command", "cmd", "file_path", "pattern"];
const stateOf = (snapshot) => ({ cancelling: "stopping", active: "idle" })[snapshot.state] ?? snapshot.state;
// Colours and redrawn progress bars are for terminals.
const plain = (output) => visible(output.replace(/\x1b\[[0-9;?]*[a-zA-Z]/g, "").replace(/\r+\n/g, "\n").replace(/^[^\n]*\r(?!$)/gm, ""));

export function Sessions({ page }) {
  const view = useView("sessions", {}, { every: 2000 });
  const { sessions = [] } = view.data ?? {};
  const shown = sessions.slice(page * PAGE, (page + 1) * PAGE);
  async function begin(input, id) {
    await send("CreateSession", id, {}, `${id}/session`);
    await send("StartTurn", id, { input }, id);
    location.hash = `#/sessions/${id}`;
  }
  return html`<h1>Sessions</h1>
    <${Composer} words="Ask an agent to do something in this workspace" verb="Start" submit=${begin} />
    <${Loading} view=${view} />
    ${view.data && !sessions.length && html`<div class="empty"><p>No agent has worked here yet. Ask for something above, or in a terminal:</p><${Command} text="forge chat" /></div>`}
    ${shown.length > 0 && html`<table class="list">
      <thead><tr><th>Session</th><th>State</th><th>Model</th><th class="number">Turns</th><th>Began</th></tr></thead>
      ${shown.map((one) => html`<tr key=${one.session.session_id}>
        <td class="main"><a href="#/sessions/${one.session.session_id}">${visible(one.session.title) || short(one.session.session_id)}</a></td>
        <td><${Badge} word=${stateOf(one)} /></td><td class="faint name">${visible(one.session.model)}</td>
        <td class="number faint">${counted(one.session.turns, "Turn")}</td><td class="faint"><${When} at=${one.session.created_at} /></td>
      </tr>`)}
    </table>`}
    <${Pages} page=${page} more=${sessions.length > (page + 1) * PAGE} to=${(page) => link("sessions", { page })} />`;
}

function useTranscript(id) {
  const transcript = useMemo(() => new Transcript(), []);
  const [, setDrawn] = useState(0);
  const [trouble, setTrouble] = useState(null);
  useEffect(() => {
    let frame;
    const draw = () => ((frame = null), setDrawn((n) => n + 1));
    return follow(id, (event) => (transcript.hear(event), (frame ??= requestAnimationFrame(draw))), setTrouble);
  }, []);
  return { transcript, trouble };
}

/** Keeps the end in sight as it grows, until the reader scrolls up or opens something. */
function useTail() {
  useEffect(() => {
    let isFollowing = true, last = scrollY;
    const page = document.documentElement, ended = new AbortController();
    const growing = new ResizeObserver(() => isFollowing && scrollTo(0, page.scrollHeight));
    function onScroll() {
      isFollowing = innerHeight + scrollY > page.scrollHeight - 40 || (isFollowing && scrollY >= last);
      last = scrollY;
    }
    addEventListener("scroll", onScroll, ended);
    addEventListener("click", (event) => (isFollowing &&= !event.target.closest("details")), ended);
    growing.observe(document.body);
    return () => (ended.abort(), growing.disconnect());
  }, []);
}

export function Session({ id }) {
  useTail();
  const { transcript, trouble } = useTranscript(id);
  const view = useView(`sessions/${id}`, {}, { version: transcript.version });
  const stopping = useAction();
  const [stopped, setStopped] = useState(null);
  // Answering or stopping removes the button that had the focus.
  useEffect(() => {
    if (document.activeElement === document.body) document.querySelector("textarea")?.focus({ preventScroll: true });
  }, [view.data?.state]);
  if (!view.data) return html`<h1>Session ${short(id)}</h1><${Loading} view=${view} />`;
  const { session, turn } = view.data, state = stateOf(view.data);
  const isBusy = !["idle", "closed"].includes(state);
  const { input_tokens, output_tokens, cost } = session.usage;
  const stop = () => stopping.run(async (key) => (await send("CancelTurn", id, { turn_id: turn.turn_id }, key), setStopped(turn.turn_id)));
  const isStopping = state === "stopping" || stopping.isBusy || stopped === turn?.turn_id;
  return html`<div>
    <h1>${visible(session.title) || "New Session"}</h1>
    <p class="faint">Session ${short(id)} with ${visible(session.model)}${session.pins.map((pin) => html`, <a href="#/targets/${pin.target}">${pin.target}</a> ${short(pin.content_hash)}`)}. ${counted(input_tokens + output_tokens, "token")}, ${dollars(cost)}.</p>
    ${transcript.turns.map((one) => html`<${Turn} key=${one.id} turn=${one} sessionId=${id} canUndo=${state === "idle"} />`)}
    ${session.plan.length > 0 && html`<section class="card" aria-label="Plan"><b>Plan</b><ul class="plan">${session.plan.map((step) => html`<li class=${step.status}><span title=${step.status}>${STEPS[step.status]}</span> ${visible(step.step)}</li>`)}</ul></section>`}
    ${turn?.pending && html`<${Pending} key=${turn.pending.request_id} sessionId=${id} pending=${turn.pending} />`}
    <${Loading} view=${{ data: view.data, error: trouble ?? view.error }} />
    <${Problem} error=${stopping.error} />
    ${state === "closed"
      ? html`<div class="note even"><p>This Session is closed. ${visible(session.reason)}</p></div>`
      : html`<div class="composer"><${Composer} words="What next?" verb="Send" isBusy=${isBusy} submit=${(input, key) => send("StartTurn", id, { input }, key)}>
          <span role="status"><${Badge} word=${state} /></span>
          ${isBusy && html`<button type="button" class="danger" disabled=${isStopping} onClick=${stop}>${isStopping ? "Stopping…" : "Stop"}</button>`}
        <//></div>`}
  </div>`;
}

function Composer({ words, verb, submit, isBusy, children }) {
  const action = useAction();
  function onSubmit(event) {
    event.preventDefault();
    const form = event.target;
    if (!isBusy && !action.isBusy) action.run(async (id) => (await submit(form.elements.input.value, id), form.reset()));
  }
  function onKeyDown(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) event.preventDefault(), event.target.form.requestSubmit();
  }
  return html`<form onSubmit=${onSubmit}>
    <p class="row"><span class="grow"><textarea name="input" rows="1" required aria-label=${words} placeholder=${words} onKeyDown=${onKeyDown} /></span>
      ${children}${!isBusy && html`<button class="primary" disabled=${action.isBusy}>${verb}</button>`}</p>
    <${Problem} error=${action.error} />
  </form>`;
}

function Turn({ turn, sessionId, canUndo }) {
  // Only the Turn that is streaming is drawn again.
  return useMemo(() => html`<article class="turn">
    <div class="said user"><${Whole} payload=${turn.input} name="input" sessionId=${sessionId} /></div>
    ${turn.items.map((item) => item.tool ? html`<${Call} call=${item} sessionId=${sessionId} />` : item.note ? html`<p class="faint">${visible(item.note)}</p>` : item.text && html`<div class="said">${visible(item.text)}</div>`)}
    ${turn.ending === "cancelled" && html`<p><${Badge} word="cancelled" /></p>`}
    <${Problem} error=${turn.error} />
    ${turn.changes > 0 && html`<${OnceNear}><${Changes} turn=${turn} sessionId=${sessionId} canUndo=${canUndo} /><//>`}
  </article>`, [turn.heard, canUndo]);
}

function Call({ call, sessionId }) {
  const { result, live } = call;
  let given;
  try {
    given = Object.entries(JSON.parse(call.arguments));
  } catch {
    given = [["arguments", call.arguments]];
  }
  const word = result ? (result.outcome === "completed" && result.is_error ? "failed" : result.outcome) : call.hasStarted ? "running" : "waiting";
  const texts = given.filter(([, value]) => typeof value === "string");
  const first = (texts.find(([name]) => SUBJECTS.includes(name)) ?? texts[0])?.[1] ?? "";
  const output = useRef();
  useLayoutEffect(() => void (output.current && !result && (output.current.scrollTop = output.current.scrollHeight)), [live]);
  return html`<details class="call" open=${Boolean(live) || word === "failed" || word === "unknown"}>
    <summary><span class="badge ${tone(word)}">${word}</span> <b>${visible(call.tool)}</b> <code>${visible(first.slice(0, 200))}</code></summary>
    ${!live && html`<pre tabindex="0">${given.map(([name, value]) => `${visible(name)}: ${spelt(value)}`).join("\n")}</pre>`}
    ${live && html`<pre tabindex="0" ref=${output}><span class="faint">$ ${visible(first)}${"\n"}</span>${result?.artifacts?.output ? html`<${Whole} payload=${{ ...result, output: live }} name="output" sessionId=${sessionId} />` : plain(live)}</pre>`}
    ${result && (!live || word !== "completed") && html`<pre tabindex="0">${live ? plain(result.content.split("\nOutput:")[0]) : html`<${Whole} payload=${result} name="content" sessionId=${sessionId} />`}</pre>`}
  </details>`;
}

/** A field whose end may be in an artifact. */
function Whole({ payload, name, sessionId }) {
  const [whole, setWhole] = useState(null);
  const action = useAction();
  const artifact = payload.artifacts?.[name];
  const load = () => action.run(async () => setWhole(await getText(`sessions/${sessionId}/artifacts/${artifact.hash}`)));
  return html`${plain(whole ?? payload[name])}${artifact && whole === null && html` <button class="small" onClick=${load}>Show all ${counted(artifact.size, "byte")}</button>`}<${Problem} error=${action.error} />`;
}

/** Each diff costs the server a reading of the log, so a long Session asks only for those that come into view. */
function OnceNear({ children }) {
  const place = useRef();
  const [isNear, setNear] = useState(false);
  useEffect(() => {
    const watching = new IntersectionObserver((seen) => seen.some((one) => one.isIntersecting) && setNear(true), { rootMargin: "100%" });
    watching.observe(place.current.parentElement);
    return () => watching.disconnect();
  }, []);
  return html`<div ref=${place}>${isNear && children}</div>`;
}

function Changes({ turn, sessionId, canUndo }) {
  const view = useView(`sessions/${sessionId}/turns/${turn.id}/diff`, {}, { version: turn.changes });
  const [isAsking, setAsking] = useState(false);
  if (!view.data) return html`<${Problem} error=${view.error} />`;
  const { changes, more } = view.data;
  const act = (id) => send("UndoChanges", sessionId, { turn_id: turn.id }, id);
  return html`<div class="row">
      <b>${counted(changes.length + more, "file")} changed</b>
      ${turn.isUndone ? html`<${Badge} word="undone" />` : html`<button class="small" disabled=${!canUndo} onClick=${() => setAsking(true)}>Undo…</button>`}
    </div>
    ${turn.blocked?.map(([path, why]) => html`<p class="worse">${visible(path)} was not restored: ${visible(why)}</p>`)}
    ${!turn.isUndone && html`<${Diff} key=${turn.ending} ...${view.data} isFolded=${!turn.ending} />`}
    ${isAsking && html`<${Confirm} title="Undo this Turn's changes" verb="Undo" kind="danger" act=${act} onClose=${() => setAsking(false)}>
      <p>These files go back to how they were before it, which also takes back later edits to them. The present is saved first, in the workspace's history.</p>
      <ul>${changes.map((change) => html`<li>${oneLine(change.path)}</li>`)}${more > 0 && html`<li>and ${more} more</li>`}</ul>
    <//>`}`;
}
