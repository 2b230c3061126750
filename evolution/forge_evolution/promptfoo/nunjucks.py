"""Renders a template as Nunjucks would, or as Forge will.

A template is the project's code, so this file is copied into a sandbox and run there. It imports nothing of Forge's.
"""

import json
from decimal import Decimal
from functools import cache
from typing import Any

import minijinja


def as_text(value: Any) -> str:
    """How JavaScript prints a value in a template."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list):
        return ",".join(map(as_text, value))
    if isinstance(value, dict):
        return "[object Object]"
    if isinstance(value, int | float):
        number = Decimal(repr(float(value) + 0)).normalize()
        return format(number, "f" if not value or 1e-6 <= abs(value) < 1e21 else "e")
    return str(value)


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def render(template: str, values: dict[str, Any], as_forge: bool) -> str:
    return _environment(as_forge).render_str(template, **values)


def names(template: str) -> list[str]:
    return sorted(_environment(False).undeclared_variables_in_str(template) - {"range", "loop"})


@cache
def _environment(as_forge: bool) -> minijinja.Environment:
    environment = minijinja.Environment(
        undefined_behavior="strict" if as_forge else "chainable",
        auto_escape_callback=lambda _: False,
        keep_trailing_newline=True,
        fuel=5_000_000,
    )
    if not as_forge:
        environment.finalizer = as_text
        environment.add_filter("dump", as_json)
    return environment
