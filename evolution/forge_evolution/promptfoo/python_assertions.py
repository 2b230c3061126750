"""Runs promptfoo's Python assertions as Forge scorers. `forge import promptfoo` puts a copy in the suite."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import importlib.util
import inspect
import json
import math
import os
import sys
import textwrap
from typing import Any

UNAVAILABLE = ("prompt", "test", "provider", "providerResponse", "logProbs", "metadata", "trace")


class NoVerdict(BaseException):
    """Not an Exception, so that the assertion cannot catch it and pass."""


class _Context(dict):  # type: ignore[type-arg]
    def __getitem__(self, key: str) -> Any:
        if key in UNAVAILABLE:
            raise NoVerdict(f"Forge gives an assertion 'vars' and 'config', and not '{key}'")
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self or key in UNAVAILABLE else default


def check(output: Any, case: dict[str, Any]) -> dict[str, Any]:
    settings = case.pop("assert")
    values = {name: value for name, value in case.items() if name not in settings.get("not_vars", ())}
    context = _Context(vars={**values, **settings.get("vars", {})})
    if "config" in settings:
        context["config"] = settings["config"]
    if settings.get("parse_output"):
        with contextlib.suppress(ValueError):
            output = json.loads(output)
    function = _load(settings.get("code"), settings.get("file"), settings.get("function"))
    try:
        result = function(output, context)
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
        passed, score, reason = _verdict(result, settings.get("threshold"), settings.get("negate", False))
    except (ImportError, OSError):
        # The sandbox lacks a package, a file or the network. Failing both versions alike would hide any regression.
        raise
    except Exception as error:
        return {"pass": False, "score": 0, "reason": f"{type(error).__name__}: {error}"}
    if settings.get("averaged") and not 0 <= score <= 1:
        raise NoVerdict(f"the score {score} is to be averaged, so it must lie between 0 and 1")
    return {"pass": passed, "score": min(max(score, 0), 1), "reason": reason}


@functools.cache
def _load(code: str | None, file: str, name: str) -> Any:
    if code is not None:
        body = textwrap.indent(code if "\n" in code else f"return {code}", "    ")
        scope: dict[str, Any] = {"json": json}
        exec(f"def assertion(output, context):\n{body}", scope)
        return scope["assertion"]
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
    spec: Any = importlib.util.spec_from_file_location(f"assertions_{len(sys.modules)}", file)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return functools.reduce(getattr, name.split("."), module)


def _verdict(result: Any, threshold: float | None, negate: bool) -> tuple[bool, float, str]:
    """Negating swaps pass and fail, and leaves a score that was given as it is."""
    if isinstance(result, str) and (result.startswith("{") or result.lower() in ("true", "false")):
        result = json.loads(result if result.startswith("{") else result.lower())
    if isinstance(result, bool):
        return result != negate, float(result != negate), ""
    if hasattr(result, "__dict__"):
        result = vars(result)
    if isinstance(result, dict):
        passed, score, reason = result.get("pass", result.get("pass_")), result["score"], result["reason"]
        if not isinstance(passed, bool) or isinstance(score, bool) or not isinstance(reason, str):
            raise TypeError("a result needs a boolean 'pass', a number as 'score' and text as 'reason'")
        passed = passed and (threshold is None or score >= threshold)
    else:
        score, reason = float(result), ""
        passed = score > 0 if threshold is None else score >= threshold
    if not math.isfinite(score):
        raise ValueError(f"the score is {score}")
    return passed != negate, score, reason
