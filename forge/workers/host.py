"""The sandboxed end: loads one function and calls it for as long as it is asked to.

This file runs as a script under the user's own interpreter, so it needs only the standard library.
Each frame is a line of JSON:

    worker: {"protocol": "forge.worker", "version": {...}, "capabilities": [...]}
    caller: {"file": ..., "function": ..., "setup": null or [arguments]}      worker: one reply
    caller: [[arguments], ...]                                                worker: one reply for each

A reply is {"value": ...} or {"error": text, "invalid": whether Forge's own code found the input at fault}.
With `setup`, the function is called once and what it returns is served.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Awaitable, Callable
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

GREETING = {"protocol": "forge.worker", "version": {"major": 1, "minor": 0}, "capabilities": ["call"]}


def main() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")

    def answer(function: Callable[..., Any], *arguments: Any) -> None:
        try:
            frame = json.dumps({"value": function(*arguments)}, allow_nan=False)
        except BaseException as error:
            own = type(error).__module__ == "forge.protocol.errors"
            message = f"{error} {getattr(error, 'hint', None) or ''}".strip() if own else _describe(error)
            frame = json.dumps({"error": message, "invalid": own and getattr(error, "code", None) == "validation"})
        print(frame, file=replies, flush=True)

    print(json.dumps(GREETING), file=replies, flush=True)
    # What the function prints or reads must not mix with the frames.
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)

    served = _Served()
    answer(served.load, json.loads(requests.readline()))
    for line in requests:
        for arguments in json.loads(line):
            answer(served.call, *arguments)


class _Served:
    def __init__(self) -> None:
        self._loop: Any = None

    def load(self, order: dict[str, Any]) -> None:
        file = os.path.abspath(order["file"])
        package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        if file.startswith(package + os.sep):
            # Only the package is readable here, not the folder that an import would search for it.
            if sys.version_info >= (3, 15):  # function_host.py does without it, and serves older interpreters too
                _import("forge", os.path.join(package, "__init__.py"))
        else:
            sys.path[:0] = [os.path.dirname(file), os.getcwd()]
        module = _import(f"_served_{os.path.basename(file).partition('.')[0]}", file)
        if not hasattr(module, order["function"]):
            raise NameError(f"{order['file']} defines no '{order['function']}'")
        function = getattr(module, order["function"])
        self._function = function if order["setup"] is None else function(*order["setup"])

    def call(self, *arguments: Any) -> Any:
        result = self._function(*arguments)
        if not isinstance(result, Awaitable):
            return result
        import asyncio

        # One loop for every call, because clients made at import time bind to the first loop that they meet.
        self._loop = self._loop or asyncio.new_event_loop()
        return self._loop.run_until_complete(result)


def _import(name: str, file: str) -> ModuleType:
    spec = spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python file")
    sys.modules[name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _describe(error: BaseException) -> str:
    import traceback

    here = os.getcwd() + os.sep
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(here)]
    place = f"{own[-1].filename[len(here) :]}, line {own[-1].lineno}: " if own else ""
    return f"{place}{type(error).__name__}: {error}"[:2000]


if __name__ == "__main__":
    main()
