"""Reading scripts, judging them, and remembering approvals."""

import json
import shlex
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge import Caller, Decision, ForgeEnvironment, ToolSettings
from forge.tools.policy import judge
from forge.tools.script import parse
from tests.project import BIN, Project
from tests.refusals import refused

RULES = [
    {"pattern": ["git", "push"], "decision": "forbidden", "justification": "CI pushes"},
    {"pattern": ["git", ["status", "push"]]},
    {"pattern": ["echo"]},
    {"pattern": ["touch"], "decision": "prompt"},
    {"pattern": ["rm", "-rf", "build"]},
]
VERDICTS = {
    "allow": ["git status", "echo 'git push'", "git status && echo 'a b' | echo \"c\"; echo", "rm -rf build"],
    None: [
        "git log",
        "git status; ls",
        "git pushy",
        "./git status",
        "echo $HOME",
        "echo > f",
        "rm a",
    ],
    "prompt": [
        "touch a",
        "echo; touch a",
        "git $VERB",
        "git pus?",
        "$X push",
        "rm -r -f a",
        "rm -rf build $X",
        "echo 'a",
    ],
    "forbidden": [
        "git push",
        "echo && git push origin",
        "touch a || git push",
        "echo $(git push)",
        "echo `git push`",
        "cat <<EOF\n$(git push)\nEOF",
        "for a in b; do git push; done",
        "f() { git push; }",
        "(git push) &",
        "A=1 /usr/bin/git push",
        "\\git 'pu'\"sh\"",
        "git >log push",
        "echo && git 2>&1 push",
        "env A=1 timeout 5 git push",
        "echo a | xargs -n 1 git push",
        "bash -lc 'echo; sh -c \"git push\"'",
        "eval git push",
        "sudo ls",
    ],
}


@pytest.mark.parametrize("verdict", VERDICTS)
def test_the_strictest_verdict_of_any_command_wins(verdict):
    rules = ToolSettings(rules=RULES).rules
    assert {text: judge(parse(text), rules).decision for text in VERDICTS[verdict]} == dict.fromkeys(
        VERDICTS[verdict], verdict
    )


def test_a_word_split_across_lines_is_not_let_through():
    assert judge(parse("git pu\\\nsh"), ToolSettings(rules=RULES).rules).decision in ("prompt", "forbidden")


@given(st.text("ab '\"\\\n\t$*{},#=~é!-", max_size=12))
def test_the_words_of_a_plain_command_are_the_ones_that_bash_passes(text):
    script = parse(line := f"printf %s. x {text}")
    if script.plain and len(script.commands) == 1 and not script.implied:
        said = subprocess.run(["bash", "-c", line], capture_output=True, text=True).stdout
        assert said == "".join(f"{word}." for word in script.commands[0][2:])


@given(st.lists(st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=8), max_size=4))
def test_a_forbidden_command_is_found_whatever_follows_it(words):
    assert judge(parse(shlex.join(["git", "push", *words])), ToolSettings(rules=RULES).rules).decision == "forbidden"


@pytest.mark.parametrize(
    "opener",
    [
        "cd a; apply_patch <<EOF",
        "cd a || apply_patch <<EOF",
        "cd a b && apply_patch <<EOF",
        "cd a && cd b && apply_patch <<EOF",
        "echo && apply_patch <<EOF",
        "apply_patch x <<EOF",
        "apply_patch <<EOF >log",
        "apply_patch >log <<EOF",
        "apply_patch <<EOF && echo",
        "apply_patch <<EOF\nEOF\necho",
    ],
)
def test_only_a_script_that_is_nothing_but_a_patch_is_taken_for_one(opener):
    assert parse(f"{opener}\nbody\nEOF").patch is None


@given(st.text("ab '\"\\\n$(){`+*", max_size=30), st.sampled_from(["EOF", "'EOF'", '"EOF"']))
def test_a_patch_is_taken_literally(text, delimiter):
    body = f"*** Begin Patch\n+{text}\n*** End Patch"
    assert parse(f'cd "a b" && apply_patch <<{delimiter}\n{body}\nEOF\n').patch == ("a b", body)


@pytest.mark.parametrize(
    ("opener", "end"),
    [
        ("cd a &&\napply_patch <<EOF", "EOF"),
        ("cd a && \\\n  apply_patch <<'EOF'", "EOF"),
        ("cd a && apply_patch <<FIN_É", "FIN_É"),
        ("cd a && apply_patch <<E'O'F", "EOF"),
        ('cd a && apply_patch << "THE END"', "THE END"),
    ],
)
def test_a_patch_is_found_across_lines_and_under_any_delimiter(opener, end):
    assert parse(f"{opener}\nbody\n{end}").patch == ("a", "body")
    assert parse(f"{opener}\nbody\n{end}X").patch is None


def test_a_rule_is_checked_against_its_examples(root):
    with (root / ".pulsing/forge.toml").open("a") as file:
        file.write('[[tools.rules]]\npattern = ["git", "push"]\nmatch = ["git pull"]\n')
    with refused("validation", "tools.rules[1]", "does not match the example 'git pull'"):
        ForgeEnvironment(root).runtime()


@pytest.fixture
def asked(root, host):
    """asked(answer, command) runs it, and gives whether the host was asked."""
    runtime = ForgeEnvironment(root, session=host, settings=ToolSettings(rules=RULES)).runtime()

    def run(answer, command, session="s1", **more):
        requests = []
        host.request_approval = lambda request: requests.append(request) or answer
        runtime.call_tool("Bash", {"command": command, **more}, caller=Caller("ada", session, "t1"))
        return bool(requests)

    run.gate = runtime.gate
    return run


def test_an_approval_is_recorded_and_used_once(asked, host, root):
    assert asked("approved", "touch a") and asked("denied", "touch a") and asked("yes please", "touch b")
    assert [path.name for path in root.glob("[ab]")] == ["a"]
    first, second = host.approvals
    assert (first.subject, first.session_id, first.turn_id, first.source) == ("ada", "s1", "t1", "host")
    assert (first.capability, first.scope, first.expires_at) == ("exec", (f"cwd:{root}",), first.decided_at)
    assert (second.decision, second.argument_digest) == ("denied", first.argument_digest)


def test_an_approval_for_the_session_covers_the_same_call_until_it_expires(asked):
    assert asked(Decision.FOR_SESSION, "touch a") and not asked(None, "touch a")
    assert asked(None, "touch b") and asked(None, "touch a", session="s2")
    assert asked(None, "touch a", sandbox_permissions="require_escalated")
    asked.gate.now = lambda: datetime.now(UTC) + timedelta(hours=9)
    assert asked(None, "touch a")


def test_an_approved_prefix_covers_plain_commands_and_never_lifts_the_sandbox(asked):
    assert asked(Decision.FOR_PREFIX, "touch -c a", prefix_rule=["touch", "-c"])
    assert not asked(None, "touch -c b && ls")
    for command in ("touch b", "touch -c b; rm -rf c", "touch -c $(ls)", "touch -c b; xargs touch"):
        assert asked(None, command)
    outside = {"sandbox_permissions": "require_escalated", "prefix_rule": ["touch", "-c"]}
    assert asked(Decision.FOR_PREFIX, "touch -c a", **outside) and asked(None, "touch -c a", **outside)


def test_the_modes_ask_about_every_change_or_none(root, host):
    host.request_approval = lambda request: Decision.APPROVED
    always = ForgeEnvironment(root, session=host, settings=ToolSettings(approvals="always", rules=RULES)).runtime()
    for name, arguments in [("Bash", {"command": "echo"}), ("Bash", {"command": "ls"}), ("new_context", {})]:
        assert not always.call_tool(name, arguments).is_error
    assert not always.call_tool("Write", {"file_path": "a", "content": ""}).is_error
    assert [one.capability for one in host.approvals] == ["exec", "fs.write"]
    never = ForgeEnvironment(root, session=host, settings=ToolSettings(approvals="never", rules=RULES)).runtime()
    assert never.call_tool("Bash", {"command": "touch b"}).code == "permission_denied"


def test_the_commands(root):
    project = Project(root)
    with (root / ".pulsing/forge.toml").open("a") as file:
        file.write('[[tools.rules]]\npattern = ["git", "push"]\ndecision = "forbidden"\n')
    match = {"prefixRuleMatch": {"matchedPrefix": ["git", "push"], "decision": "forbidden"}}
    assert project.json("policy", "check", "ls && git push", status=1) == {
        "matchedRules": [match],
        "decision": "forbidden",
    }
    assert "No rule settles it" in project.forge("policy", "check", "--", "ls", "-l", "caf\udce9").stdout
    assert "shell_command" in [
        tool["function"]["name"] for tool in project.json("tool", "list", "--format", "openai")["tools"]
    ]
    shown = project.forge("tool", "call", "Bash", json.dumps({"command": "printf '\\033[2Jhi'"})).stdout
    assert shown.endswith("Output:\n\\x1b[2Jhi\n")
    waiting = json.dumps({"cmd": "sleep 600", "yield_time_ms": 0}).encode("utf-16")
    done = subprocess.run(
        [BIN / "forge", "tool", "call", "exec_command", "-"], cwd=root, input=waiting, capture_output=True
    )
    assert done.returncode == 0 and b"has been ended" in done.stderr
    refusal = project.json("tool", "call", "Bash", '{"command": "rm -rf suites"}', status=1)
    assert refusal["is_error"] and "nobody to ask" in refusal["content"]
    project.forge("tool", "call", "Bash", '{"command": "ls"}', status=3, env={"FORGE_SANDBOX": "seatbelt"})


def test_doctor_checks_the_tools_of_a_workspace_that_has_nothing_else(root):
    project = Project(root)
    shutil.rmtree(root / ".git/forge")
    project.write({".pulsing/forge.toml": '[tools.mcp.tracker]\ncommand = ["no-such-program"]\n'})
    problems = [one for one in project.json("doctor", status=1)["checks"] if not one["ok"]]
    assert [one["name"] for one in problems] == ["tools"] and "no-such-program" in problems[0]["detail"]


def test_a_word_in_place_of_a_list_is_explained(root):
    Project(root).write({".pulsing/forge.toml": '[tools]\nhidden = ".env"\n'})
    with refused("validation", "tools.hidden: must be a list"):
        ForgeEnvironment(root).runtime()


@pytest.mark.parametrize("piece", ["a|", "))"])
def test_a_malformed_script_cannot_exhaust_the_host(piece):
    with refused("validation", "too tangled"):
        parse(piece * 60_000)


def test_a_long_script_is_read_like_a_short_one():
    end = "xargs rm $x; git push"
    assert parse(f"# {'padding ' * 1000}\n{end}") == parse(end)
    table = "| a | b |\n" * 12_000
    assert parse(f"cat > table.md <<'EOF'\n{table}EOF\ngit push").commands == [("cat",), ("git", "push")]


def test_a_script_too_tangled_to_read_is_refused_or_unknown():
    assert len(parse("true && " * 900 + "true").commands) == 901
    with refused("validation", "1,000 levels"):
        parse("echo " + "$(" * 20_000 + ")" * 20_000)
    implied = parse("env eval " * 20 + "git push").implied
    assert ("git", "push") in implied and (None,) in implied
