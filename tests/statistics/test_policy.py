import pytest

from forge.protocol.errors import Code, ForgeError
from forge.workspace.settings import parse_toml
from forge_evolution.policy import Policy, recommend


def parse(text):
    return parse_toml(Policy, text.encode(), "policy.toml")


@pytest.mark.parametrize(("rule", "margin"), [("improve", 0), ("non_inferior", 0.05), ("no_new_failures", 0.1)])
def test_the_default_margin_suits_the_rule_and_survives_storage(rule, margin):
    policy = parse(f'rule = "{rule}"')
    assert policy.margin == margin
    assert Policy.model_validate_json(policy.model_dump_json()) == policy


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("margn = 0.1", "Did you mean 'margin'"),
        ('rule = "better"', "'improve'"),
        ("rule = [1]", "rule"),
        ("margin = 5", "margin"),
        ("margin = nan", "margin"),
        ("margin = 0", "no_new_failures"),
        ("alpha = 0.95", "alpha"),
        ("repeats = true", "repeats"),
        ("approvals = 0", "approvals"),
        ("approval_hours = 0", "approval_hours"),
        ("allowed_regressions = { tone = 0 }", "allowed_regressions.tone"),
        ("max_violations = { safe = 0.5 }", "max_violations.safe"),
    ],
)
def test_a_bad_policy_is_refused_by_name(text, message):
    with pytest.raises(ForgeError, match=message):
        parse(text)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("", "accuracy, tone"),
        ('metric = "acuracy"', "Did you mean 'accuracy'"),
        ('metric = "accuracy"\nmax_violations = { tones = 0 }', "Did you mean 'tone'"),
        ('metric = "accuracy"\nallowed_regressions = { tones = 0.1 }', "Did you mean 'tone'"),
        ('metric = "accuracy"\nallowed_regressions = { accuracy = 0.1 }', "'margin'"),
    ],
)
def test_a_policy_must_fit_the_suites_metrics(text, hint):
    with pytest.raises(ForgeError, match=r"^policy\.toml: ") as raised:
        parse(text).check(["accuracy", "tone"], "policy.toml")
    assert raised.value.code == Code.VALIDATION
    assert hint in raised.value.hint


@pytest.mark.parametrize(("cases", "rule"), [(1, "no_new_failures"), (99, "no_new_failures"), (100, "non_inferior")])
def test_the_recommended_policy_parses_whatever_the_metric_is_called(cases, rule):
    name = 'a "quoted"\\ name\n\x7f🙂'
    text, why = recommend(cases, name)
    assert (parse(text).metric, parse(text).rule, parse(text).auto_promote) == (name, rule, False)
    assert str(cases) in why
