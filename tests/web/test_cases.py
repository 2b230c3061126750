from forge_evolution.context import Context
from forge_evolution.page import cases


def test_the_cases_that_are_shown_before_the_index_is_built_are_the_first_page(project, monkeypatch):
    monkeypatch.setattr(cases, "_MANY", 90)
    report = project.create(count=90).evaluate("Colour: {{ text }} green\n", full=True)
    context = Context(project.root)
    early, page = cases.first(context, report.candidate_id), cases.search(context, report.candidate_id)
    assert page["counts"] == {"broken": 30, "fixed": 30, "failing": 30, "passing": 0}
    assert early["cases"] == page["cases"] and page["more"]
    assert cases.search(context, report.candidate_id, "THING 89 blue")["counts"]["failing"] == 1
