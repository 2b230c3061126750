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
        ("p.json", '[{"role": "user",}]', ["p.json, line 1"]),
        ("p.json", '{"role": "user"}', ["list of messages"]),
        ("p.yaml", "- role: user\n  content: {{ text }}", ["p.yaml", "uote text that starts with a brace"]),
    ],
)
def test_a_mistake_is_named_with_its_place(path, text, words):
    with refused("validation", *words):
        render(path, text, text="x")
