"""Approvals and questions, put to the person at the terminal."""

import json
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


def show_request(request: ApprovalRequest) -> None:
    """Whole, however long: what is not shown would be approved unseen."""
    say(styled("Approval needed: ", "yellow"), f"{request.tool} ({request.reason})", err=True)
    for key, value in request.arguments.items():
        say(f"  {key}: ", styled(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)), err=True)
    say(f"  ({', '.join(request.scope)})", err=True)


def show_question(question: dict[str, Any]) -> None:
    say(styled("? ", "yellow"), styled(question["question"]), err=True)
    for number, option in enumerate(question["options"] or (), 1):
        say(f"  {number}. {option['label']}", f": {option['description']}" if option["description"] else "", err=True)


def chosen(question: dict[str, Any], typed: str) -> str:
    """An option may be given by its number."""
    return {str(number): str(one["label"]) for number, one in enumerate(question["options"] or (), 1)}.get(typed, typed)


def _read(prompt: str) -> str:
    print(prompt, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()
