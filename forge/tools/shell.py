"""The tools that run commands: `shell_command` to the end, `exec_command` and `write_stdin` for as long as needed."""

import json
import re
import shlex
import threading
import time
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

from pydantic import AliasChoices, Field, model_validator

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import new_id
from forge.protocol.tools import Capability, ToolResult
from forge.tools.command import Command
from forge.tools.executor import Arguments, Need, ToolCallContext, ToolExecutor
from forge.tools.launch import UNSANDBOXED, Launch, launch
from forge.tools.output import BYTES_PER_TOKEN
from forge.tools.script import PATCH_COMMANDS
from forge.tools.texts import Text

MOST_LIVE = 64
_SAFE_FROM_EVICTION = 8
_TIMED_OUT = 124
_DAY_MS = 86_400_000


class ShellArguments(Launch):
    command: Text = Field(validation_alias=AliasChoices("command", "cmd"))
    timeout_ms: int = Field(10_000, ge=1, le=_DAY_MS, validation_alias=AliasChoices("timeout_ms", "timeout"))
    max_output_tokens: int = Field(10_000, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _other_spellings(cls, data: Any) -> Any:
        # Models trained on other hosts' shells send a caption, seconds, or an argv.
        data = {key: value for key, value in data.items() if key != "description"}
        if isinstance(seconds := data.get("timeout_sec"), int | float) and 0 < seconds < _DAY_MS:
            data.setdefault("timeout_ms", max(1, round(data.pop("timeout_sec") * 1000)))
        if isinstance(argv := data.get("command"), list) and all(isinstance(word, str) for word in argv):
            data["command"] = _script_of(argv)
        return data


def _script_of(argv: list[str]) -> str:
    match argv:
        case [name, text] if name in PATCH_COMMANDS:
            end = f"END_{new_id()}"  # which no line of the text can be
            return f"apply_patch <<'{end}'\n{text}\n{end}"
        case [shell, "-c" | "-lc", text] if re.fullmatch(r"((/usr)?/bin/)?(ba|z)?sh", shell):
            return text
        case [text] if "\n" in text:
            return text
    return shlex.join(argv)


class ShellCommand(ToolExecutor[ShellArguments]):
    name = "shell_command"
    description = (
        "Run a bash script in the workspace and return its output. It runs in a sandbox, without input, and everything"
        " that it starts ends with it. Raise timeout_ms for slow work; use exec_command for what must keep running."
    )
    capability = Capability.EXEC
    confinement = "sandbox"
    arguments = ShellArguments
    asks_for_itself = True

    def run(self, arguments: ShellArguments, context: ToolCallContext) -> ToolResult:
        command = launch(arguments.command, arguments, context, _emitter(context, None, tty=False))
        if isinstance(command, ToolResult):
            return command
        command.wait(arguments.timeout_ms / 1000, context.cancellation)
        if timed_out := command.exit_code is None:
            command.kill()
        output, code = command.take(arguments.max_output_tokens)
        code, seconds = _TIMED_OUT if timed_out else code, time.monotonic() - command.started
        lines = [f"Exit code: {code}", f"Wall time: {seconds:.1f} seconds"]
        lines += [f"Timed out after {arguments.timeout_ms} ms"] if timed_out else []
        lines += [f"Total output lines: {output.lines}"] if output.is_cut else []
        facts = {"exit_code": code, "output": output.text, "timed_out": timed_out, "wall_time_seconds": seconds}
        return ToolResult("\n".join([*lines, "Output:", output.text]), code != 0, facts)


class Bash(ShellCommand):
    name = "Bash"
    description = "Another name for shell_command: run a bash script in the sandbox and return its output."


class Live(NamedTuple):
    command: Command
    escalated: bool


class ExecSessions:
    """The commands that outlive their call, least recently used first."""

    def __init__(self) -> None:
        self.ids = count(1)
        self._lock = threading.Lock()
        self._live: dict[int, Live] = {}

    def add(self, number: int, live: Live) -> None:
        with self._lock:
            evicted = None
            if len(self._live) >= MOST_LIVE:
                older = list(self._live)[:-_SAFE_FROM_EVICTION]
                evicted = self._live.pop(min(older, key=lambda one: self._live[one].command.exit_code is None))
            self._live[number] = live
        if evicted:
            evicted.command.kill()

    def use(self, number: int) -> Live:
        with self._lock:
            if number not in self._live:
                hint = "It has ended, or was never started. Start one with exec_command."
                raise ForgeError(Code.VALIDATION, f"There is no exec session {number}.", hint=hint, origin="tool")
            live = self._live[number] = self._live.pop(number)
            return live

    def attend(
        self, number: int, command: Command, seconds: float, tokens: int, context: ToolCallContext
    ) -> ToolResult:
        command.wait(seconds, context.cancellation)
        output, code = command.take(tokens)
        if code is not None:
            with self._lock:
                self._live.pop(number, None)
        facts = {
            "chunk_id": new_id(),
            "wall_time_seconds": round(time.monotonic() - command.started, 3),
            **({"session_id": number} if code is None else {"exit_code": code}),
            "original_token_count": -(-output.size // BYTES_PER_TOKEN),
            "output": output.text,
        }
        return ToolResult(json.dumps(facts, indent=2, ensure_ascii=False), bool(code), facts)

    def stop(self) -> None:
        with self._lock:
            ending, self._live = self._live, {}
        for live in ending.values():
            live.command.kill()


class ExecArguments(Launch):
    cmd: Text = Field(validation_alias=AliasChoices("cmd", "command"))
    tty: bool = False
    """Needed in order to type into it with write_stdin."""
    shell: Text = "bash"
    yield_time_ms: int = 10_000
    max_output_tokens: int = Field(10_000, ge=1)


class ExecCommand(ToolExecutor[ExecArguments]):
    name = "exec_command"
    description = (
        "Start a command in the sandbox and wait up to yield_time_ms. Returns its output, and either its exit_code or"
        " a session_id for write_stdin."
    )
    capability = Capability.EXEC
    confinement = "sandbox"
    arguments = ExecArguments
    asks_for_itself = True

    def __init__(self, sessions: ExecSessions) -> None:
        self._sessions = sessions

    def run(self, arguments: ExecArguments, context: ToolCallContext) -> ToolResult:
        number, tty = next(self._sessions.ids), arguments.tty
        command = launch(arguments.cmd, arguments, context, _emitter(context, number, tty), arguments.shell, tty)
        if isinstance(command, ToolResult):
            return command
        self._sessions.add(number, Live(command, arguments.escalated))
        seconds = _clamped(arguments.yield_time_ms, 250, 30_000)
        return self._sessions.attend(number, command, seconds, arguments.max_output_tokens, context)

    def stop(self) -> None:
        self._sessions.stop()


class StdinArguments(Arguments):
    session_id: int
    chars: str = Field("", max_length=2**20, validation_alias=AliasChoices("chars", "input"))
    """Typed as given, so end a line with a newline. Leave it empty to wait for more output."""
    yield_time_ms: int = 250
    max_output_tokens: int = Field(10_000, ge=1)


class WriteStdin(ToolExecutor[StdinArguments]):
    name = "write_stdin"
    description = "Type into a session of exec_command, and return the output that is new."
    capability = Capability.EXEC
    confinement = "sandbox"
    arguments = StdinArguments

    def __init__(self, sessions: ExecSessions) -> None:
        self._sessions = sessions

    def run(self, arguments: StdinArguments, context: ToolCallContext) -> ToolResult:
        number, data = arguments.session_id, arguments.chars.encode()
        command, escalated = self._sessions.use(number)
        if data and not command.tty:
            hint = "Start it with tty=true."
            raise ForgeError(Code.VALIDATION, f"Exec session {number} has no terminal.", hint=hint, origin="tool")
        need = Need(UNSANDBOXED, "it types into a command outside the sandbox", (f"process:{number}",))
        # Even with nothing to ask, since this is how a host learns that the call is about to act.
        context.approve(need if data and escalated else None)
        command.stream_to(_emitter(context, number, command.tty))
        seconds = _clamped(arguments.yield_time_ms, *((250, 30_000) if data else (5000, 300_000)))
        sent = command.type(data, time.monotonic() + max(seconds, 5), context.cancellation)
        if sent < len(data) and command.exit_code is None and not context.cancellation.reason:
            message = f"The command read only {sent:,} of {len(data):,} bytes."
            raise ForgeError(Code.DEADLINE_EXCEEDED, message, hint="Send the rest later.", origin="tool")
        return self._sessions.attend(number, command, seconds, arguments.max_output_tokens, context)


def _clamped(milliseconds: int, least: int, most: int) -> float:
    return min(max(milliseconds, least), most) / 1000


def _emitter(context: ToolCallContext, number: int | None, tty: bool) -> Callable[[str], None]:
    # One stream carries stdout and stderr, so that their lines keep their order.
    stream, call = "pty" if tty else "stdout", context.caller.call_id
    return lambda text: context.notify("exec_output_delta", call_id=call, session_id=number, stream=stream, chunk=text)
