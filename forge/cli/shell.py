"""Runs one verb, and turns whatever it raises into a message and an exit status."""

import os
import signal
import sys
from importlib import import_module
from types import FrameType
from typing import Annotated

import typer

from forge.cli.terminal import emit, names_server, retyped, say, styled
from forge.cli.verbs import CONTROLLER_VERBS, OWN_VERBS
from forge.protocol.errors import Code, ForgeError, as_error, suggest


def not_empty(value: str | None) -> str | None:
    """An empty value comes from a variable that is not set, and must not pass for an option left out."""
    if value == "":
        raise typer.BadParameter("it is empty.")
    return value


Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
CommandId = Annotated[
    str | None,
    typer.Option(metavar="ID", callback=not_empty, help="Repeating a command with the same id repeats no effect."),
]

NO = 1
_STATUS = {Code.VALIDATION: 2, Code.CONFLICT: 4, Code.PERMISSION_DENIED: 4}
_UNFINISHED = 3
_RESUMING = ("eval", "evolve", "gate", "release")


def new_app(help: str | None = None) -> typer.Typer:
    settings = {"help_option_names": ["-h", "--help"]}
    return typer.Typer(help=help, add_completion=False, rich_markup_mode=None, context_settings=settings)


def run(package: str, verb: str, arguments: list[str]) -> int:
    signal.signal(signal.SIGTERM, _interrupt)
    names_server.set(any(argument.partition("=")[0] == "--server" for argument in arguments))
    try:
        command = typer.main.get_command(_app(package, verb))
        with command.make_context(f"forge {verb}", list(arguments)) as context:
            status = command.invoke(context)
        sys.stdout.flush()
        return status or 0
    except typer.Exit as done:
        return done.exit_code
    except BrokenPipeError:
        # The reader has seen enough, as with `| head`. The verdict is unknown to it, so this is no success.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (Exception, KeyboardInterrupt) as raised:
        if os.environ.get("FORGE_DEBUG"):
            sys.excepthook(type(raised), raised, raised.__traceback__)
        error = _as_error(raised, verb)
    error.hint = error.hint and retyped(error.hint)
    if "--json" in arguments:
        emit({"error": error.to_json()})
    say(styled("Error: ", "red"), error.message, err=True)
    if error.hint:
        say(error.hint, err=True)
    return exit_status(error.code)


def exit_status(code: Code) -> int:
    return _STATUS.get(code, _UNFINISHED)


def _app(package: str, verb: str) -> typer.Typer:
    if verb not in CONTROLLER_VERBS | OWN_VERBS:
        raise ForgeError(
            Code.VALIDATION, f"There is no verb '{verb}'.", hint=suggest(verb, CONTROLLER_VERBS | OWN_VERBS)
        )
    if verb in CONTROLLER_VERBS and package == __package__:
        raise no_controller()
    app: typer.Typer = import_module(f"{__package__ if verb in OWN_VERBS else package}.{verb}").app
    return app


def no_controller() -> ForgeError:
    if named := os.environ.get("FORGE_CONTROLLER"):
        return ForgeError(
            Code.WORKER_LOST, f"FORGE_CONTROLLER names {named}, which is not a program.", hint="Correct it."
        )
    return ForgeError(
        Code.WORKER_LOST,
        "This needs Forge's controller, pulsing-forge-evolution, which is not installed.",
        hint="In a clone of Forge: pip install . ./evolution   If it is elsewhere, name it in FORGE_CONTROLLER.",
    )


def _as_error(raised: BaseException, verb: str) -> ForgeError:
    match raised:
        case KeyboardInterrupt() | typer.Abort():
            hint = "Run it again to go on. Replies so far are saved." if verb in _RESUMING else None
            return ForgeError(Code.CANCELLED, "Interrupted.", hint=hint)
        case typer.TyperException():
            message = raised.format_message()
            cure = "Put text that has spaces in quotes. " * ("unexpected extra argument" in message)
            return ForgeError(Code.VALIDATION, message, hint=f"{cure}See `forge {verb} --help`.")
    # Never left to Python, whose exit status of 1 would read as a verdict.
    return as_error(raised, "This is a fault in Forge. FORGE_DEBUG=1 shows where.")


def _interrupt(number: int, frame: FrameType | None) -> None:
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(number, frame)
