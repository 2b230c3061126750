import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge.workspace.prompts import Prompt
from tests.refusals import refused


def render(path, text, others=(), /, **values):
    files = {path: text.encode() if isinstance(text, str) else text, **dict(others)}
    return Prompt(path, files.get).render(values)


@given(st.text(st.characters(codec="utf-8")), st.sampled_from(["p.md", "p.html", "p.txt"]))
def test_a_value_reaches_the_model_as_it_is(value, path):
    assert render(path, "<{{ text }}>\n", text=value) == [{"role": "user", "content": f"<{value}>"}]


def test_a_file_saved_on_windows_sends_the_same_request():
    assert render("p.md", b"\xef\xbb\xbfa\r\n{{ x }}\r\n", x=1) == render("p.md", "a\n{{ x }}\n", x=1)


def test_json_and_yaml_are_conversations_whose_words_stay_words():
    expected = [{"role": "assistant", "content": "no"}, {"role": "user", "content": 'say "hi"'}]
    yaml = '- {role: assistant, content: no}\n- role: user\n  content: "{{ x }}"\n'
    json = '[{"role": "assistant", "content": "no"}, {"role": "user", "content": "{{ x }}"}]'
    assert render("p.YAML", yaml, x='say "hi"') == render("p.json", json, x='say "hi"') == expected


def test_a_prompt_can_include_the_other_files_of_its_target():
    assert (
        render("a/p.md", '{% include "tone.md" %}!', {"a/tone.md": b"Be {{ x }}\n"}, x="kind")[0]["content"]
        == "Be kind!"
    )


@pytest.mark.parametrize(
    ("path", "text", "words"),
    [
        ("p.md", "a\n{{ txt }}", ["p.md, line 2", "Did you mean 'text'"]),
        ("p.md", "{% if %}", ["p.md, line 1", "raw"]),
        ("p.md", " \n", ["p.md is empty"]),
        ("p.md", b"\xff\xfea\0", ["UTF-8"]),
        ("p.json", '[{"role": "user",}]', ["p.json line 1"]),
        ("p.md", "hi".encode("utf-16-le"), ["p.md line 1", "UTF-16"]),
        ("p.md", "{{ text | default(\u201ca\u201d) }} {{\xa0text }}", ["p.md, line 1", "curly quotes"]),
        ("p.yaml", "- role: system\n  content: a\n  role: user\n  content: b", ["p.yaml line 3", "twice"]),
        ("p.yaml", "- role:\xa0user\n  content: a", ["p.yaml line 2", "Line 1 has a no-break space"]),
        ("p.json", '\n\n[{"role": "user", "content": "a", "content": "b"}]', ["p.json", "twice"]),
        ("p.json", '\n\n[{"role": \u201cuser\u201d}]', ["p.json line 3", "curly quotes"]),
        ("p.json", '{"role": "user"}', ["list of messages"]),
        ("p.yaml", "- role: user\n  content: {{ text }}", ["p.yaml line 2", "uote text that starts with '{'"]),
    ],
)
def test_a_mistake_is_named_with_its_place(path, text, words):
    with refused("validation", *words):
        render(path, text, text="x")


def test_a_mistake_in_an_included_file_is_named_with_its_place():
    with refused("validation", "undefined", "tone.md:2"):
        render("p.md", '{% include "tone.md" %}', {"tone.md": b"Be\n{{ x }}"})


def test_a_role_may_be_in_any_letter_case():
    assert render("p.yaml", "- {role: System, content: a}") == [{"role": "system", "content": "a"}]


def test_a_function_of_the_engine_is_no_variable_unless_it_is_used_as_one():
    text = b"{% for n in range(3) %}{{ n }}{% endfor %} {{ namespace }}"
    assert Prompt("p.md", {"p.md": text}.get).variables() == {"namespace"}


ALIASES = "".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
RUNAWAYS = {
    "aliases": ("p.yaml", f"- role: user\n  a0: &a0 [x]\n{ALIASES}  content: *a12", "aliases grow"),
    "deep YAML": ("p.yaml", "[" * 5000 + "]" * 5000, "64 deep"),
    "deep JSON": ("p.json", "[" * 200_000 + "]" * 200_000, "64 deep"),
    "digits": ("p.json", f"[{'1' * 5000}]", "too many digits"),
    "operators": ("p.md", "{{ 1" + "+1" * 100_000 + " }}", "500 operators"),
    "operators after a string": ("p.md", '{{ "}}"' + "|e" * 100_000 + " }}", "500 operators"),
    "included operators": ("p.md", '{% include "deep.md" %}', "deep.md: there are over 500"),
    "elif": ("p.md", "{% if x %}" + "{% elif x %}" * 50_000 + "{% endif %}", "elif"),
    "templates": ("p.yaml", "- {role: user, content: '{{ x }}'}\n" * 1001, "1,000 texts"),
    "output": ("p.yaml", "- {role: user, content: '{{ x }}'}\n" * 65, "64,000,000 characters"),
}


@pytest.mark.parametrize(("path", "text", "words"), RUNAWAYS.values(), ids=RUNAWAYS)
def test_a_runaway_prompt_is_refused_with_the_limit(path, text, words):
    with refused("validation", words):
        render(path, text, {"deep.md": b"{{ " + b"not " * 100_000 + b"x }}"}, x="x" * 10**6)


def test_a_prompt_just_within_the_limits_renders():
    branches = "{% if x %}" + "{% elif x %}" * 499 + "{% elif " + "not " * 499 + "x %}a{% endif %}"
    prose = "{% raw %}{{" + "(a.b) " * 1000 + "{% endraw %}{{ '" + "a.b " * 1000 + "' }}"
    assert render("p.md", branches + prose, x=0)[0]["content"].startswith("a{{(a.b)")
