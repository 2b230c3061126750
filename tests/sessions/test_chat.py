"""A person at a real terminal."""

import re

import pytest

from tests.mock_model import Answer, steps
from tests.sessions.agents import calls, shell
from tests.sessions.stage import PLAN, SCRIPTS, looking, stage
from tests.sessions.terminal import Terminal
from tests.tools.processes import marked, new_mark, sleeping

PROMPT, CTRL_C = "Ask something", "\x03"
HOSTILE = "\x1b]0;title\x07\x1b[2J\u202e\u200f"


@pytest.fixture
def staged(tmp_path):
    with stage(tmp_path) as staged:
        yield staged


def latest(place):
    return looking(place, lambda client: client.list_sessions())[0]


def test_a_chat_from_its_first_message_to_leaving(staged, monkeypatch):
    (place, model), mark = staged, new_mark()
    work = [calls("update_plan", plan=PLAN), shell("seq 30; cat hostile; echo second >> notes.txt"), f"So{HOSTILE}\rX"]
    monkeypatch.setitem(SCRIPTS, "work", lambda _: work)
    place.write({"hostile": f"safe\r{HOSTILE}\n"})
    with Terminal(place, "chat") as terminal:

        def say(keys, words=PROMPT):
            terminal.type(f"{keys}\r")
            return terminal.expect(words)

        terminal.expect(PROMPT)
        shown = say("work")
        for words in ("✓ Look", "▸ Report", "│ 12\r\n", "12 more lines", "│ safe\r\n", "Changed notes.txt", "$0.0060"):
            assert words in shown
        assert r"So\x1b]0;title\x07\x1b[2J\u202e\u200f\rX" in shown
        assert "\n15\r\n" in say("/output")
        assert "+second" in say("/diff")
        assert "Undone: notes.txt" in say("/undo") and place.read("notes.txt") == "first\n"
        assert "Did you mean '/undo'" in say("/undp")

        # The `y` is typed before the request is on the screen, so it answers nothing.
        assert "command: touch ran" in say("both touch ran\ry", "Allow it?")
        assert "Denied" in say("n", "Answer:") and not (place.root / "ran").exists()
        assert "Answered: blue" in say("2")

        say(f"sleep {mark}", "│ started")
        terminal.type(CTRL_C)
        terminal.expect("What now?")
        say("w", "Ctrl-C to leave")
        assert sleeping(mark)
        terminal.type(CTRL_C)
        terminal.expect("What now?")
        assert "Cancelled." in say("c") and not marked(mark)

        say("/new")
        say("\x1b[200~say one\rtwo\x1b[201~")
        assert [one["content"] for one in model.requests[-1].body["messages"][1:]] == ["say one\ntwo"]
        say("/quit", "forge chat --session")
        assert terminal.process.wait(60) == 0
    assert re.findall("[\x1b\x07\u202e\u200f].{,8}", terminal.text) == []


def test_a_turn_outlives_its_terminal_and_a_request_that_is_settled_elsewhere_is_withdrawn(staged):
    place, model = staged
    model.answer = steps(*SCRIPTS["escalate"]("echo ran >> ran")[:1], Answer("word " * 30, ending="hang"))
    with Terminal(place, "run", "go") as terminal:
        terminal.expect("Allow it?")
        terminal.hang_up()
        terminal.process.wait(60)
    session, request = latest(place).session.session_id, latest(place).turn.pending.request_id
    with Terminal(place, "session", "attach", columns=30) as terminal:
        terminal.expect("Allow it?")
        looking(place, lambda client: client.resolve_approval(session, request, "approved"))
        terminal.expect("word word word word word\r\n")
        terminal.type(CTRL_C)
        terminal.expect("What now?")
        terminal.type("d\r")
        terminal.expect(f"forge session attach {session}")
        assert terminal.process.wait(60) == 0
    assert "word " * 6 not in terminal.text
    assert latest(place).state == "running" and place.read("ran") == "ran\n"
