"""Any history that commands, a Turn's work and lost owners can make. No disk, and no event loop."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import reduce as fold

from hypothesis import given, settings
from hypothesis import strategies as st

from forge.protocol import session_commands as commands
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event, timestamp
from forge.protocol.session_events import CALL_ENDINGS, EVENTS, TURN_ENDINGS
from forge.protocol.session_policy import Policy
from forge.protocol.session_state import Snapshot
from forge.protocol.tools import ApprovalRequest, Decision
from forge.session import decisions
from forge.session.conversation import Conversation
from forge.session.decisions import Fact
from forge.session.reducer import reduce
from tests.refusals import refused

NOW = datetime(2030, 1, 1, tzinfo=UTC)
LOST = ForgeError(Code.WORKER_LOST, "Lost.")
CALL = {"call_id": "c", "tool": "t"}
APPROVAL = ApprovalRequest(
    **CALL,
    **dict.fromkeys(("subject", "session_id", "turn_id", "capability", "argument_digest", "reason"), "x"),
    scope=(),
    arguments={},
)


class History:
    def __init__(self, events=()):
        self.events, self.state = list(events), fold(reduce, events, None)
        if not events:
            setup = dict.fromkeys(("workspace", "provider", "model", "instructions"), "x")
            self.add(Fact("session.created", setup | {"provider_settings": {}, "pins": [], "policy": Policy()}))

    @property
    def now(self):
        return Snapshot(session=self.state[0], turn=self.state[1], seq=len(self.events))

    @property
    def conversation(self):
        conversation = Conversation("")
        for event in self.events:
            conversation.apply(event)
        return conversation

    def add(self, *facts):
        for kind, payload in facts:
            seq, stored = len(self.events) + 1, EVENTS[kind].model_validate(payload).to_json()
            turn_id = (
                f"turn {seq}" if kind == "turn.started" else self.state and self.state[1] and self.now.turn.turn_id
            )
            ids = {"event_id": f"event {seq}", "session_id": "s", "turn_id": turn_id}
            self.events.append(Event(seq=seq, occurred_at=timestamp(NOW), kind=kind, payload=stored, **ids))
            self.state = reduce(self.state, self.events[-1])

    def ask(self, command):
        self.add(*decisions.decide(self.now, command, "ada", NOW))

    def end(self, result, *, stopped=True):
        if isinstance(result, ForgeError):
            self.add(*decisions.unfinished_calls(self.now, result, stopped=stopped))
        self.add(*decisions.ending(self.now, result))

    def recover(self):
        if decisions.needs_recovery(self.now):
            self.end(LOST, stopped=False)

    def command(self, number):
        turn = self.now.turn
        request = turn.pending.request_id if turn and turn.pending else "none"
        choices = [
            commands.CancelTurn(turn_id=turn.turn_id if turn else "none"),
            commands.StartTurn(input="go", fresh_context=True),
            commands.UpdateSessionPolicy(policy={"on_close": "wait"}),
            commands.ProvideInput(request_id=request, answers={"q": ["a"]}),
            *(commands.ResolveApproval(request_id=request, decision=decision) for decision in Decision),
            commands.CloseSession(cancel=number % 2),
        ]
        before = len(self.events)
        try:
            self.ask(choices[number % len(choices)])
        except ForgeError as error:
            assert error.code is Code.CONFLICT and len(self.events) == before

    def work(self, number):
        """The next step of the loop, or the answer that it waits for."""
        turn = self.now.open_turn
        if turn is None:
            with suppress(ForgeError):
                self.ask(commands.StartTurn(input="go"))
        elif turn.status == "cancelling":
            self.end(ForgeError(Code.CANCELLED, "Cancelled."))
        elif turn.pending:
            self.command(3 if turn.pending.kind == "input" else 4 + number % 5)
        elif turn.asking_model:
            wanted = [{"id": str(one), "name": "t", "arguments": "{}"} for one in range(number % 3)]
            reply = {"role": "assistant", "text": "So.", "tool_calls": wanted}
            self.add(Fact("model.completed", {"message": reply, "model": "m", "truncated": False}))
            self.add(Fact("model.usage_recorded", {"input_tokens": 3}))
            if not wanted:
                self.end(Fact("turn.completed", {"output": "So.", "truncated": False}))
        elif turn.call and not turn.call.started:
            asking = Fact("tool.approval_required", {"call_id": "c", "request": APPROVAL})
            self.add(asking if number % 2 else Fact("tool.started", CALL))
        elif turn.call:
            asking = {"call_id": "c", "request": {"questions": [{"id": "q", "isSecret": True}]}}
            ended = CALL | {"outcome": "completed", "content": "", "is_error": False}
            self.add(Fact("turn.input_requested", asking) if number % 2 else Fact("tool.completed", ended))
        elif self.conversation.unanswered:
            self.add(Fact("tool.requested", CALL | {"arguments": "{}", "argument_digest": "", "capability": "exec"}))
        else:
            self.add(Fact("model.requested", {"step": turn.steps + 1}))

    def lose_owner(self, number):
        """Also while it recovers, and in the middle of a write."""
        self.recover()
        if number % 2 and len(self.events) > 1:
            self.__init__(self.events[:-1])
            self.recover()


def lived(moves):
    history = History()
    for move, number in moves:
        move(history, number)
    return history


moves = st.sampled_from([History.work] * 10 + [History.command] * 2 + [History.lose_owner])
histories = st.lists(st.tuples(moves, st.integers(0, 19)), min_size=10, max_size=40).map(lived)


@given(histories)
@settings(max_examples=60)
def test_every_prefix_recovers_to_a_session_that_takes_a_turn_with_each_call_ended_once(whole):
    for length in range(1, len(whole.events) + 1):
        history = History(whole.events[:length])
        history.recover()
        assert not decisions.needs_recovery(history.now)
        if turn := history.now.open_turn:
            assert turn.pending
            history.ask(commands.CancelTurn(turn_id=turn.turn_id))
            history.recover()

        def total(*kinds, events=history.events):
            return sum(event.kind in kinds for event in events)

        assert total("turn.started") == total(*TURN_ENDINGS) and total("tool.requested") == total(*CALL_ENDINGS)
        assert total("model.requested") == total("model.completed", "model.failed")
        messages = history.conversation.messages
        assert [call.id for one in messages for call in one.tool_calls] == [
            one.tool_call_id for one in messages if one.role == "tool"
        ]
        if total("session.close_requested", "session.closed"):
            with refused("conflict", "is closed"):
                history.ask(commands.StartTurn(input="more"))
        else:
            history.ask(commands.StartTurn(input="more"))
            assert history.now.state == "running"


@given(histories, st.data())
@settings(max_examples=60)
def test_a_stored_state_and_the_events_after_it_give_the_state_of_a_full_replay(whole, data):
    length = data.draw(st.integers(1, len(whole.events)))
    stored = Snapshot.model_validate_json(History(whole.events[:length]).now.model_dump_json())
    assert fold(reduce, whole.events[length:], (stored.session, stored.turn)) == whole.state


def test_an_event_that_cannot_happen_is_refused():
    history = History()
    with refused("internal", "belongs to no open Turn"):
        History(history.events).add(Fact("model.requested", {"step": 1}))
    history.work(0)
    history.work(0)
    for kind, payload, why in [
        ("turn.started", {"input": "x", "fresh_context": False}, "while a Turn is running"),
        ("turn.cancelled", {}, "while a Turn is running"),
        ("turn.completed", {"output": "", "truncated": False}, "before a call has ended"),
    ]:
        with refused("internal", why):
            History(history.events).add(Fact(kind, payload))
