"""A Turn's events as a person reads them. A kind that is not known here is skipped."""

import json
import re
from collections import deque
from typing import Any

from forge.cli.screen import Screen
from forge.cli.terminal import Styled, faint, styled
from forge.protocol.events import Event
from forge.protocol.session_state import Usage
from forge.protocol.text import clipped, counted

FIRST_LINES, LAST_LINES = 12, 8
"""Of a command's output, on a terminal. Those between pass by on one row."""

_MARGIN = faint("  │ ")
_NONE = styled("")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")
_SHOWN_BY_THEIR_EVENTS = ("update_plan", "request_user_input", "new_context")
_STEP_MARKS = {"completed": ("✓", "green"), "in_progress": ("▸", "cyan")}


class Transcript:
    def __init__(self, screen: Screen, *, with_input: bool = False) -> None:
        self.usage = Usage()
        self.output = ""
        """All that the latest command has printed."""
        self._screen, self._with_input = screen, with_input
        self._doing = "Working"
        self._unfinished = ""
        """The reply's last row, on a terminal."""
        self._held: list[str] = []
        """The whole reply, off a terminal, because the last reply belongs on stdout instead."""
        self._is_replying = self._is_code = False
        self._call: _Output | None = None

    def show(self, event: Event) -> None:
        facts, screen = event.payload, self._screen
        match event.kind:
            case "turn.started" if self._with_input:
                for line in clipped(facts["input"], 2000).splitlines():
                    screen.wrapped(styled("> ", "cyan"), styled(line))
                screen.gap()
            case "model.requested":
                self._doing = "Thinking"
            case "turn.output_delta":
                self._reply(facts["text"])
            case "model.retried":
                self._note(f"Asking again: {facts['reason']}", "yellow")
            case "model.completed" if screen.is_live:
                self._end_reply()
            case "model.failed":
                self._end_reply()
            case "model.usage_recorded":
                self.usage = self.usage.plus(Usage.model_validate(facts))
            case "tool.requested":
                self._end_reply()
                self._doing, self._call = "Running", _Output(screen)
                if facts["tool"] not in _SHOWN_BY_THEIR_EVENTS:
                    screen.wrapped(styled("• ", "cyan"), styled(_headline(facts["tool"], facts["arguments"])))
            case "tool.output_delta" if self._call:
                self._call.add(facts["text"])
                self.output = self._call.text
            case "tool.completed" | "tool.failed" | "tool.cancelled":
                self._end_call(facts)
            case "tool.approval_resolved":
                approval = facts["approval"]
                self._note(f"{approval['decision'].replace('_', ' ').capitalize()}: {approval['source']}")
            case "turn.input_provided":
                answers = "; ".join(", ".join(given) for given in facts["answers"].values())
                self._note(f"{'Nobody answered, so' if facts.get('timed_out') else 'Answered'}: {answers}")
            case "turn.plan_updated":
                screen.wrapped(styled("• ", "cyan"), styled(f"Plan: {facts.get('explanation') or ''}".rstrip(": ")))
                for mark, step in map(plan_step, facts["plan"]):
                    screen.wrapped(mark, step)
            case "turn.new_context_requested":
                self._note("The model has begun a fresh context.")
            case "workspace.revision_created" if facts["by_agent"] and facts["changed"]:
                self._note(f"Changed {some_paths(facts)}", "green")
            case "turn.cancel_requested":
                self._doing = "Stopping"
                if reason := facts.get("reason"):
                    self._note(reason, "yellow")
            case "turn.cancellation_pending":
                self._note("Something that the Turn started has not stopped yet.", "yellow")
            case "turn.completed" if facts["truncated"]:
                self._note("The reply was cut short at the model's length limit.", "yellow")

    def hover(self, seconds: float) -> None:
        """Draws the row that is still growing, or else what the Turn is doing."""
        if self._unfinished:
            self._screen.hover(self._prose(self._unfinished))
        elif self._call and (latest := self._call.latest()):
            self._screen.hover(faint(_MARGIN.text + latest))
        else:
            self._screen.hover(faint(f"{self._doing}… {seconds:.0f}s · Ctrl-C to leave"))

    def _reply(self, text: str) -> None:
        screen = self._screen
        if not self._is_replying:
            if not (text := text.lstrip("\r\n")):
                return
            screen.gap()
            self._is_replying = True
        if not screen.is_live:
            self._held.append(text)
            return
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in lines:
            self._reply_line(line)
        if not (self._is_code or self._unfinished.endswith("\r")):
            *rows, self._unfinished = screen.rows(self._unfinished)
            for row in rows:
                screen.line(row)

    def _reply_line(self, line: str) -> None:
        line = line.removesuffix("\r")
        if line.lstrip().startswith("```"):
            self._is_code = not self._is_code
            self._screen.line(faint(line))
        elif self._is_code:
            # Left for the terminal to wrap, so that it can be copied.
            self._screen.line(self._prose(line))
        else:
            self._screen.wrapped(_NONE, self._prose(line))

    def _end_reply(self) -> None:
        if self._is_replying:
            rest = "".join([*self._held, self._unfinished]).rstrip()
            for line in rest.split("\n") if rest else ():
                self._reply_line(line)
            self._screen.gap()
        self._unfinished, self._held, self._is_replying, self._is_code = "", [], False, False

    def _prose(self, text: str) -> Styled:
        return styled(text, "cyan" if self._is_code else None, bold=False)

    def _end_call(self, facts: dict[str, Any]) -> None:
        if self._call:
            self._call.close()
        self._doing, self._call = "Working", None
        found = facts.get("structured") or {}
        if artifact := facts.get("artifacts", {}).get("output"):
            self._note(f"It printed more, which the artifact {artifact['hash'][:12]} holds.")
        if found.get("timed_out"):
            self._note("Timed out.", "red")
        elif code := found.get("exit_code"):
            self._note(f"Exit code {code}", "red")
        elif facts["is_error"]:
            self._note(clipped(" ".join(facts["content"].split()), 300), "red")

    def _note(self, text: str, colour: str | None = None) -> None:
        self._screen.wrapped(styled("  "), styled(text, colour, bold=False) if colour else faint(text))


class _Output:
    """A call's live output, behind a margin so that it cannot pass for Forge's own words."""

    def __init__(self, screen: Screen) -> None:
        self.text = ""
        self._screen, self._taken, self._count = screen, 0, 0
        self._held = deque[str](maxlen=LAST_LINES)

    def add(self, text: str) -> None:
        self.text += text
        # A last carriage return may be half of a line break.
        end = max(self.text.rfind("\n", self._taken), self.text.rfind("\r", self._taken, -1)) + 1
        if end > self._taken:
            self._take(end)

    def latest(self) -> str:
        return "".join(output_lines(self.text[self._taken :][-500:])) or (self._held[-1] if self._held else "")

    def close(self) -> None:
        self._take(len(self.text))
        if self._held and (hidden := self._count - FIRST_LINES - len(self._held)):
            self._screen.line(faint(f"  ┊ {counted(hidden, 'more line')}"))
        for line in self._held:
            self._show(line)

    def _take(self, end: int) -> None:
        for line in output_lines(self.text[self._taken : end]):
            self._count += 1
            if self._screen.is_live and self._count > FIRST_LINES:
                self._held.append(line)
            else:
                self._show(line)
        self._taken = end

    def _show(self, line: str) -> None:
        self._screen.wrapped(_MARGIN, faint(clipped(line, 400) if self._screen.is_live else line), _MARGIN)


def output_lines(text: str) -> list[str]:
    """Without colours. A carriage return begins a new line, so that it hides nothing."""
    *lines, last = re.split(r"\r*\n|\r", _COLOUR_CODE.sub("", text))
    return [*lines, last] if last else lines


def plan_step(step: dict[str, str]) -> tuple[Styled, Styled]:
    mark, colour = _STEP_MARKS.get(step["status"], ("○", None))
    text = faint(step["step"]) if step["status"] == "completed" else styled(step["step"], bold=False)
    return styled(f"  {mark} ", colour, bold=False), text


def some_paths(facts: dict[str, Any]) -> str:
    named = facts["paths"][:5]
    return ", ".join(named) + (f" and {more:,} more" if (more := facts["changed"] - len(named)) else "")


def spent(usage: Usage) -> str:
    cost = "cost unknown" if usage.cost is None else f"${usage.cost:.4f}"
    return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {cost}"


def _headline(tool: str, arguments: str) -> str:
    try:
        given = dict(json.loads(arguments))
    except ValueError, TypeError, RecursionError:
        return tool
    if isinstance(command := given.get("command", given.get("cmd")), str):
        return clipped(f"{'$' if tool in ('shell_command', 'Bash', 'exec_command') else tool} {command}", 400)
    named = [value for key in ("pattern", "file_path", "path") if isinstance(value := given.get(key), str)]
    return clipped(" ".join([tool, *(named or [arguments])]) if given and tool != "apply_patch" else tool, 200)
