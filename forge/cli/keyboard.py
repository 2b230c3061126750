"""What a person types while Turns run. Each prompt can be cancelled, since another client may answer first."""

import shlex
import sys
import termios
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.completion import ConditionalCompleter, WordCompleter
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import FormattedText
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output

from forge.cli.asking import chosen, show_question, show_request
from forge.cli.screen import Screen
from forge.cli.terminal import styled
from forge.protocol.tools import ApprovalRequest, Decision


class Interrupted(EOFError):
    """Ctrl-C. A KeyboardInterrupt would end the event loop, and a caller that only wants to leave catches both."""


def message_prompt(history: list[str], commands: dict[str, str]) -> PromptSession[str]:
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    is_command = Condition(lambda: get_app().current_buffer.text.startswith("/"))
    return _prompt(
        message=FormattedText([("bold ansicyan", "> ")]),
        placeholder=FormattedText([("ansibrightblack", "Ask something, or /help")]),
        prompt_continuation="  ",
        history=InMemoryHistory(history),
        key_bindings=keys,
        completer=ConditionalCompleter(WordCompleter(list(commands), meta_dict=commands, sentence=True), is_command),
        complete_while_typing=is_command,
        reserve_space_for_menu=len(commands) + 1,
    )


def _prompt(**settings: Any) -> PromptSession[str]:
    output = create_output(sys.stderr)
    if isinstance(output, Vt100_Output):
        # Nothing here needs the cursor's position, and a terminal that does not tell it would cost a wait.
        output.enable_cpr = False
    return PromptSession(output=output, interrupt_exception=Interrupted, **settings)


async def typed(prompt: str, *, is_secret: bool = False) -> str:
    # What was typed before the question appeared is no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    clear_typeahead(create_input())
    asking = _prompt(message=FormattedText([("bold", prompt)]), is_password=is_secret)
    return await asking.prompt_async(handle_sigint=False)


async def choice(question: str, options: dict[str, str]) -> str:
    """One of the keys of `options`, typed whole or as its first letter. There is no default."""
    for word, meaning in options.items():
        Screen().wrapped(styled(f"  {word[0]}  ", "cyan"), styled(meaning, bold=False))
    while True:
        reply = (await typed(f"{question} [{'/'.join(word[0] for word in options)}] ")).strip().lower()
        if found := next((word for word in options if reply in (word, word[0])), None):
            return found


async def decide(request: ApprovalRequest) -> Decision:
    options = {
        "yes": (Decision.APPROVED, "yes, this once"),
        "session": (Decision.FOR_SESSION, "yes, and this same call again in this Session"),
    }
    if request.proposed_prefix:
        meaning = f"yes, and commands that start with `{shlex.join(request.proposed_prefix)}` in this Session"
        options["prefix"] = (Decision.FOR_PREFIX, meaning)
    options |= {"no": (Decision.DENIED, "no"), "abort": (Decision.ABORT, "no, and stop the Turn")}
    show_request(request)
    return options[await choice("Allow it?", {word: meaning for word, (_, meaning) in options.items()})][0]


async def answers_to(request: dict[str, Any]) -> dict[str, str]:
    answers = {}
    for question in request["questions"]:
        show_question(question)
        reply = await typed("Answer: ", is_secret=question["isSecret"])
        answers[question["id"]] = chosen(question, reply)
    return answers
