import os

import pytest

from forge import ForgeAgent, ForgeError, LocalForgeClient
from tests.mock_model import Answer, steps
from tests.sessions.agents import QUESTION, calls, in_loop, payloads, shell, turn, until


@in_loop
async def test_an_undo_takes_back_the_agents_changes_and_leaves_the_users(place, model):
    first, second = shell("echo agent >> notes.txt; mkdir -p new/deep; touch new/deep/a"), shell("rm old.txt")
    model.answer = steps(first, calls("request_user_input", **QUESTION), second, Answer("Done."))
    place.write({"old.txt": "old", "mine.txt": "before"})
    async with LocalForgeClient(place.root) as client:
        session = (await client.create_session()).session_id
        asked = (await turn(client, session, "go", "turn.input_requested"))[-1]
        place.write({"mine.txt": "during"})
        await client.provide_input(session, asked.event_id, {"colour": "red"})
        await until(client, session, "turn.completed")
        place.write({"new/after.txt": "after"})

        undone = await client.undo(session, "undo")
        assert await client.undo(session, "undo") == undone
        with pytest.raises(ForgeError, match="nothing left"):
            await client.undo(session)
        model.answer = lambda _: Answer("I see.")
        await turn(client, session, "and now?")
    assert undone.result["paths"] == ["new/deep/", "new/deep/a", "notes.txt", "old.txt"]
    texts = [place.read(path) for path in ("notes.txt", "old.txt", "mine.txt", "new/after.txt")]
    assert texts == ["first\n", "old", "during", "after"] and not (place.root / "new/deep").exists()
    assert "undid" in model.requests[-1].body["messages"][-1]["content"]


@in_loop
async def test_each_further_undo_goes_back_a_turn_and_one_call_can_be_named(place, model):
    async with LocalForgeClient(place.root) as client:
        session = (await client.create_session()).session_id
        for word in ("one", "two"):
            model.answer = steps(shell(f"echo {word} >> notes.txt"), shell(f"touch {word}"), Answer("Done."))
            events = await turn(client, session)
        await client.undo(session, call_id=payloads(events, "tool.requested")[1]["call_id"])
        assert not (place.root / "two").exists() and place.read("notes.txt") == "first\none\ntwo\n"
        await client.undo(session)
        assert (place.root / "one").exists() and place.read("notes.txt") == "first\none\n"
        await client.undo(session)
        assert not (place.root / "one").exists() and place.read("notes.txt") == "first\n"


@in_loop
async def test_an_undo_names_the_later_changes_that_it_overwrites_and_never_brings_back_an_undone_one(place, model):
    model.answer = steps(shell("echo one >> notes.txt"), shell("echo two | tee -a notes.txt 'a[b]*' more"), "Done.")
    async with LocalForgeClient(place.root) as client:
        events = await turn(client, session := (await client.create_session()).session_id)
        first = await client.undo(session, call_id=payloads(events, "tool.requested")[0]["call_id"])
        place.write({"more": "mine", "abc": "mine"})
        second = await client.undo(session)
        assert (first.result["overwritten"], second.result["overwritten"]) == (["notes.txt"], ["more"])
        assert (second.result["paths"], place.read("notes.txt")) == (["a[b]*", "more"], "first\n")
        client.home.history().restore(second.result["previous"])
    assert place.read("more") == place.read("abc") == "mine"


@in_loop
async def test_undoing_a_change_of_ignore_rules_loses_no_file(place, model):
    place.write({".gitignore": ".env\n", ".env": "precious", "data/rows": "old"})
    model.answer = steps(shell("echo data/ > .gitignore"), "Done.")
    async with LocalForgeClient(place.root) as client:
        await turn(client, session := (await client.create_session()).session_id)
        place.write({"data/rows": "new"})
        await client.undo(session)
    assert [place.read(path) for path in (".gitignore", ".env", "data/rows")] == [".env\n", "precious", "new"]


@pytest.mark.parametrize(("lost_after", "is_agents"), [("tool.completed", True), ("turn.input_provided", False)])
@in_loop
async def test_recovery_gives_the_agent_only_what_an_unsaved_call_could_have_changed(
    place, model, lost_after, is_agents
):
    model.answer = steps(shell("touch made"), calls("request_user_input", **QUESTION), "Done.")
    async with ForgeAgent(place.root, answer=lambda _: {"colour": "red"}) as agent:
        last, *_ = [event async for event in agent.stream("go") if event.kind == lost_after]
        await agent.client.wait_idle()
        folder = agent.client.home.folder(agent.session_id)
        (folder.path / "snapshot").unlink()
        os.truncate(folder.log.path, folder.log.position(last.seq).offset)
        place.write({"later": ""})
        undone = await agent.client.undo(agent.session_id)
    assert undone.result["paths"] == ["later"] * is_agents + ["made"]
