import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import forge
from forge import Adapters, ForgeAgent, ForgeError, LocalForgeClient
from forge.protocol.errors import Code
from tests.mock_model import Answer, steps
from tests.sessions.agents import ESCALATE, QUESTION, calls, furnished, in_loop, kinds, payloads, shell, streamed, turn
from tests.sessions.agents import until as seen_until
from tests.tools.processes import family, marked, new_mark, sleeping


async def opened(client, **setup):
    return (await client.create_session(**setup)).session_id


def told(model):
    return [(message["role"], message["content"]) for message in model.requests[-1].body["messages"][1:]]


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@in_loop
async def test_a_turn_streams_calls_a_tool_and_records_each_step(tmp_path, model, api):
    place = furnished(tmp_path / "project", model.url, api=api)
    model.answer = steps(shell("echo made | tee made.txt"), Answer("All done, as asked.", gap=0.01))
    async with LocalForgeClient(place.root) as client:
        session = await opened(client)
        events = await turn(client, session)
        now = await client.get_snapshot(session)
    asking = ["model.requested", "model.completed", "model.usage_recorded"]
    saved = "workspace.revision_created"
    using = ["tool.requested", "tool.started", "tool.completed", saved]
    assert kinds(events) == ["turn.started", saved, *asking, *using, *asking, saved, "turn.completed"]
    assert streamed(events) == events[-1].payload["output"] == "All done, as asked."
    assert streamed(events, "tool.output_delta") == place.read("made.txt") == "made\n"
    assert "Exit code: 0" in json.dumps(model.requests[-1].body["messages"][-1])
    assert {event.turn_id for event in events} == {now.turn.turn_id}
    assert {event.correlation_id for event in events} == {events[0].command_id}
    assert (now.state, now.seq, now.session.usage.input_tokens) == ("active", events[-1].seq, 20)


@in_loop
async def test_the_conversation_outlives_its_process_until_a_fresh_context(place, model):
    async with LocalForgeClient(place.root) as client:
        await turn(client, session := await opened(client), "say one")
    async with LocalForgeClient(place.root) as client:
        await turn(client, session, "say two")
        assert told(model) == [("user", "say one"), ("assistant", "one"), ("user", "say two")]
        await turn(client, session, "say three", fresh_context=True)
        await turn(client, session, "say four")
        assert told(model) == [("user", "say three"), ("assistant", "three"), ("user", "say four")]


@in_loop
async def test_a_context_that_the_model_renews_keeps_the_task_and_the_plan(place, model):
    plan = [{"step": "look", "status": "in_progress"}]
    script = iter([Answer("Hello."), calls("update_plan", plan=plan), calls("new_context"), Answer("A."), Answer("B.")])
    model.answer = lambda _: next(script)
    async with LocalForgeClient(place.root) as client:
        await turn(client, session := await opened(client), "earlier")
        await turn(client, session, "the task")
        ((_, renewed),) = told(model)
        await turn(client, session, "later")
        assert (await client.get_snapshot(session)).session.plan == tuple(plan)
    assert renewed.startswith("the task") and "- look (in_progress)" in renewed
    assert told(model) == [("user", renewed), ("assistant", "A."), ("user", "later")]


@pytest.mark.parametrize(
    ("policy", "prices", "requests", "words"),
    [
        ({"max_steps": 3}, "", 3, "3 steps"),
        ({"max_cost": 0.02}, "prices = { input = 1000, output = 0 }", 2, "$0.02"),
        ({"max_cost": 5}, "", 1, "not known"),
    ],
)
@in_loop
async def test_a_turn_stops_at_its_limits(tmp_path, model, policy, prices, requests, words):
    model.answer = lambda _: calls("get_context_remaining")
    async with LocalForgeClient(furnished(tmp_path / "project", model.url, more=prices).root) as client:
        events = await turn(client, await opened(client, policy=policy))
    assert (events[-1].kind, len(model.requests)) == ("turn.failed", requests)
    assert words in events[-1].payload["error"]["message"]


@pytest.mark.parametrize(
    "reply",
    [
        Answer(tools=[("Write", {"file_path": "made.txt", "content": "cut sho"})], finish="length"),
        Answer(tools=[("Write", '{"file_path": "made.txt", "content"')]),
        calls("Write", file_path="made.txt", content="key=[redacted by Forge]"),
        shell("touch made.txt"),
    ],
    ids=["truncated", "malformed", "holding the mark", "not offered"],
)
@in_loop
async def test_a_call_that_cannot_be_trusted_is_refused_and_the_turn_goes_on(place, model, reply):
    model.answer = steps(reply, Answer("Sorry."))
    async with LocalForgeClient(place.root) as client:
        events = await turn(client, await opened(client, policy={"tools": ["Write"]}))
    assert "tool.failed" in kinds(events) and "tool.started" not in kinds(events)
    assert events[-1].kind == "turn.completed" and not (place.root / "made.txt").exists()
    assert told(model)[-1][1].startswith("Error: ")


@pytest.mark.parametrize("reply", [Answer("No.", status=500), Answer("Half a", ending="reset")])
@in_loop
async def test_a_failed_model_call_ends_the_turn_and_is_not_repeated(place, model, reply):
    model.answer = lambda _: reply
    async with LocalForgeClient(place.root) as client:
        events = await turn(client, session := await opened(client))
        assert (await client.get_snapshot(session)).state == "active"
    assert payloads(events, "model.failed")[0]["error"]["code"] == events[-1].payload["error"]["code"]
    assert events[-1].payload["error"]["code"] == "provider_error" and len(model.requests) == 1


@in_loop
async def test_an_adapter_that_raises_never_leaves_the_session_running(place, model):
    class Broken(forge.ToolExecutor):
        name, description, capability, confinement, arguments = "broken", "", "external", "none", forge.Arguments

        def run(self, arguments, context):
            raise RuntimeError("in the tool")

    model.answer = steps(calls("broken"), Answer("Oh."))
    async with LocalForgeClient(place.root, Adapters(tools=[Broken()])) as client:
        events = await turn(client, session := await opened(client))
    assert payloads(events, "tool.failed")[0]["error"]["message"] == "RuntimeError: in the tool"
    async with LocalForgeClient(place.root, Adapters(chat=lambda *_: 1 / 0)) as client:
        assert (await turn(client, session))[-1].payload["error"]["code"] == "internal"


@in_loop
async def test_cancelling_ends_every_process_before_it_says_so(place, model):
    mark, left = new_mark(), new_mark()
    background = calls("exec_command", cmd=family(left), yield_time_ms=250)
    model.answer = steps(background, Answer(tools=[*shell(family(mark)).tools, *shell("touch late").tools]))
    async with LocalForgeClient(place.root) as client, LocalForgeClient(place.root) as other:
        started = await client.start_turn(session := await opened(client), "go")
        while len(sleeping(mark)) < 4:
            await asyncio.sleep(0.02)
        assert (await other.stop_turn(session)).kind == "turn.cancelled"
        assert not marked(mark) and not marked(left) and not (place.root / "late").exists()
        events = await seen_until(client, session, "turn.cancelled", after=started.seq)
        model.answer = lambda _: Answer("Yes.")
        await turn(client, session, "again")
    assert payloads(events, "tool.cancelled")[0]["outcome"] == "cancelled"
    assert [role for role, _ in told(model)][-4:] == ["assistant", "tool", "tool", "user"]


@in_loop
async def test_cancelling_hangs_up_on_the_model(place, model):
    model.answer = lambda _: Answer("Thinking about it, ", ending="hang")
    async with LocalForgeClient(place.root) as client:
        await turn(client, session := await opened(client), "go", "turn.output_delta")
        await client.stop_turn(session)
        events = await seen_until(client, session, "turn.cancelled")
        while not model.abandoned:
            await asyncio.sleep(0.01)
    assert payloads(events, "model.failed")[0]["outcome"] == "cancelled"


@pytest.mark.parametrize("restart", [False, True])
@in_loop
async def test_an_approval_waits_even_across_a_restart_and_lasts_as_it_was_given(place, model, restart):
    model.answer = steps(Answer(tools=[*shell("echo a >> ran", **ESCALATE).tools, *shell("echo b >> ran").tools]), "Ok")
    client = LocalForgeClient(place.root)
    asked = (await turn(client, session := await opened(client), "go", "tool.approval_required"))[-1]
    if restart:
        await client.close()
        client = LocalForgeClient(place.root)
    async with client:
        assert (await client.get_snapshot(session)).state == "waiting_approval" and not (place.root / "ran").exists()
        await client.resolve_approval(session, asked.event_id, "approved_for_session")
        rest = await seen_until(client, session, "turn.completed", after=asked.seq)
        assert kinds(rest)[:3] == ["tool.approval_resolved", "tool.started", "tool.completed"]
        again = await turn(client, session)
    assert payloads(again, "tool.approval_resolved")[0]["request_id"] is None
    assert place.read("ran") == "a\nb\na\nb\n"


@pytest.mark.parametrize(("decision", "end"), [("denied", "turn.completed"), ("abort", "turn.cancelled")])
@in_loop
async def test_a_refused_call_does_not_run(place, model, decision, end):
    model.answer = steps(shell("touch ran", **ESCALATE), Answer("Very well."))
    async with LocalForgeClient(place.root) as client:
        asked = (await turn(client, session := await opened(client), "go", "tool.approval_required"))[-1]
        await client.resolve_approval(session, asked.event_id, decision)
        events = await seen_until(client, session, end)
    assert "tool.started" not in kinds(events) and not (place.root / "ran").exists()


@pytest.mark.parametrize("restart", [False, True])
@in_loop
async def test_a_secret_answer_reaches_the_model_and_never_the_disk(place, model, restart):
    asking = {"questions": [*QUESTION["questions"], {"id": "pin", "question": "PIN?", "isSecret": True}]}
    model.answer = steps(calls("request_user_input", **asking), Answer("Thanks."))
    client = LocalForgeClient(place.root)
    asked = (await turn(client, session := await opened(client), "go", "turn.input_requested"))[-1]
    if restart:
        await client.close()
        client = LocalForgeClient(place.root)
    async with client:
        given = await client.provide_input(session, asked.event_id, {"colour": "blue", "pin": "p#12"}, "answer")
        await seen_until(client, session, "turn.completed")
        assert await client.provide_input(session, asked.event_id, {"colour": "blue", "pin": "p#12"}, "answer") == given
    assert json.loads(told(model)[-1][1])["answers"] == {"colour": {"answers": ["blue"]}, "pin": {"answers": ["p#12"]}}
    assert b"p#12" not in client.home.folder(session).log.path.read_bytes()


@in_loop
async def test_a_change_of_policy_holds_from_the_next_call(place, model):
    model.answer = steps(calls("request_user_input", **QUESTION), shell("touch ran"), Answer("Done."))
    async with LocalForgeClient(place.root) as client:
        asked = (await turn(client, session := await opened(client), "go", "turn.input_requested"))[-1]
        await client.update_session_policy(session, {"approvals": "always"})
        await client.provide_input(session, asked.event_id, {"colour": "red"})
        await seen_until(client, session, "tool.approval_required")
    assert not (place.root / "ran").exists()


@in_loop
async def test_large_output_becomes_an_artifact_that_later_turns_still_see(place, model):
    model.answer = steps(shell("seq 100000", max_output_tokens=50_000), Answer("Counted."))
    async with LocalForgeClient(place.root) as client:
        events = await turn(client, session := await opened(client))
        (ended,) = [event for event in events if event.kind == "tool.completed"]
        assert await client.field(ended, "output") == "".join(f"{n}\n" for n in range(1, 100_001))
        model.answer = lambda _: Answer("Yes.")
        await turn(client, session)
        assert told(model)[2][1] == await client.field(ended, "content") != ended.payload["content"]
    assert max(map(len, client.home.folder(session).log.lines())) < 2**16


@in_loop
async def test_the_agent_answers_through_its_hooks_and_cancels_with_its_task(place, model):
    mark = new_mark()
    model.answer = steps(shell("touch ran", **ESCALATE), calls("request_user_input", **QUESTION), Answer("Done."))
    async with ForgeAgent(place.root, approve=lambda _: "approved", answer=lambda _: {"colour": "red"}) as agent:
        result = await agent.run("go", "once")
        assert (result.output, result.usage.output_tokens) == ("Done.", 6) and (place.root / "ran").exists()
        assert await agent.run("go", "once") == result and len(model.requests) == 3

        model.answer = lambda _: shell(family(mark))
        running = asyncio.create_task(agent.run("more"))
        while not sleeping(mark):
            await asyncio.sleep(0.02)
        running.cancel()
        await asyncio.wait([running])
        assert not marked(mark)

        model.answer = lambda _: Answer("No.", status=401)
        with pytest.raises(ForgeError, match="401"):
            await agent.run("more")


@pytest.mark.parametrize("raised", [KeyError("x" * 5000), ForgeError(Code.CONFLICT, "of its own"), OSError("\udc80")])
@in_loop
async def test_a_hook_that_raises_ends_its_turn_and_the_log_says_why(place, model, raised):
    def approve(_):
        raise raised

    model.answer = steps(shell("touch ran", **ESCALATE), Answer("Done."))
    async with ForgeAgent(place.root, approve=approve) as agent:
        with pytest.raises(ForgeError, match="`approve` hook raised") as caught:
            await agent.run("go")
        events = [event async for event in agent.client.subscribe(agent.session_id, follow=False)]
    error, (asked,), (why,) = (
        caught.value,
        payloads(events, "tool.requested"),
        payloads(events, "turn.cancel_requested"),
    )
    assert (error.session_id, error.turn_id) == (agent.session_id, events[-1].turn_id)
    assert error.tool_call_id == asked["call_id"] and error.__cause__ is raised
    assert type(raised).__name__ in why["reason"] and len(why["reason"]) <= 4096
    assert events[-1].kind == "turn.cancelled" and not (place.root / "ran").exists()


@in_loop
async def test_a_denial_holds_after_a_restart_even_if_the_policy_would_no_longer_ask(place, model):
    model.answer = steps(shell("touch ran"), Answer("Very well."))
    async with LocalForgeClient(place.root) as client:
        session = await opened(client, policy={"approvals": "always"})
        asked = (await turn(client, session, "go", "tool.approval_required"))[-1]
    async with LocalForgeClient(place.root) as client:
        await client.update_session_policy(session, {"approvals": "on-request"})
        await client.resolve_approval(session, asked.event_id, "denied")
        await seen_until(client, session, "turn.completed")
    assert "said no" in told(model)[-1][1] and not (place.root / "ran").exists()


@in_loop
async def test_an_edit_of_the_tools_table_holds_from_the_next_turn_and_is_on_record(place, model):
    model.answer = steps(*[calls("Read", file_path=name) for name in ("notes.txt", "notes.txt")], "Done.")
    async with LocalForgeClient(place.root) as client:
        before = await turn(client, session := await opened(client))
        place.edit(".pulsing/forge.toml", "[providers.default]", '[tools]\nhidden = ["notes.txt"]\n[providers.default]')
        after = await turn(client, session)
    assert [one.get("settings") for one in payloads(before, "tool.started")] == [{}, None]
    assert [one.get("settings") for one in payloads(after, "tool.started")] == [{"hidden": ["notes.txt"]}, None]
    assert len(payloads(before, "tool.completed")) == len(payloads(after, "tool.failed")) == 2


@in_loop
async def test_typing_into_a_command_is_on_record_before_it_happens(place, model):
    waiting = calls("exec_command", cmd="read word; touch $word", tty=True, yield_time_ms=250)
    model.answer = steps(waiting, calls("write_stdin", session_id=1, chars="typed\n", yield_time_ms=30_000), "Done.")
    async with LocalForgeClient(place.root) as client:
        events = await turn(client, session := await opened(client))
        _, typing = payloads(events, "tool.started")
        assert (await client.undo(session, call_id=typing["call_id"])).result["paths"] == ["typed"]


@in_loop
async def test_hooks_that_wait_for_people_hold_up_no_other_session(place, model):
    model.answer = steps(calls("request_user_input", **QUESTION), Answer("Done."))
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
    everyone = threading.Barrier(3, timeout=60)

    def answer(_):
        everyone.wait()
        return {"colour": "red"}

    async with LocalForgeClient(place.root) as client:
        results = await asyncio.gather(*(ForgeAgent(client, answer=answer).run("go") for _ in range(3)))
    assert {result.output for result in results} == {"Done."}
