"""Approvals and questions, put to the person at the terminal."""

import json
import shlex
import sys
from getpass import getpass
from typing import Any

from forge.cli.terminal import say, styled
from forge.protocol.tools import ApprovalRequest, Decision
from forge.tools.session import LocalToolSession


class TerminalToolSession(LocalToolSession):
    name = "terminal"

    def request_approval(self, request: ApprovalRequest) -> Decision:
        show_request(request)
        return Decision.APPROVED if _read("Allow it? [y/N] ").lower() in ("y", "yes") else Decision.DENIED

    def request_user_input(self, arguments: dict[str, Any]) -> dict[str, Any]:
        answers = {}
        for question in arguments["questions"]:
            show_question(question)
            typed = getpass("> ") if question["isSecret"] else _read("> ")
            answers[question["id"]] = {"answers": [chosen(question, typed)]}
        return {"answers": answers}


def show_request(request: ApprovalRequest, *, err: bool = True) -> None:
    """Whole, however long: what is not shown would be approved unseen."""
    say(styled("Approval needed: ", "yellow"), f"{request.tool} ({request.reason})", err=err)
    for key, value in request.arguments.items():
        first, *rest = (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).split("\n")
        say(f"  {key}: ", styled(first), err=err)
        for line in rest:
            # Behind a margin, or a line could pass for another argument.
            say(f"  {'│':>{len(key) + 1}} ", styled(line), err=err)
    if request.proposed_prefix:
        say(f"  (proposed prefix: {shlex.join(request.proposed_prefix)})", err=err)
    say(f"  ({', '.join(request.scope)})", err=err)


def show_question(question: dict[str, Any], *, err: bool = True) -> None:
    say(styled("? ", "yellow"), styled(question["question"]), err=err)
    for number, option in enumerate(question["options"] or (), 1):
        say(f"  {number}. {option['label']}", f": {option['description']}" if option["description"] else "", err=err)


def chosen(question: dict[str, Any], typed: str) -> str:
    """An option may be given by its number, unless that is itself an option."""
    labels = {str(number): str(one["label"]) for number, one in enumerate(question["options"] or (), 1)}
    return typed if typed in labels.values() else labels.get(typed, typed)


def _read(prompt: str) -> str:
    print(prompt, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()
