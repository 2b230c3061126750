"""`forge run` and `forge session` with no terminal. What needs no process of its own is run in this one."""

import json
import signal
import subprocess

import pytest

from forge.cli.verbs import dispatch
from forge.protocol.canonical import digest
from tests.sessions.agents import turn, until
from tests.sessions.stage import from_the_future, hosts, looking, stage
from tests.tools.processes import eventually, marked, new_mark, sleeping
from tests.web.serving import Server


@pytest.fixture
def staged(tmp_path):
    with stage(tmp_path) as staged:
        yield staged


@pytest.fixture
def place(staged):
    return staged[0]


@pytest.fixture
def forge(place, monkeypatch, capsys):
    def run(*arguments, status=0):
        found = dispatch(list(arguments), "forge.cli")
        printed = capsys.readouterr()
        assert found == status, printed
        return json.loads(printed.out) if "--json" in arguments else printed

    monkeypatch.chdir(place.root)
    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


def waiting(place, text, kind="tool.approval_required"):
    """The request of a Turn whose owner has gone."""

    async def start(client):
        return (await turn(client, (await client.create_session()).session_id, text, kind))[-1]

    return looking(place, start)


def test_the_answer_goes_to_stdout_and_the_work_to_stderr(forge, place):
    out, err = forge("run", r"shell printf '::error::a\rb\033]0;c\a\n' | tee made.txt; exit 3")
    assert out == "Done.\n" and (place.root / "made.txt").exists()
    assert "  │ ::error::a\n  │ b\\x1b]0;c\\x07\n  Exit code 3\n  Changed made.txt\n" in err
    assert "20 tokens in, 4 out, $0.0040" in err
    assert forge("run", "say ::error::\x1b[2J\r\nb").out == "\\::error::\\x1b[2J\nb\n"


def test_a_run_with_a_command_id_is_safe_to_repeat(forge, staged):
    first = forge("run", "say " + "long " * 20_000, "--command-id", "job", "--json")
    assert (first["status"], first["output"]) == ("completed", "long " * 20_000)
    assert forge("run", "say " + "long " * 20_000, "--command-id", "job", "--json") == first
    assert forge("run", "say other", "--command-id", "job", "--json", status=4)["error"]["code"] == "conflict"
    assert len(staged[1].requests) == len(forge("session", "list", "--json")["sessions"]) == 1


def test_a_failed_turn_is_exit_3_and_names_its_session(forge):
    failed = forge("run", "fail", "--json", status=3)
    assert (failed["status"], failed["error"]["code"]) == ("failed", "provider_error")
    assert forge("session", "attach", failed["session_id"], "--json", status=3) == failed
    assert "HTTP 401" in forge("session", "show").out


def test_an_id_may_be_short_or_left_out(forge, place):
    forge("session", "create", "--id", "abc")
    forge("session", "create", "--id", "abd", "--set", "tools=Read,Write,shell_command", "--set", "on_close=wait")
    assert forge("session", "policy", "--json")["policy"]["tools"] == ["Read", "Write", "shell_command"]
    first = forge("run", "shell touch one", "--session", "latest", "--json")
    forge("run", "shell touch two", "--session", "abd")
    assert "Undone: one" in forge("session", "undo", "--turn", first["turn_id"][:6]).out
    assert (place.root / "two").exists() and not (place.root / "one").exists()
    assert "2 Sessions" in forge("session", "show", "ab", status=2).err
    assert "nothing to cancel" in forge("session", "cancel").out
    assert [forge("session", "close", "--json")["session_id"] for _ in range(2)] == ["abd", "abc"]
    assert [line.split()[:2] for line in forge("session", "list").out.splitlines()] == [
        ["abd", "closed"],
        ["abc", "closed"],
    ]
    assert "session.closed" in forge("session", "events").out.splitlines()[-1]


def test_an_artifact_is_written_out_exactly(forge):
    forge("run", "say " + (text := "\x1b\r" * 40_000))
    assert forge("session", "artifact", "latest", digest(text.encode())[:8]).out == text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", " "], "empty"),
        (["run", "say \udcff"], "The prompt: input: the text is not UTF-8"),
        (["run", "say it", "--set", "max_step=3"], "max_steps"),
        (["run", "say it", "--set", "max_steps"], "no value"),
        (["run", "say it", "--provider", "defualt"], "default"),
        (["run", "say it", "--session", "abc", "--set", "max_steps=3"], "new Session"),
        (["run", "say it", "--server", "nonsense"], "forge serve"),
        (["run", "say it", "--server", ""], "empty"),
        (["run", "say it", "--command-id", ""], "empty"),
        (["run", "say it", "--expected-seq", "5"], "--session"),
        (["run", "say", "it"], "in quotes"),
        (["session", "create", "--id", "latest"], "another id"),
        (["chat"], "forge run"),
        (["session", "show"], "no Sessions yet"),
        (["session", "show", "../x"], "no Session"),
        (["session", "close", "--command-id", "once"], "must be named"),
        (["session", "approve", "--deny", "--for-session"], "more than one"),
        (["session", "send", "missing.json"], "missing.json"),
        (["session", "send", "notes.txt"], "line 1"),
    ],
)
def test_bad_input_is_exit_2_and_makes_no_session(forge, arguments, words):
    error = forge(*arguments, "--json", status=2)["error"]
    assert words in f"{error['message']} {error['hint']}"
    assert forge("session", "list", "--json") == {"sessions": []}


def test_a_misspelt_key_of_an_envelope_is_refused_unless_a_newer_client_wrote_it(forge, place):
    envelope = {"kind": "CreateSession", "command_id": "a", "session_id": "s", "payload": {"polcy": {}}}
    place.write({"now.json": json.dumps(envelope), "newer.json": json.dumps(envelope | {"version": {"minor": 99}})})
    assert "Did you mean 'policy'?" in forge("session", "send", "now.json", status=2).err
    forge("session", "send", "newer.json")


def test_an_approval_is_shown_whole_and_needs_its_id(forge, place):
    asked = waiting(place, f"escalate true {'x' * 5000}\ntouch ran")
    for more, status in (([], 2), (["--for-session"], 2), ([asked.session_id, ""], 4)):
        forge("session", "approve", *more, status=status)
    assert forge("session", "show", "--json")["state"] == "waiting_approval"
    from_the_future(place, asked.session_id, asked.turn_id)
    shown = forge("session", "approve", asked.session_id[:6], asked.event_id[:6]).err
    assert f"{'x' * 5000}\n" in shown and "│ touch ran" in shown
    out, err = forge("session", "attach")
    assert out == "Done.\n" and "rain" not in err and (place.root / "ran").exists()


def test_an_answer_resumes_a_turn_whose_owner_has_gone(forge, place, staged):
    asked = waiting(place, "ask", "turn.input_requested")
    assert f"{asked.event_id} --answer colour=TEXT" in forge("session", "answer", status=2).err
    place.forge("session", "answer", "-a", "green")
    looking(place, lambda client: until(client, asked.session_id, "turn.completed"))
    assert "green" in staged[1].requests[-1].body["messages"][-1]["content"]
    eventually(lambda: not hosts(place))


def test_with_no_terminal_an_approval_waits_and_says_what_to_type(forge, place):
    with place.start("run", "-", "--json", stdin=subprocess.PIPE) as process:
        process.stdin.write("escalate touch ran")
        process.stdin.close()
        line = next(line for line in process.stderr if "forge session approve" in line)
        assert not (place.root / "ran").exists()
        forge(*line.partition("forge ")[2].split()[:4])
        assert json.load(process.stdout)["output"] == "Done."
    assert process.returncode == 0 and (place.root / "ran").exists()


def test_a_script_that_is_stopped_cancels_its_turn(forge, place):
    with place.start("run", f"sleep {(mark := new_mark())}", "--json") as process:
        eventually(lambda: sleeping(mark))
        process.terminate()
        assert json.loads(process.communicate(timeout=60)[0])["status"] == "cancelled"
    assert process.returncode == 3 and not marked(mark)


def test_a_detached_turn_outlives_the_command_and_cancel_returns_once_it_has_stopped(forge, place):
    started = place.json("run", f"sleep {(mark := new_mark())}", "--detach")
    eventually(lambda: len(sleeping(mark)) == 4)
    assert forge("session", "cancel", "--json")["turn_id"] == started["turn_id"]
    assert not marked(mark) and forge("session", "show", "--json")["turn"]["status"] == "cancelled"
    eventually(lambda: not hosts(place))


def test_a_server_is_used_from_anywhere(forge, place, tmp_path, monkeypatch):
    with Server(place.root) as server:
        monkeypatch.chdir(tmp_path)
        assert forge("run", "shell touch made", "--server", server.url).out == "Done.\n"
        assert "Next: forge chat --server URL --session " in forge("session", "show", "--server", server.url).out
        assert (
            "`forge session list --server URL`" in forge("session", "show", "z", f"--server={server.url}", status=2).err
        )
        monkeypatch.setenv("FORGE_SERVER", server.url)
        assert forge("session", "show", "--json")["session"]["workspace"] == str(place.root.resolve())
    assert (place.root / "made").exists()


def test_looking_at_sessions_loads_no_tools_or_providers(place):
    loaded = place.forge("session", "list", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "forge.session.folder" in loaded
    for heavy in ("forge.providers", "forge.sandbox", "pygit2", "prompt_toolkit", "httpx2", "rich"):
        assert heavy not in loaded
