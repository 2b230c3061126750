"""What an extension answered, as a result that stays within bounds and cannot pass for one of Forge's own."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.protocol.tools import ToolResult
from forge.workers.confinement import blotted

MAX_TEXT = 2**18


def outcome(
    secrets: Mapping[str, str], text: str, value: Any = None, images: Sequence[str] = (), *, is_error: bool = False
) -> ToolResult:
    """`value` goes under a key of its own, where it is never read as an error's code or as an image."""
    # Errors quote the URLs and headers that a key was sent in, and results often quote them inside JSON.
    escaped = {name: as_json(secret)[1:-1] for name, secret in secrets.items()}
    text = blotted(blotted(text, secrets), escaped)
    if len(text) > MAX_TEXT:
        text = f"{text[:MAX_TEXT]}\n[{len(text) - MAX_TEXT:,} more characters were left out]"
    structured: dict[str, Any] = {}
    if value is not None:
        spelled = as_json(value)
        fits = len(spelled) <= MAX_TEXT and blotted(spelled, escaped) == spelled
        structured = {"result": value} if fits else {"result_left_out": True}
    if images:
        structured["content_items"] = [{"type": "input_image", "image_url": url} for url in images]
    return ToolResult(text, is_error, structured or None)


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def timed_out(tool: str, seconds: float) -> ForgeError:
    return ForgeError(Code.DEADLINE_EXCEEDED, f"{tool} gave no answer in {seconds:g} s.", origin="worker")


def lost(what: str, why: str) -> ForgeError:
    hint = "The call may have had an effect. The next one starts it afresh."
    return ForgeError(Code.WORKER_LOST, f"{what} was lost: {why.rstrip('.')}.", hint=hint, origin="worker")
