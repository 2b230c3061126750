"""Answers `forge serve` on stdin and stdout, a line of JSON for each request and each reply."""

import inspect
import json
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from pydantic import create_model

from forge.protocol.errors import Code, ForgeError, as_error, suggest
from forge.protocol.records import Settings
from forge.workspace.settings import validate
from forge_evolution.context import Context
from forge_evolution.page import cases, decisions, views

type Handler = Callable[..., object]

READS: dict[str, Handler] = {
    "targets": views.targets,
    "candidates": views.candidates,
    "candidate": views.candidate,
    "evidence": views.evidence,
    "first_cases": cases.first,
    "cases": cases.search,
    "log": views.log,
    "verify": views.verify,
    "review": decisions.review,
    "rollback": decisions.rollback_preview,
}
CHANGES: dict[str, Handler] = {
    "approve": decisions.approve,
    "deny": decisions.deny,
    "promote": decisions.promote,
    "rollback": decisions.rollback,
}


def serve_page() -> int:
    # Programs that the controller runs, such as git and ssh-keygen, must not touch either pipe.
    requests, replies, writing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(sys.stderr.fileno(), 1)

    def answer(request: dict[str, Any]) -> None:
        try:
            line = json.dumps({"id": request["id"], "result": _carry_out(request)})
        except Exception as error:
            line = json.dumps({"id": request["id"], "error": as_error(error).to_json()})
        with writing:
            replies.write(line.encode() + b"\n")
            replies.flush()

    with ThreadPoolExecutor(8) as threads:
        for line in requests:
            threads.submit(answer, json.loads(line))
    return 0


def _carry_out(request: dict[str, Any]) -> object:
    name, handlers = request["name"], CHANGES if request["changes"] else READS
    if name not in handlers:
        raise ForgeError(Code.VALIDATION, f"There is no '{name}' for this method.", hint=suggest(name, handlers))
    # A Context of its own, because libgit2's handles are not for two threads.
    return handlers[name](Context(), **dict(validate(_arguments(handlers[name]), request["arguments"], name)))


@cache
def _arguments(handler: Handler) -> type[Settings]:
    _, *named = inspect.signature(handler).parameters.values()
    fields: dict[str, Any] = {
        one.name: (one.annotation, ... if one.default is one.empty else one.default) for one in named
    }
    return create_model("Arguments", __base__=Settings, **fields)
