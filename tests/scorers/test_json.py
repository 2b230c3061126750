import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.scorers.suites import refusal, score, scores, table_of

PERSON = {"type": "object", "required": ["age"], "properties": {"age": {"$ref": "#/$defs/age"}}}
PERSON["$defs"] = {"age": {"type": "integer", "minimum": 0}}


@pytest.mark.parametrize(
    ("options", "good", "bad"),
    [
        ({}, " [1]\n", "[1] and more"),
        ({}, "null", "NaN"),
        ({"value": {"a": 2}}, '{"a": 1, "a": 2}', '{"a": 2, "a": 1}'),
        ({}, "{}", "```json\n{}\n```"),
        ({"find": "fenced"}, "```json\n{}\n```\n", "Here: {}"),
        ({"find": "inside"}, 'Use {braces} or {"a": "}"}.', "{braces} [1]"),
        ({"value": {"a": [1, 2], "b": None}}, '{"b": null, "a": [1.0, 2]}', '{"b": null, "a": [2, 1]}'),
        ({"value": {"a": 1}}, '{"a": 1}', '{"a": true}'),
        ({"value": "null"}, "null", "0"),
        ({"value": False}, "false", "0"),
        ({"schema": PERSON}, '{"age": 3}', '{"age": -3}'),
        ({"schema": '{"format": "date"}'}, '"2024-02-29"', '"2023-02-29"'),
        ({"schema": PERSON, "find": "inside"}, '{"x": 1} then {"age": 3}', '{"x": {"age": 3}}'),
    ],
)
def test_json_is_found_compared_and_validated(options, good, bad):
    scorer = {"type": "json"} | options
    assert (score(scorer, good), score(scorer, bad)) == (1, 0)
    assert (score(scorer | {"negate": True}, good), score(scorer | {"negate": True}, bad)) == (0, 1)


@pytest.mark.parametrize("cell", [{"a": {"b": 1}}, '{"a": {"b": 1}}'])
def test_a_note_says_where_the_output_differs_from_the_cell(cell):
    result = scores([{"type": "json", "expected": "want"}], '{"a": {}}', table_of({"want": cell}))
    assert result == ({"json": 0}, {"json": "/a/b is missing"})


def test_a_note_says_where_the_output_breaks_the_schema():
    assert scores([{"type": "json", "schema": PERSON}], '{"age": "x"}').notes["json"].startswith("at /age: ")


def test_a_deep_output_under_a_recursive_schema_is_still_decided():
    branches = [{"type": "object", "properties": {"arg": {"$ref": "#"}, "op": {"const": op}}} for op in "abc"]
    scorer = {"type": "json", "schema": {"oneOf": [*branches, {"type": "integer"}]}}
    assert [score(scorer, '{"arg":' * 60 + leaf + ',"op":"c"}' * 60) for leaf in ("1", '"x"')] == [1, 0]


def test_a_schema_never_fetches_a_reference(tmp_path):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    (file := tmp_path / "schema.json").write_text("{}")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            for address in (f"http://127.0.0.1:{server.server_port}/schema.json", file.as_uri()):
                for key in ("$ref", "$schema"):
                    assert "not a usable JSON Schema" in refusal([{"type": "json", "schema": {key: address}}])
        finally:
            server.shutdown()
    assert not asked
