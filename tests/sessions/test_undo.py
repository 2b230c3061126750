import pytest

from forge import ForgeError, LocalForgeClient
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
