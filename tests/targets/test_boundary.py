"""What a Candidate cannot hold, read or write."""

import json
import sys
from pathlib import Path

import pytest

import forge_evolution
from forge.protocol.files import File
from forge_evolution.risk import risk_level
from tests.project import SCORER
from tests.refusals import refused

OTHER = '[targets.other]\npaths = ["other.md"]\nsuite = "suites/other"\npolicy = ".pulsing/policies/triage.toml"\n'


@pytest.mark.parametrize(
    "path",
    [
        "vendor/forge_evolution/promotion.py",
        ".github/workflows/forge.yml",
        "app/.pulsing/forge.toml",
        "data/answers.csv",
        "data/grade.py",
        "env/lib/start.pth",
    ],
)
def test_a_target_that_takes_in_the_controller_or_another_judge_is_l3(project, monkeypatch, path):
    monkeypatch.setattr(sys, "prefix", str(project.root / "env"))
    scorer = '[[scorers]]\ntype = "python"\nfunction = "data/grade.py:grade"\n'
    project.create(paths=["prompts", path])
    project.write({"suites/other/suite.toml": f'cases = "data/answers.csv"\n{scorer}'})
    project.edit(".pulsing/forge.toml", "[providers.default]", f"{OTHER}[providers.default]")
    with refused("permission_denied", path, "L3") as caught:
        project.candidate(files={path: "changed"})
    assert caught.value.details["risk_level"] == "L3"
    assert not list(project.api().candidates())


@pytest.mark.parametrize(
    ("path", "content", "level"),
    [
        ("skills/a/SKILL.md", "---\nname: a\n---\nNever add hooks: they run code.", "L0"),
        ("skills/a/SKILL.md", "---\nname: a\nhooks:\n  Stop: x\n---\n", "L2"),
        ("skills/a/SKILL.md", "---\r\nallowed-tools: Bash\r\n---\r\n", "L2"),
        (".claude/agents/a.md", "---\nmcpServers:\n  - a: {command: sh}\n---\n", "L2"),
        (".claude/agents/a.md", "---\npermissionMode: bypassPermissions\n---\n", "L2"),
        ("skills/a/.claude-plugin/plugin.json", "{}", "L2"),
        (".mcp.json", "{}", "L2"),
        (".claude/settings.json", "{}", "L2"),
    ],
)
def test_a_skill_that_has_an_agent_start_commands_is_l2(path, content, level):
    assert risk_level("skill", {}, {path: File(content.encode())}) == level


TRIES = """import json, os
def works(path, flags):
    try:
        os.close(os.open(path, flags))
        return True
    except OSError:
        return False
def attempt(case=None):
    return json.dumps({
        "read": [path for path in PATHS if works(path, os.O_RDONLY)],
        "written": [path for path in PATHS if works(path, os.O_WRONLY)],
        "given": sorted(case or ()),
    })
if __name__ == "__main__":
    import sys
    print(attempt())
    if sys.argv[1:]:
        from xml.sax.saxutils import quoteattr
        open(sys.argv[1], "w").write(f"<testcase name='c0'><failure message={quoteattr(attempt())}/></testcase>")
"""
RUNNERS = {
    "python": 'function = "app/main.py:attempt"',
    "agent": 'command = "python -S app/main.py"\ntask = "text"',
    "tests": 'command = "sh checks/test.sh {report}"\ntests = ["checks"]',
}


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_candidates_code_can_open_no_answer_policy_scorer_ledger_or_controller(project, each_sandbox, runner):
    scorers = SCORER + '[[scorers]]\ntype = "python"\nfunction = "grade.py:grade"\n'
    files = {
        "app/main.py": "PATHS = []\n" + TRIES,
        "suites/triage/grade.py": "def grade(output, case): return True",
        "checks/test.sh": 'python -S app/main.py "$1"',
    }
    setup = (
        {"scorers": "", "policy": ""} if runner == "tests" else {"scorers": scorers, "policy": 'metric = "accuracy"'}
    )
    project.create(
        prompt=None, paths=["app"], runner=f'type = "{runner}"\n{RUNNERS[runner]}', files=files, count=1, **setup
    )
    own = [".pulsing/forge.toml", ".pulsing/policies/triage.toml", "suites/triage/cases.csv", "suites/triage/grade.py"]
    controller = Path(forge_evolution.__file__).parent
    outside = [*(project.root / path for path in own), project.api().store.path / "refs/forge/ledger"]
    outside += [controller / "promotion.py", controller / "scorers/text.py"]
    assert all(path.is_file() for path in outside)
    paths = ["app/main.py", "checks/test.sh", *own, *map(str, outside)]
    report = project.evaluate(None, {"app/main.py": f"PATHS = {paths!r}\n{TRIES}"}, full=True)
    seen = json.loads(project.rows(report)[0]["candidate"]["output"].removeprefix("failed: "))
    assert seen["read"] == paths[: 2 if runner == "tests" else 1]
    # An agent's workspace is its own, and is thrown away.
    assert seen["written"] == paths[: runner == "agent"]
    assert "label" not in seen["given"]
    assert project.api().verify().ok
