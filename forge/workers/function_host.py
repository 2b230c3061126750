"""The sandboxed end of a Python tool: describes a user's function, checks arguments against it, and calls it.

Like host.py, this runs under the user's own interpreter. It needs pydantic only to read annotations.
"""

from __future__ import annotations

import functools
import inspect
import json
import os
import sys
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

_host = sys.modules["__main__"]


def serve(file: str, name: str, search: list[str], annotated: bool) -> Callable[[dict[str, Any] | None], Any]:
    """What it returns takes a call's arguments, or None to describe the function."""
    sys.path[:0] = search
    module = _host._import(f"_tool_{os.path.basename(file).partition('.')[0]}", file)
    function = getattr(module, name, None)
    if not callable(function):
        raise NameError(f"{file} defines no function '{name}'")
    adapter = _adapter(function) if annotated else None

    def call(arguments: dict[str, Any] | None) -> Any:
        if arguments is None:
            return {"description": inspect.getdoc(function), "parameters": adapter and adapter.json_schema()}
        try:
            positional, named = adapter.validate_json(json.dumps(arguments)) if adapter else ((), arguments)
        except ValueError as error:
            problem = error.errors()[0]  # type: ignore[attr-defined]
            return {"invalid": f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"}
        try:
            result = function(*positional, **named)
            return _awaited(result) if inspect.isawaitable(result) else _returned(result)
        except BaseException as error:
            return {"raised": _host._describe(error)}

    return call


def _adapter(function: Callable[..., Any]) -> Any:
    try:
        pydantic = import_module("pydantic")
    except ImportError:
        raise ImportError(f"{sys.executable} has no pydantic. Install it, or give the table `parameters`") from None

    # A stand-in, so that a ValidationError from inside the function is not taken for a fault of its arguments.
    @functools.wraps(function)
    def bind(*positional: Any, **named: Any) -> Any:
        return positional, named

    return pydantic.TypeAdapter(bind)


async def _awaited(result: Awaitable[Any]) -> dict[str, Any]:
    try:
        return _returned(await result)
    except BaseException as error:
        return {"raised": _host._describe(error)}


def _returned(value: Any) -> dict[str, Any]:
    convert = getattr(sys.modules.get("pydantic_core"), "to_jsonable_python", None)
    return {"returned": json.loads(json.dumps(value, allow_nan=False, default=convert))}
