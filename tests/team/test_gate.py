import shutil

import pytest

from tests.mock_model import MockModel
from tests.project import GOOD, POOR, Project, cases, git

CONFIG, POLICY, PROMPT = ".pulsing/forge.toml", ".pulsing/policies/triage.toml", "prompts/triage.md"
HARMLESS = "Shade: {{ text }}\n"


def committed(project, **settings):
    project.create(**{"prompt": GOOD, "policy": 'rule = "no_new_failures"\n', **settings})
    shutil.rmtree(project.api().store.path)
    project.commit()
    return project


def finding(project, base="HEAD"):
    return project.api().gate(base).targets["triage"]


def test_three_commands_give_a_repository_a_gate(project, model):
    project.write({"triage.md": GOOD, "cases.csv": cases(30)})
    git(project.root, "init", "-q")
    project.forge("target", "add", "triage.md", "--cases", "cases.csv", "--model", "mock", "--base-url", model.url)
    project.forge("init", "--ci", "github", "--source", f"git+https://example.com/forge.git@{'a' * 40}")
    project.commit()
    assert project.json("gate", "--base", "main")["verdict"] == "unchanged"
    assert not model.requests
    for prompt, status, verdict in ((HARMLESS, 0, "qualified"), (POOR, 1, "rejected")):
        project.write({"triage.md": prompt})
        assert project.json("gate", "--base", "main", status=status)["targets"]["triage"]["verdict"] == verdict


@pytest.mark.parametrize("edit", ["cases", "scorer", "policy", "url", "target", "name"])
def test_a_change_cannot_loosen_its_own_judge(project, edit):
    committed(project).write({PROMPT: POOR})
    with MockModel() as other:
        path, old, new = {
            "cases": ("suites/triage/cases.csv", cases(60), cases(1)),
            "scorer": ("suites/triage/suite.toml", 'expected = "label"', 'value = "red"'),
            "policy": (POLICY, '"no_new_failures"', '"non_inferior"\nmargin = 0.99'),
            "url": (CONFIG, project.url, other.url),
            "target": (CONFIG, project.read(CONFIG), ""),
            "name": (CONFIG, "targets.triage", "targets.other"),
        }[edit]
        project.edit(path, old, new)
        said = project.forge("gate", "--base", "HEAD", status=1).stdout
        assert ("removes the target" if edit == "target" else "The judge was edited") in said
        assert not other.requests
    assert not project.api().workspace.store_path.exists()


def test_an_edit_of_the_judge_alone_says_that_nothing_was_evaluated(project, model):
    committed(project).edit(CONFIG, '"mock"', '"newer"')
    found = finding(project)
    assert (found.verdict, found.judge_changes, model.requests) == ("not_evaluated", [CONFIG], [])
    assert 'kind = "provider"' in found.reason
    project.write({POLICY: "rule = 7"})
    assert "cannot be used" in project.forge("gate", "--base", "HEAD", status=2).stdout


def test_no_key_is_no_verdict_even_with_every_reply_saved(project):
    committed(project, provider='api_key_env = "MODEL_KEY"\nparams = { temperature = 0 }\n').write({PROMPT: HARMLESS})
    project.forge("gate", "--base", "HEAD", env={"MODEL_KEY": "secret"})
    result = project.json("gate", "--base", "HEAD", status=3, env={"MODEL_KEY": ""})
    assert (result["verdict"], result["error"]["code"]) == ("error", "provider_error")


@pytest.mark.parametrize(("prompt", "verdict"), [(GOOD, "unchanged"), (HARMLESS, "qualified"), (POOR, "rejected")])
def test_a_renamed_prompt_is_still_judged(project, prompt, verdict):
    committed(project, paths=[PROMPT]).edit(CONFIG, PROMPT, "new.md")
    (project.root / PROMPT).unlink()
    project.write({"new.md": prompt})
    assert finding(project).verdict == verdict.replace("unchanged", "not_evaluated")


def test_a_target_that_is_renamed_with_its_file_is_still_judged(project):
    committed(project, paths=[PROMPT]).edit(CONFIG, PROMPT, "new.md")
    project.edit(CONFIG, "targets.triage", "targets.other")
    (project.root / PROMPT).unlink()
    project.write({"new.md": POOR})
    assert project.api().gate("HEAD").verdict == "rejected"


def test_each_side_is_judged_on_the_file_that_it_serves(project):
    project.create(prompt=GOOD, policy='rule = "no_new_failures"\n', paths=[PROMPT]).commit()
    project.edit(CONFIG, f'"{PROMPT}"', f'"prompts/v2.md", "{PROMPT}"')
    project.write({"prompts/v2.md": POOR})
    assert finding(project).verdict == "rejected"
    assert project.evaluate(None).metrics["accuracy"].baseline == 1


def test_line_endings_that_git_converts_are_no_change(project):
    committed(project, files={".gitattributes": "*.md text eol=crlf\n"})
    (project.root / PROMPT).unlink()
    git(project.root, "checkout", "--", PROMPT)
    assert ("\r\n" in project.read(), finding(project).verdict) == (True, "unchanged")


def test_a_new_publish_url_is_pointed_out(project):
    committed(project).edit(CONFIG, "paths =", 'publish = "elsewhere"\npaths =')
    assert "`publish`" in finding(project).reason


def test_a_change_cannot_point_its_target_at_a_decoy_or_at_the_answers(project):
    committed(project, paths=[PROMPT]).edit(CONFIG, PROMPT, "decoy.md")
    project.write({"decoy.md": GOOD, PROMPT: POOR})
    assert "two separate changes" in finding(project).error.hint
    project.edit(CONFIG, '"decoy.md"', f'"{PROMPT}", "suites/triage/cases.csv"')
    assert "L3" in finding(project).error.message


def test_deleted_broken_and_new_targets(project):
    git(project.create().root, "commit", "-q", "--allow-empty", "-m", "start")
    assert (finding(project).verdict, "new" in finding(project).reason) == ("not_evaluated", True)
    project.commit()
    project.write({PROMPT: "{{ label }}"})
    assert finding(project).verdict == "rejected"
    (project.root / PROMPT).unlink()
    assert "has no files" in finding(project).error.message


def test_a_shallow_clone_with_the_workspace_in_a_subfolder(tmp_path, model):
    (tmp_path / "repo").mkdir()
    git(tmp_path / "repo", "init", "-q")
    inner = Project(tmp_path / "repo" / "services" / "bot", model.url)
    base = committed(inner, repository=False).commit()
    inner.write({PROMPT: POOR})
    inner.commit()
    git(tmp_path, "clone", "-q", "--depth=1", (tmp_path / "repo").as_uri(), "clone")
    clone = Project(tmp_path / "clone" / "services" / "bot")
    assert "shallow" in clone.forge("gate", "--base", base, status=2).stderr
    git(clone.root, "fetch", "-q", "--depth=1", "origin", base)
    clone.forge("gate", "--base", "FETCH_HEAD", status=1)


def test_a_prompt_in_a_submodule(project, tmp_path):
    library = Project(tmp_path / "library")
    library.write({"triage.md": GOOD})
    git(library.root, "init", "-q")
    library.commit()
    project.root.mkdir()
    git(project.root, "init", "-q")
    git(project.root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library.root, "prompts")
    committed(project, paths=[PROMPT]).write({PROMPT: POOR})
    assert finding(project).verdict == "rejected"
    git(project.root, "submodule", "deinit", "-f", "prompts")
    assert "git submodule update" in finding(project).reason


def test_the_baseline_and_earlier_attempts_come_from_the_remote_ledger(team):
    first = team.start()
    first.release()
    first.commit()
    first.api().rollback("triage", "bad")
    failed = first.evaluate("Colour: {{ text }} blue\n")
    first.api().push()
    git(first.root, "push", "-q")
    team.refuse_pushes()
    clone = team.clone("pull-request", init=False)
    assert finding(clone).verdict == "unchanged"
    clone.write({PROMPT: HARMLESS})
    found = finding(clone)
    assert (found.verdict, found.baseline, found.report.baseline_ref) == ("qualified", "active", first.active())
    clone.write({PROMPT: first.read()})
    assert [attempt.candidate_id for attempt in finding(clone).report.earlier_attempts] == [failed.candidate_id]
    clone.write({PROMPT: POOR})
    assert finding(clone).reason == "It is the active version."
    shutil.rmtree(team.remote)
    clone.forge("gate", "--base", "HEAD", status=3)


def test_a_change_cannot_edit_what_the_suite_reads_unfrozen(project):
    runner = 'type = "command"\ncommand = "cat data/answer"\nread_only = ["data"]\n'
    committed(project, runner=runner, files={"data/answer": "blue"}).write({PROMPT: POOR, "data/answer": "red"})
    assert "data/answer" in finding(project).error.message


@pytest.mark.parametrize("runner", ["prompt", "python"])
def test_a_provider_target_compares_two_models(project, model, runner):
    program = (
        "import json, os, urllib.request as web\n"
        "def answer(case):\n"
        "    body = json.dumps({'model': 'x', 'messages': [{'role': 'user', 'content': case['text']}]}).encode()\n"
        "    headers = {'Authorization': 'Bearer ' + os.environ['OPENAI_API_KEY']}\n"
        "    request = web.Request(os.environ['OPENAI_BASE_URL'] + '/chat/completions', body, headers)\n"
        "    return json.load(web.urlopen(request))['choices'][0]['message']['content']\n"
    )
    settings = {
        "prompt": f'prompt = "{PROMPT}"\n',
        "python": 'type = "python"\nprovider = "default"\nfunction = "app.py:answer"\n',
    }
    files = {"model.toml": 'model = "small"\n', "app.py": program}
    committed(project, count=6, paths=["model.toml"], target='kind = "provider"', runner=settings[runner], files=files)
    project.write({"model.toml": 'model = "large"\nparams = { max_tokens = 9 }\n'})
    assert finding(project).verdict == "qualified"
    assert {(sent.body["model"], sent.body.get("max_tokens")) for sent in model.requests} == {
        ("small", None),
        ("large", 9),
    }
    project.write({"model.toml": 'base_url = "http://127.0.0.1:1/v1"\n'})
    assert "base_url" in finding(project).error.message
