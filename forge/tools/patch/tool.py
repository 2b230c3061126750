"""`apply_patch` as a tool."""

from typing import Any

from forge.protocol.tools import Capability, ToolResult
from forge.tools.disk import invalid
from forge.tools.executor import Arguments, ToolCallContext, ToolExecutor
from forge.tools.patch.applying import apply
from forge.tools.patch.grammar import is_patch
from forge.tools.script import PATCH_COMMANDS

_DESCRIPTION = """\
Adds, updates, moves and deletes files, all or nothing. The format:

*** Begin Patch
*** Add File: notes.txt
+every line starts with +
*** Update File: app/cart.py
*** Move to: app/basket.py
@@ def total(items):
     n = 0
-    return n
+    return round(n, 2)
*** Delete File: old.txt
*** End Patch

'Move to' is optional. Each chunk opens with '@@', alone or followed by a line of the file that comes before the \
chunk. Its lines start with ' ' (kept), '-' (removed) or '+' (added). Give about three kept lines on each side, no \
line numbers, and chunks in file order. '*** End of File' after a chunk pins it to the end."""


class PatchArguments(Arguments):
    patch: str
    """From '*** Begin Patch' to '*** End Patch'."""


class ApplyPatch(ToolExecutor[PatchArguments]):
    name = "apply_patch"
    description = _DESCRIPTION
    capability = Capability.WRITE
    confinement = "boundary"
    arguments = PatchArguments

    def parse(self, arguments: dict[str, Any]) -> PatchArguments:
        """The schema offers one spelling, but models are trained on three."""
        rest = dict(arguments)
        given = {key: value for key in ("patch", "input", "command") if (value := rest.pop(key, None)) is not None}
        if len(given) > 1:
            raise invalid(f"apply_patch was given {' and '.join(map(repr, given))}.", "Give only 'patch'.")
        for key, value in given.items():
            rest["patch"] = _from_argv(value) if key == "command" else value
        return super().parse(rest)

    def run(self, arguments: PatchArguments, context: ToolCallContext) -> ToolResult:
        return apply(arguments.patch, context.cwd, context.boundary, context.cancellation)


def _from_argv(command: object) -> object:
    hint = 'Pass it as "patch", or use "command": ["apply_patch", PATCH].'
    match command:
        case [name, text] if name in PATCH_COMMANDS:
            return text
        case [str(text)] if is_patch(text):
            raise invalid("The command is a bare patch, which does not call apply_patch.", hint)
    raise invalid("The command does not give apply_patch one patch.", hint)
