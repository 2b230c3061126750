import json
import os
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge.protocol.errors import Code
from forge.protocol.files import File
from forge.workspace.prompts import Prompt
from forge_evolution.evolving.evolve import Plan
from forge_evolution.evolving.few_shot import FewShot
from forge_evolution.evolving.program import Program
from forge_evolution.evolving.templates import changed_variables, literal
from tests.evolving import world
from tests.evolving.world import PROMPT, STRONG, WEAK, create, is_reflection, offer, rows, text_of
from tests.mock_model import Answer
from tests.refusals import refused

CONVERSATION = "- role: user\n  content: |-\n    Name a colour.\n\n    Item: {{ text }}\n"


def reflecting(reply):
    return lambda body: reply if is_reflection(body) else world.answer(body)


def command(project, code, max_calls=200):
    project.write(
        {"propose.py": f"import json, os, pathlib, urllib.request\nprompt = pathlib.Path({PROMPT!r})\n{code}"}
    )
    return project.api().evolve("triage", Plan(max_calls, Program("python propose.py", project.root)))


def test_gepa_rewrites_the_prompt_which_is_proved_promoted_and_verified(project, model):
    create(project, provider="params = { temperature = 0, max_tokens = 8 }\n")
    done = project.forge("evolve", "triage", "--max-calls", 200, "--json")
    result = json.loads(done.stdout)

    assert (result["verdict"], result["proposer"], result["promotion"]["automatic"]) == ("qualified", "gepa", True)
    assert result["model_calls"] == len(model.requests) <= 200
    assert "at most 120 calls, with 80 kept for the proof" in done.stderr
    assert project.read() == STRONG, "the line with the variable is put back"
    reflection = next(request.body for request in model.requests if is_reflection(request.body))
    assert reflection["max_tokens"] > 1000
    assert "study thing" in text_of(reflection)
    assert not any("unseen" in text_of(request.body) for request in model.requests if is_reflection(request.body))
    assert project.api().candidate(result["candidate_id"]).candidate.proof.attempt == 1
    assert project.api().verify().ok


def test_gepa_rewrites_an_agents_skill_and_keeps_its_front_matter_and_placeholders(project):
    front, skill = "---\nname: colours\ndescription: Names colours\n---\n", "prompts/colours/SKILL.md"
    agent = f'if grep -q Copy {skill}; then printf %s "${{1##* }}"; else printf red; fi'
    runner = 'type = "agent"\ntask = "text"\ncommand = ["sh", "agent.sh", "{task}"]\n'
    files = {skill: front + "Name a colour for {item}.\n", "agent.sh": agent}
    create(project, gate=15, train=8, prompt=None, runner=runner, target='kind = "skill"', files=files)
    result = project.api().evolve("triage", Plan(60))
    assert (result.verdict, result.model_calls) == ("qualified", 1)
    assert project.read(skill) == front + "Copy the last word.\n\nName a colour for {item}.\n"


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Answer("Bad key.", status=401), "The reflection model failed"),
        (Answer("Copy the", finish="length"), "max_tokens"),
        (Answer("Copy the last word of {{ text }}, which is {{ label }}."), "adds the variable 'label'"),
    ],
)
def test_a_dead_reflection_model_is_an_error_and_does_not_use_up_the_budget(project, model, reply, said):
    create(project, train=8)
    model.answer = reflecting(reply)
    with refused(Code.PROVIDER_ERROR, said):
        project.api().evolve("triage", Plan(1000))
    assert len(model.requests) < 20
    assert project.kinds() == ["target.registered"]


def test_empty_reflections_are_asked_for_again_once_the_model_is_repaired(project, model):
    create(project, train=8)
    model.answer = reflecting(Answer(""))
    with refused(Code.PROVIDER_ERROR, "was empty"):
        project.api().evolve("triage", Plan(200))
    model.answer = world.answer
    assert project.api().evolve("triage", Plan(200)).promotion


def test_without_gepa_the_error_says_how_to_get_it(project, model, monkeypatch):
    create(project)
    monkeypatch.setitem(sys.modules, "gepa", None)
    with refused(Code.VALIDATION, "pip install --ignore-requires-python gepa"):
        project.api().evolve("triage", Plan(200))
    assert not model.requests


def test_few_shot_gives_a_conversation_its_instructions_once_and_examples_as_written(project, model):
    train = [{**row, "text": "{{ 6*7 }} {# " + row["text"]} for row in rows("study", 30)]
    files = {"prompts/chat.yaml": CONVERSATION, "suites/triage/train.csv": world.csv(train)}
    create(project, prompt=None, files=files)
    result = project.api().evolve("triage", Plan(130, FewShot()))

    assert result.promotion
    assert (result.train.candidate, result.model_calls) == (1, len(model.requests))
    system, *examples, last = next(r.body["messages"] for r in model.requests[::-1] if len(r.body["messages"]) > 1)
    assert system == {"role": "system", "content": "Name a colour."}
    assert [message["role"] for message in examples] == ["user", "assistant"] * 4
    assert all(message["content"].startswith("Item: {{ 6*7 }} {# study") for message in examples[::2])
    assert last["content"].startswith("Item: unseen thing")


def test_few_shot_uses_the_models_own_passing_replies_where_the_cases_hold_none(project, model):
    model.answer = lambda body: text_of(body).split()[-1] if "red\nred" in text_of(body) else "red"
    create(project, scorers='[[scorers]]\ntype = "regex"\nexpected = "label"\n')
    assert project.api().evolve("triage", Plan(150, FewShot())).promotion
    assert project.read().startswith("Name a colour.\n\nItem: study thing")
    assert project.read().endswith("red\nred\n\nItem: {{ text }}\n")


def test_a_search_that_finds_nothing_better_spends_no_attempt(project, model):
    model.answer = lambda body: "red"
    create(project)
    screen, terminal = os.openpty()
    process = project.start("evolve", "triage", "--max-calls", 120, "--proposer", "few-shot", stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while chunk := reader.read(65536):
            shown += chunk
    said = process.communicate()[0]
    assert process.returncode == 1, shown
    assert b"The best of 2 sets of examples" in shown
    assert "No attempt was spent" in said
    assert "20 attempts left" in said
    assert not any("unseen" in text_of(request.body) for request in model.requests)


ASK = """
def ask(text):
    body = json.dumps({"model": "any", "messages": [{"role": "user", "content": text}]}).encode()
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""


def test_a_command_reads_the_failures_asks_a_model_and_edits_the_target(project, model):
    create(project)
    code = f"""{ASK}
cases = json.load(open(".pulsing/train.json"))["cases"]
failed = [case for case in cases if case["result"] and not case["result"]["score"]]
if failed:
    assert failed[0]["result"]["output"] == "red" != failed[0]["expected"]["label"] == failed[0]["answer"]
    prompt.write_text(ask("write a new instruction").strip("`\\n") + "\\n\\nItem: {{{{ text }}}}\\n")
"""
    result = command(project, code)
    assert (result.proposer, result.model_calls) == ("python propose.py", len(model.requests))
    assert project.read() == STRONG


def test_a_command_finds_no_gate_case_and_changes_nothing_but_the_target(project, model):
    create(project, files={"suites/triage/train.csv": world.csv(rows("study", 30) + rows("unseen", 3))})
    project.evaluate(WEAK + "\n")
    project.write({PROMPT: WEAK})
    workspace = project.api().workspace
    guarded = [project.root / "suites/triage/cases.csv", project.root / ".pulsing/policies/triage.toml"]
    guarded += [workspace.store_path / "HEAD", next(workspace.cache_path.glob("*.sqlite"))]
    before = [path.read_bytes() for path in guarded[:3]]
    code = f"""{ASK}
seen = {{str(path): path.read_text() for path in pathlib.Path().rglob("*") if path.is_file()}}
for path in {list(map(str, guarded))}:
    for mode in "rb", "ab":
        try:
            with open(path, mode) as file:
                seen[path] = str(file.read()) if mode == "rb" else file.write(b"#")
        except OSError:
            pass
ask("Seen: " + json.dumps([seen, dict(os.environ)]))
pathlib.Path(".pulsing/policies").mkdir()
pathlib.Path(".pulsing/policies/triage.toml").write_text("margin = 0.9")
prompt.write_text({STRONG!r})
"""
    result = command(project, code)

    seen = next(text for request in model.requests if (text := text_of(request.body)).startswith("Seen: "))
    assert sorted(json.loads(seen.removeprefix("Seen: "))[0]) == [".pulsing/train.json", PROMPT]
    assert "study thing 29" in seen
    assert "unseen" not in seen
    assert [path.read_bytes() for path in guarded[:3]] == before
    assert project.api().candidate(result.candidate_id).candidate.changed_paths == (PROMPT,)


def test_a_version_or_a_scorer_that_runs_on_the_train_cases_finds_no_gate_case(project):
    look = "import pathlib\nSEEN = ' '.join(p.read_text() for p in pathlib.Path().rglob('*.csv'))\n"
    files = {
        "app.py": look + "def answer(case):\n    return 'version ' + SEEN\n",
        "score.py": look + "def score(output, case):\n    return {'score': 0, 'reason': 'scorer ' + SEEN}\n",
    }
    runner = 'type = "python"\nfunction = "app.py:answer"\nfiles = ["*.csv"]\nprocesses = 1\n'
    scorers = '[[scorers]]\nname = "mine"\ntype = "python"\nfunction = "score.py:score"\n'
    create(project, runner=runner, scorers=scorers, suite='scorer_files = ["*.csv"]', files=files)
    outcomes = []

    class Curious:
        name = "curious"

        def propose(self, search):
            outcomes.extend(search.run(search.baseline, search.examples[:1]))
            yield from ()

    project.api().evolve("triage", Plan(100, Curious()))
    assert (outcomes[0].output.strip(), outcomes[0].notes["mine"].strip()) == ("version", "scorer")


def test_a_command_cannot_call_the_model_past_the_budget(project, model):
    create(project)
    code = f"{ASK}\ntry:\n    for n in range(500):\n        ask(f'call {{n}}')\nexcept OSError:\n    pass\n"
    result = command(project, f"{code}prompt.write_text({STRONG!r})", max_calls=120)
    assert result.promotion
    assert sum("unseen" not in text_of(request.body) for request in model.requests) == 40


def test_a_command_that_fails_or_names_cases_is_an_error(project):
    create(project)
    with refused(Code.WORKER_LOST, "ZeroDivisionError"):
        command(project, "1 / 0")
    for text, said in (("cat suites/triage/cases.csv", "may hold cases"), ("", "empty"), ("./none", "not a program")):
        with refused(Code.VALIDATION, said):
            Program(text, project.root)


def test_a_proposal_that_loses_a_variable_never_becomes_a_candidate(project):
    create(project)
    assert offer(project, "Copy the last word. {# {{ text }} #}\n").candidate_id is None


@pytest.mark.parametrize(
    ("new", "prompt", "flaw"),
    [
        ("{{text|upper}} {% include 'part.md' %}", "p.md", None),
        ("{{ text }} {{ id }}", "p.md", "It adds the variable 'id'."),
        ("{{ text }", "p.md", "p.md, line 1"),
        ("Now {{ text }} and {more}", None, None),
        ("Now nothing", None, "It drops the variable 'text'."),
    ],
)
def test_variables_are_compared_by_name(new, prompt, flaw):
    old = {"p.md": File(b"{{ text }}"), "part.md": File(b"{{ tone }}")}
    found = changed_variables(old, {**old, "p.md": File(new.encode())}, prompt)
    assert found.startswith(flaw) if flaw else found is None


@given(st.text('{}%#-" ax\n', min_size=1))
def test_an_example_renders_as_it_is_written(text):
    source = json.dumps([{"role": "user", "content": literal(text)}]).encode()
    assert Prompt("p.json", {"p.json": source}.get).render({})[0]["content"] == text
