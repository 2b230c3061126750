import json

import pytest

from forge_evolution.running.job import Options
from tests.mock_model import Answer, MockModel, last_word
from tests.project import GOOD, POOR, SCORER, cases
from tests.refusals import refused

CASES = "suites/triage/cases.csv"


def prompts(model):
    return [request.body["messages"][-1]["content"] for request in model.requests]


def test_the_report_says_what_ran_where_and_with_what_result(project, model):
    report = project.create().evaluate(full=True)
    ledger = project.api().ledger()
    frozen = ledger.candidate(report.candidate_id).candidate
    assert (report.content_hash, report.baseline_ref) == (frozen.content_hash, frozen.baseline_ref)
    assert (report.suite, report.policy) == (frozen.evaluation_suite_ref, frozen.promotion_policy_ref)
    assert (report.dataset.name, report.thresholds["rule"], report.limits["memory_mb"]) == (CASES, "improve", 2048)
    assert (report.cases.total, report.cases.run, len(report.cases.fixed), report.cases.broken) == (60, 60, 40, [])
    assert report.model_calls == len(model.requests) == 120
    metric = report.metrics["accuracy"]
    assert (metric.baseline, metric.candidate) == (pytest.approx(1 / 3), 1)
    assert 0 < metric.interval[0] < metric.delta < metric.interval[1]
    packages = json.loads(ledger.artifacts.get(report.environment.packages.hash))["packages"]["controller"]
    assert any(name.startswith("pygit2-") for name in packages)
    assert report.environment.sandbox in ("bwrap", "restricted", "seatbelt")
    row = next(row for row in project.rows(report) if row["case"] == "c1")
    assert (row["baseline"]["output"], row["candidate"]["output"]) == ("red", "green")
    assert project.api().report().to_json() == report.to_json()


def test_a_clear_result_stops_early_and_a_cached_rerun_makes_no_call(project, model):
    first = project.create(count=600).evaluate()
    assert first.verdict == "qualified"
    assert first.model_calls == 2 * first.cases.run < 200
    again = project.api().evaluate(first.candidate_id)
    assert (again.model_calls, len(model.requests), again.metrics) == (0, first.model_calls, first.metrics)


def test_rerunning_the_same_content_gains_nothing(project, model):
    project.create()
    model.answer = lambda body: "red"
    first = project.evaluate()
    model.answer = last_word
    project.edit(".pulsing/policies/triage.toml", "rule", "# once more\nrule")
    second = project.evaluate(cache=False)
    assert second.metrics["accuracy"].candidate == 1
    assert first.verdict == second.verdict != "qualified"
    assert [attempt.candidate_id for attempt in second.earlier_attempts] == [first.candidate_id]
    project.write({CASES: cases(90)})
    assert project.evaluate(cache=False).verdict == "qualified"


def test_sides_answered_by_different_models_are_inconclusive_and_do_not_count(project, model):
    project.create()
    model.answer = lambda body: Answer(last_word(body), model="old" if "red" in last_word(body) else "new")
    report = project.evaluate()
    assert report.verdict == "inconclusive"
    assert "answered by old" in report.environment_differences[0]
    model.answer = last_word
    assert project.api().evaluate(report.candidate_id, Options(cache=False)).verdict == "qualified"


def test_every_call_refused_is_exit_3_and_no_verdict(project, model):
    candidate = project.create().candidate()
    model.answer = lambda body: Answer("bad key", status=401)
    assert project.json("eval", "run", status=3)["error"]["code"] == "provider_error"
    assert project.state(candidate) == "prepared"
    assert "evaluation.completed" not in project.kinds()


@pytest.mark.parametrize("failing", ["thing 7 green red", "thing 7 green"])
def test_one_provider_failure_on_either_side_means_no_verdict(project, model, failing):
    project.create()
    model.answer = lambda body: Answer(status=400) if body["messages"][0]["content"].endswith(failing) else "red"
    with refused("provider_error"):
        project.evaluate(full=True)


def test_retries_are_bounded_and_recorded(project, model):
    project.create(provider="retries = 2\n")
    busy = Answer(status=429, headers={"retry-after": "0"})
    model.answer = lambda body: busy if len(model.requests) == 1 else last_word(body)
    report = project.evaluate()
    assert sum(report.usage["retries"].values()) == 1
    model.answer = lambda body: busy
    with refused("provider_error"):
        project.evaluate("Hue: {{ text }}")


def test_a_budget_is_never_passed_and_its_replies_are_kept(project, model):
    candidate = project.create().candidate()
    with refused("provider_error", "budget of 25"):
        project.api().evaluate(candidate, Options(full=True, max_calls=25))
    assert len(model.requests) == 25
    assert project.api().evaluate(candidate, Options(full=True)).model_calls == 95


def test_a_misspelt_column_is_named_before_any_call(project, model):
    candidate = project.create().candidate("{{ txet }}")
    error = project.json("eval", "run", status=2)["error"]
    assert "prompts/triage.md, line 1: 'txet' is undefined. Did you mean 'text'?" in error["message"]
    assert (model.requests, project.state(candidate)) == ([], "rejected")


def test_a_prompt_never_sees_the_expected_answer(project):
    with refused("validation", "holds expected answers"):
        project.create().evaluate("{{ text }} {{ label }}")


@pytest.mark.parametrize(
    ("setup", "words"),
    [
        ({"files": {CASES: "id,text,label\n"}}, [CASES, "no cases"]),
        ({"scorers": SCORER.replace('"label"', '"lable"')}, ["lable", "Did you mean 'label'"]),
        ({"suite": 'slice_bye = "label"'}, ["suites/triage/suite.toml", "Did you mean 'slice_by'"]),
        ({"policy": 'metric = "acuracy"'}, [".pulsing/policies/triage.toml", "Did you mean 'accuracy'"]),
        ({"runner": 'provider = "other"'}, ["provider 'other'"]),
    ],
)
def test_a_judge_that_could_not_fail_or_run_is_refused(project, setup, words):
    with refused("validation", *words):
        project.create(**setup)


def test_case_data_is_never_rendered(project, model):
    project.create(files={CASES: "text,label\n{{ 6*7 }} {# {% <b> red,red\n"}).evaluate()
    assert "Colour: {{ 6*7 }} {# {% <b> red" in prompts(model)


def test_a_template_cannot_read_other_files(project, model):
    with refused("validation", "Candidate is invalid"):
        project.create().evaluate('{% include "../suites/triage/cases.csv" %}')
    assert model.requests == []


def test_a_runaway_template_fails_its_cases_and_they_stay_in_the_denominator(project):
    loops = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"
    runaway = "{% if 'green' in text %}" + loops + "{% endif %}"
    report = project.create(prompt=GOOD, count=3).evaluate(runaway + GOOD, full=True)
    assert (report.metrics["accuracy"].cases, report.metrics["accuracy"].candidate) == (3, pytest.approx(2 / 3))
    assert "steps" in report.sides["candidate"].first_crash


def test_a_baseline_that_cannot_run_gives_a_verdict_only_when_asked(project):
    candidate = project.create(prompt="{{ txet }}").candidate()
    with refused("validation", "--allow-broken-baseline"):
        project.api().evaluate(candidate)
    report = project.api().evaluate(candidate, Options(allow_broken_baseline=True))
    assert (report.verdict, report.baseline_broken) == ("qualified", True)


def test_an_empty_truncated_reply_is_asked_for_again(project, model):
    project.create(count=3)
    model.answer = lambda body: Answer("", finish="length")
    first = project.evaluate()
    model.answer = last_word
    assert project.api().evaluate(first.candidate_id).model_calls == 6


def test_each_repeat_is_a_call_of_its_own_and_the_case_stays_the_unit(project, model):
    report = project.create(count=6, policy="repeats = 3\n", provider="").evaluate(full=True)
    assert (len(model.requests), report.metrics["accuracy"].cases) == (36, 6)
    assert report.non_reproducible == ["the provider 'default' samples its replies"]


def test_a_sampled_winner_is_not_reused_as_the_next_baseline(project, model):
    project.create(provider="").release()
    model.requests.clear()
    project.evaluate("Hue: {{ text }}")
    assert sum(prompt.startswith("Colour") for prompt in prompts(model)) == len(model.requests) / 2


def test_a_slice_that_collapses_rejects_a_candidate_that_is_better_overall(project):
    project.create(count=150, suite='slice_by = "label"')
    report = project.evaluate("{{ text | replace('red', 'blue') }}")
    assert report.verdict == "rejected"
    assert "the slice 'red'" in report.reason


def test_a_flake_is_told_from_a_regression(project, model):
    project.create(prompt=GOOD, count=6, policy='rule = "no_new_failures"\n', provider="")
    slips = {"Hue: thing 1 green": "oops"}
    model.answer = lambda body: slips.pop(body["messages"][0]["content"], None) or last_word(body)
    report = project.evaluate("Hue: {{ text }}")
    assert (report.verdict, report.cases.flaky) == ("qualified", ["c1"])
    assert project.evaluate(POOR).verdict == "rejected"


JUDGE = '[[scorers]]\nname = "polite"\ntype = "judge"\nrubric = "It is not red."\n'


def test_a_judge_grades_and_a_reply_with_no_verdict_is_an_error(project, model):
    project.create(scorers=JUDGE, count=6)

    def judge(body):
        if len(body["messages"]) == 1:
            return last_word(body)
        return json.dumps({"reason": "Seen.", "pass": "\nred\n" not in body["messages"][1]["content"]})

    model.answer = judge
    assert project.evaluate(full=True).cases.fixed == ["c1", "c2", "c4", "c5"]
    model.answer = lambda body: "Looks fine to me"
    with refused("provider_error", "no verdict"):
        project.evaluate("Hue: {{ text }}")


def test_a_recording_replays_without_a_server_and_names_what_it_lacks(project):
    replay = '[providers.tape]\napi = "replay"\nrecording = "suites/triage/tape.jsonl"\nrecord = "default"\n'
    with MockModel() as live:
        project.url = live.url
        project.create(runner='provider = "tape"', provider=replay).evaluate(full=True)
    project.edit(".pulsing/forge.toml", 'record = "default"\n', "")
    report = project.evaluate(full=True)
    assert (report.verdict, report.model_calls, report.usage["replayed"]) == ("qualified", 0, 120)
    with refused("provider_error", "tape.jsonl"):
        project.evaluate("Hue: {{ text }}")


def test_a_frozen_judge_gets_no_key_that_the_workspace_does_not_give_it(project, model, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "secret")
    candidate = project.create(provider='api_key_env = "TEST_KEY"\n').candidate()
    project.edit(".pulsing/forge.toml", 'api_key_env = "TEST_KEY"\n', "")
    with refused("permission_denied", "TEST_KEY"):
        project.api().evaluate(candidate)
    assert model.requests == []


@pytest.mark.parametrize(
    ("live", "taped", "flagged"), [(1, 0, []), (0, 1, ["the provider 'default' samples its replies"])]
)
def test_a_recording_run_samples_only_if_the_params_that_it_sends_say_so(project, live, taped, flagged):
    tape = '[providers.tape]\napi = "replay"\nrecording = "tape.jsonl"\nrecord = "default"\n'
    provider = f"params = {{ temperature = {live} }}\n{tape}params = {{ temperature = {taped} }}\n"
    assert project.create(count=6, runner='provider = "tape"', provider=provider).evaluate().non_reproducible == flagged


def test_a_policy_edited_while_the_cases_run_does_not_change_the_verdict(project, model):
    usual = model.answer

    def loosening(body):
        project.write({".pulsing/policies/triage.toml": 'rule = "improve"\n'})
        return usual(body)

    project.create(policy='rule = "improve"\nmargin = 0.9\n')
    model.answer = loosening
    report = project.evaluate(full=True)  # in some orders of the cases, an early stop is inconclusive
    assert (report.verdict, report.thresholds["margin"]) == ("rejected", 0.9)
