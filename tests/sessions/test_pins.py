import asyncio
import re

import pytest

from forge import ForgeError, LocalForgeClient
from tests.mock_model import Answer, last_word, steps
from tests.project import GOOD, Project, git
from tests.sessions.agents import calls, in_loop, kinds, payloads, shell, turn
from tests.tools.processes import family, marked, new_mark, sleeping

SKILL = "---\nname: sorting\ndescription: Use when: things need sorting\n---\nSort by {}.\n"


def with_a_skill(project):
    """Its suite runs the skill's file as a prompt, so that a better one can be released."""
    skill = {"skills/sorting/SKILL.md": SKILL.format("age") + "{{ text }} red"}
    project.create(prompt=None, paths=["skills"], target='kind = "skill"', files=skill)
    return project


def release(project):
    project.release(None, {"skills/sorting/SKILL.md": SKILL.format("size") + GOOD})


@in_loop
async def test_a_session_keeps_the_released_skill_that_it_began_with(project, model):
    with_a_skill(project)
    async with LocalForgeClient(project.root) as client:
        session = (await client.create_session()).session_id
        await asyncio.to_thread(release, project)
        await turn(client, session)
        system = model.requests[-1].body["messages"][0]["content"]
        path = re.search(r"- sorting: Use when: things need sorting \(file: (.*)\)", system)[1]
        model.answer = steps(calls("Read", file_path=path), shell(f"cat {path}; echo x >> {path}"), Answer("Read."))
        read, written = payloads(await turn(client, session), "tool.completed")
    assert "Sort by age." in read["content"] and "Sort by age." in written["content"] and written["is_error"]


@in_loop
async def test_a_skill_is_listed_however_it_was_saved(project, model):
    text = "---\nName: {}\nDescription: Sorts cafés\n---\nSort.\n"
    saved = {
        "windows": text.format("windows").replace("\n", "\r\n").encode("utf-16"),
        "mac": text.format("mac").replace("\n", "\r"),
        "blank": "---" + "\n" * 500_000 + "No header.",
    }
    files = {f"skills/{name}-folder/SKILL.md": data for name, data in saved.items()}
    project.create(prompt=None, paths=["skills"], target='kind = "skill"', files=files)
    async with LocalForgeClient(project.root) as client:
        await turn(client, (await client.create_session()).session_id)
    system = model.requests[-1].body["messages"][0]["content"]
    assert "- windows: Sorts cafés (" in system and "- mac: Sorts cafés (" in system and "- blank-folder:" in system


@in_loop
async def test_only_a_prompt_without_variables_instructs_the_agent(project, model):
    rules = '[targets.rules]\npaths = ["AGENTS.md"]\nsuite = "suites/triage"\npolicy = ".pulsing/policies/triage.toml"'
    project.create(target=rules, files={"AGENTS.md": "Be brief."})
    project.write({"AGENTS.md": "A draft."})
    async with LocalForgeClient(project.root) as client:
        session = (await client.create_session(instructions="And kind.")).session_id
        await turn(client, session)
        assert [pin.target for pin in (await client.get_snapshot(session)).session.pins] == ["rules"]
        with pytest.raises(ForgeError, match="cannot instruct"):
            await client.create_session(prompts=["triage"])
        assert len(await client.list_sessions()) == 1
    assert model.requests[-1].body["messages"][0]["content"].endswith("Be brief.\n\nAnd kind.")


@in_loop
async def test_a_rollback_cancels_the_sessions_of_the_withdrawn_version_and_records_them(project, model):
    with_a_skill(project)
    mark = new_mark()
    async with LocalForgeClient(project.root) as client:
        older = (await client.create_session()).session_id
        await asyncio.to_thread(release, project)
        idle, busy = [(await client.create_session()).session_id for _ in range(2)]
        model.answer = lambda _: shell(family(mark))
        await client.start_turn(busy, "go")
        while not sleeping(mark):
            await asyncio.sleep(0.02)
        done = await asyncio.to_thread(project.json, "rollback", "triage", "--reason", "worse")
        assert not marked(mark)
        events = [event async for event in client.subscribe(busy)]
        assert kinds(events)[-2:] == ["turn.cancelled", "session.closed"]
        with pytest.raises(ForgeError, match="A rollback withdrew"):
            await client.start_turn(idle, "go")
        assert (await client.get_snapshot(older)).state == "active"
    (event,) = [event for event in project.api().log() if event["kind"] == "candidate.rolled_back"]
    assert done["affected_sessions"] == event["payload"]["affected_sessions"] == sorted([idle, busy])
    assert project.json("verify")["sessions"] == 3
    (closing,) = [one for one in events if one.kind == "session.close_requested"]
    assert closing.payload["command_cause"] == closing.correlation_id == event["command_id"]


@in_loop
async def test_a_teammates_rollback_stops_a_session_before_its_next_call(project, model, tmp_path):
    with_a_skill(project)
    await asyncio.to_thread(release, project)
    git(tmp_path, "init", "-q", "--bare", "origin")
    git(project.root, "remote", "add", "origin", tmp_path / "origin")
    project.commit()
    git(project.root, "push", "-q", "origin", "main")
    project.forge("push")
    git(tmp_path, "clone", "-q", "origin", "teammate")
    async with LocalForgeClient(project.root) as client:
        session = (await client.create_session()).session_id
        teammate = Project(tmp_path / "teammate")
        teammate.forge("pull")
        teammate.forge("rollback", "triage", "--reason", "worse")
        project.forge("pull")
        model.answer, asked = last_word, len(model.requests)
        assert (await turn(client, session))[-1].kind == "turn.cancelled"
        assert (await client.get_snapshot(session)).state == "closed" and len(model.requests) == asked


@in_loop
async def test_a_worktree_does_not_see_anothers_sessions(place, tmp_path):
    place.commit()
    git(place.root, "worktree", "add", "-q", tmp_path / "second")
    async with LocalForgeClient(place.root) as first, LocalForgeClient(tmp_path / "second") as second:
        session = (await first.create_session()).session_id
        with pytest.raises(ForgeError, match="no Session"):
            await second.start_turn(session, "go")
