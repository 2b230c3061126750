"""The shell tools, through each way in and under each backend."""

import os
import shutil
import subprocess
import sys

import pytest

from forge import Decision
from forge.tools import disk
from tests.tools.processes import family, marked, new_mark
from tests.tools.ways import in_process

PATCH = "*** Begin Patch\n*** Add File: {}\n+costs $5 `now`\n*** End Patch"


def output(call, command, **more):
    result = call("shell_command", command=command, timeout_ms=60_000, **more)
    assert not result.is_error, result.content
    return result.structured["output"]


def until(call, result, text):
    seen = result.structured["output"]
    for _ in range(100):
        if text in seen or "session_id" not in result.structured:
            break
        result = call("write_stdin", session_id=result.structured["session_id"], chars="\n")
        seen += result.structured["output"]
    assert text in seen
    return result


def test_a_command_reports_as_models_expect(call, root):
    result = call("shell_command", command="echo one; echo two >&2; echo three; cat; exit 3")
    assert result.is_error and result.structured["exit_code"] == 3
    assert result.content.startswith("Exit code: 3\nWall time: ") and result.content.endswith(
        "Output:\none\ntwo\nthree\n"
    )
    assert call("Bash", command="kill -9 $$").structured["exit_code"] == 137
    output(call, "mkdir -p src/deep && echo made > new.txt && sed -i s/made/kept/ new.txt")
    assert (root / "new.txt").read_text() == "kept\n"
    assert output(call, "pwd", workdir="src/deep") == f"{root}/src/deep\n"
    assert output(call, "printf 'caf\\303\\251 \\377'", login=True) == "café \ufffd"

    cut = call("shell_command", command="seq 100000", max_output_tokens=100)
    assert "Total output lines: 100000\nOutput:\n1\n2\n" in cut.content and cut.content.endswith("99999\n100000\n")
    assert len(cut.content) < 600

    mark = new_mark()
    late = call("shell_command", command=family(mark), timeout_ms=1000)
    assert (late.structured["exit_code"], late.structured["output"], marked(mark)) == (124, "started\n", [])
    assert (output(call, f"sleep {mark} & echo left"), marked(mark)) == ("left\n", [])


def test_the_boundary_holds_for_commands(call, root):
    output(call, "ln -s .pulsing/forge.toml config; ln -s ../outside out; ln -s .git/forge store")
    attempts = [
        "cat ../outside/secret",
        "cat out/secret",
        "echo x > ../outside/new",
        "cat .git/forge/secret",
        "cat store/secret",
        "echo x >> .git/config",
        "echo x > .git/hooks/pre-commit",
        "echo x >> config",
        "echo x > .pulsing/policies/triage.toml",
        "echo x >> suites/triage/cases.csv",
        "touch suites/triage/new",
        "mv suites gone",
        "mv .pulsing gone",
        "ln .pulsing/forge.toml hard && echo x >> hard",
        "env | grep sk-not",
        "cat /proc/*/environ | grep -a sk-not",
    ]
    assert [one for one in attempts if not call("shell_command", command=one).is_error] == []
    assert (
        output(call, "cat suites/triage/cases.csv; git status --short -- config")
        == "text,label\nthing,red\n?? config\n"
    )
    assert call("shell_command", command="true", workdir="out").code == "permission_denied"
    assert "unknown key" in call("shell_command", command="true", dangerously_disable_sandbox=True).content


def test_asking_for_more_grants_nothing_until_a_person_agrees(call, host, root):
    secret = root.parent / "outside" / "secret"
    outside = {"command": f"cat {secret}", "sandbox_permissions": "require_escalated", "justification": "to see"}
    more = {"sandbox_permissions": "with_additional_permissions"}
    reading = {**more, "additional_permissions": {"file_system": {"read": [str(secret)]}}}
    host.request_approval = lambda request: Decision.DENIED
    assert call("shell_command", **outside).code == "permission_denied"
    assert call("shell_command", command=f"cat {secret}", **reading).code == "permission_denied"
    assert call("shell_command", command="mkdir kept; rm -rf kept").code == "permission_denied"
    assert not (root / "kept").exists()

    host.request_approval = lambda request: Decision.APPROVED
    assert output(call, **outside) == output(call, f"cat {secret}", **reading) == "outside the workspace\n"
    assert call("shell_command", command=f"echo x > {secret}", **reading).is_error
    assert call("shell_command", command=f"cat {secret}").is_error
    unborn = {"file_system": {"write": ["../outside/new"]}}
    assert "Ask for the folder" in call("Bash", command="true", **more, additional_permissions=unborn).content
    config = {"file_system": {"write": [".pulsing/forge.toml"]}}
    assert call("shell_command", command="true", **more, additional_permissions=config).code == "permission_denied"
    assert "forbidden" in call("shell_command", **{**outside, "command": "true && sudo id"}).content


def test_text_that_the_system_cannot_take_is_bad_input(call):
    extra = {"file_system": {"read": ["a\0"]}}
    for arguments in ({"command": "a\0"}, {"workdir": "a\0"}, {"additional_permissions": extra}):
        result = call("shell_command", **{"command": "true"} | arguments)
        assert result.code == "validation" and "NUL" in result.content


def test_half_a_character_is_bad_input(runtime):
    for name, arguments in (
        ("Bash", {"command": "\ud800"}),
        ("exec_command", {"cmd": "true", "workdir": "\ud800"}),
        ("Grep", {"pattern": "a", "path": "\ud800"}),
    ):
        assert runtime.call_tool(name, arguments).code == "validation"


def test_a_patch_in_a_heredoc_can_be_cancelled_while_it_waits_its_turn(runtime, root):
    with disk.locked(runtime.ground.boundary):
        result = runtime.call_tool("Bash", {"command": f"apply_patch <<EOF\n{PATCH.format('a')}\nEOF"}, timeout=0.1)
    assert result.code == "deadline_exceeded" and not (root / "a").exists()


def test_a_patch_in_a_heredoc_is_applied_without_a_shell(call, root):
    (root / "my dir").mkdir()
    assert not call("shell_command", command=f"apply_patch <<EOF\n{PATCH.format('a.txt')}\nEOF\n").is_error
    assert not call("exec_command", cmd=f"cd 'my dir' && applypatch <<'END'\n{PATCH.format('b.txt')}\nEND").is_error
    assert (root / "a.txt").read_text() == (root / "my dir/b.txt").read_text() == "costs $5 `now`\n"
    assert "Call apply_patch" in call("shell_command", command=PATCH.format("c.txt")).content
    assert call("Bash", command=f"cd .. && apply_patch <<EOF\n{PATCH.format('c.txt')}\nEOF").code == "permission_denied"
    assert call("Bash", command="apply_patch <<EOF\nnot a patch\nEOF").code == "validation"


def test_a_patch_in_an_argv_never_reaches_a_shell(runtime, root):
    def run(command):
        return runtime.call_tool("shell_command", {"command": command})

    assert run(["apply_patch", "x\nEND_OF_THE_PATCH\ntouch ran"]).code == "validation"
    assert "Call apply_patch" in run(f"<<EOF\n{PATCH.format('ran')}\nEOF").content
    assert not run(["/bin/bash", "-lc", f"apply_patch <<EOF\n{PATCH.format('a.txt')}\nEOF"]).is_error
    assert (root / "a.txt").exists() and not (root / "ran").exists()


def test_programs_are_driven_through_a_terminal(call, root):
    python = os.path.realpath(sys.executable)
    subprocess.run([python, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    repl = until(call, call("exec_command", cmd=".venv/bin/python", tty=True, yield_time_ms=250), ">>>")
    number = repl.structured["session_id"]
    until(call, call("write_stdin", session_id=number, chars="import time; print(6 * 7); time.sleep(99)\n"), "42")
    until(call, call("write_stdin", session_id=number, chars="\x03"), "KeyboardInterrupt")
    ended = call("write_stdin", session_id=number, chars="exit(5)\n", yield_time_ms=30_000)
    assert ended.structured["exit_code"] == 5 and "42" not in ended.structured["output"]
    assert "no exec session" in call("write_stdin", session_id=number).content

    asks = call(
        "exec_command", cmd='read -sp "Password: " word </dev/tty; echo "got ${#word}"', tty=True, yield_time_ms=250
    )
    while not asks.structured["output"]:
        asks = call("write_stdin", session_id=asks.structured["session_id"])
    assert asks.structured["output"] == "Password: "
    told = call("write_stdin", session_id=asks.structured["session_id"], chars="hunter2\n", yield_time_ms=30_000)
    assert (told.structured["output"], told.structured["exit_code"]) == ("got 7\r\n", 0)

    piped = call("exec_command", cmd="until [ -e go ]; do sleep 0.01; done; echo last", yield_time_ms=250)
    assert "no terminal" in call("write_stdin", session_id=piped.structured["session_id"], chars="x").content
    (root / "go").touch()
    assert call("write_stdin", session_id=piped.structured["session_id"]).structured["output"] == "last\n"


def test_the_host_answers_the_session_tools(call, host):
    plan = [{"step": "read", "status": "completed"}, {"step": "write", "status": "in_progress"}]
    assert call("update_plan", plan=plan).content == "Plan updated"
    assert call("update_plan", plan=[plan[1], plan[1]]).code == "validation"
    assert call("update_plan", plan=[{**plan[0], "owner": "me"}]).code == "validation"
    assert not call("new_context").is_error
    assert call("get_context_remaining").structured == {"tokens_remaining": None, "status": "unknown"}
    host.request_user_input = lambda asked: {
        "answers": {one["id"]: {"answers": ["blue"]} for one in asked["questions"]}
    }
    question = {"id": "colour", "question": "Which?", "options": [{"label": "red"}, {"label": "blue"}]}
    assert call("request_user_input", questions=[question]).content == '{"answers": {"colour": {"answers": ["blue"]}}}'
    assert call("request_user_input", questions=[question, question]).code == "validation"


def test_commands_get_the_certificates_and_the_release_file_that_pip_needs(root, backend, monkeypatch):
    system = "/etc/ssl/certs/ca-certificates.crt"
    monkeypatch.setenv("SSL_CERT_FILE", system)
    monkeypatch.setenv("CURL_CA_BUNDLE", str(root.parent / "outside/secret"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(root / "editable.pem"))
    with in_process(root, backend, None) as call:
        assert output(call, "echo $SSL_CERT_FILE $CURL_CA_BUNDLE $REQUESTS_CA_BUNDLE") == f"{system}\n"
        output(call, "test ! -e /etc/debian_version || cat /etc/debian_version")


@pytest.mark.parametrize(
    ("program", "script"),
    [
        ("python3", "python3 -m venv --without-pip env\nenv/bin/python -c 'import ssl; print(42)'"),
        ("node", "npm init -y >/dev/null && npm pkg set scripts.go='node -p 6*7' && npm run -s go"),
        (
            "cargo",
            "cargo new -q --vcs none app && sed -i 's/Hello, world!/42/' app/src/main.rs\ncd app && cargo run -q",
        ),
    ],
)
def test_the_users_toolchain_works(root, backend, program, script):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    (root / "env").mkdir()
    with in_process(root, backend, None) as call:
        assert [output(call, line) for line in script.split("\n")][-1] == "42\n"
