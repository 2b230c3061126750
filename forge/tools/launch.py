"""From a model's request to a running command: its folder, the policy, approvals, and patches in disguise."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Literal

from pydantic import AliasChoices, Field

from forge.protocol.errors import Code, ForgeError
from forge.protocol.tools import Capability, ToolResult
from forge.sandbox.profile import Access
from forge.sandbox.unconfined import Unconfined
from forge.tools import policy, script
from forge.tools.boundary import Boundary
from forge.tools.command import Command
from forge.tools.executor import Arguments, Need, ToolCallContext
from forge.tools.texts import Text
lazy from forge.tools import patch

UNSANDBOXED = "exec.unsandboxed"
MOST_SCRIPT = 16 * 2**20


class FileSystem(Arguments):
    read: tuple[Text, ...] = ()
    write: tuple[Text, ...] = ()


class Network(Arguments):
    enabled: bool = False


class Permissions(Arguments):
    file_system: FileSystem | None = None
    network: Network | None = None


class Launch(Arguments):
    workdir: Text = Field(".", validation_alias=AliasChoices("workdir", "cwd"))
    login: bool = False
    sandbox_permissions: Literal["use_default", "with_additional_permissions", "require_escalated"] = "use_default"
    """The last two ask the user: for additional_permissions, or to run outside the sandbox."""
    additional_permissions: Permissions | None = None
    justification: Text | None = None
    """Why the user should agree."""
    prefix_rule: tuple[Text, ...] | None = None
    """First words that the user could approve for later commands too."""

    @property
    def escalated(self) -> bool:
        return self.sandbox_permissions == "require_escalated"


def launch(
    text: str,
    how: Launch,
    context: ToolCallContext,
    emit: Callable[[str], None],
    shell: str = "bash",
    tty: bool = False,
) -> Command | ToolResult:
    """A result, if the script was a patch."""
    cwd = _folder(how.workdir, context.boundary)
    if not text.strip() or len(text) > MOST_SCRIPT:
        raise ForgeError(Code.VALIDATION, "The command is empty or over 16 MiB.", origin="tool")
    if text.lstrip().startswith(("*** Begin Patch", "<<")) and patch.is_patch(text):
        raise ForgeError(Code.VALIDATION, "This is a patch, not a command.", hint="Call apply_patch.", origin="tool")
    parsed = script.parse(text)
    boundary, extras = _widened(how, cwd, context.boundary)
    context.approve(_need(parsed, how, (f"cwd:{cwd}", *extras), context.boundary))
    if parsed.patch:
        base = _folder(os.path.join(cwd, parsed.patch[0]), boundary)
        return patch.apply(parsed.patch[1], base, boundary, context.cancellation)
    # Only now, so that nothing is learnt of a path before a person has agreed.
    for path in sorted(set(boundary.readable) - set(context.boundary.readable)):
        if not os.path.exists(path):
            message = f"{path} does not exist, and a sandbox can grant only what does."
            raise ForgeError(Code.VALIDATION, message, hint="Ask for the folder that will hold it.", origin="tool")
    sandbox = Unconfined() if how.escalated else context.sandbox()
    if sandbox.name == "off":
        boundary = replace(boundary, at_home=True)
    context.cancellation.check()
    # No sandbox shows a login shell's files, and under some the shell complains of that.
    flags = "-lc" if how.login and boundary.at_home else "-c"
    return Command(sandbox, [_shell(shell), flags, text], boundary, cwd, tty, emit)


def _need(parsed: script.Script, how: Launch, scope: tuple[str, ...], boundary: Boundary) -> Need | None:
    always = boundary.settings.approvals == "always"
    judgement = policy.judge(parsed, boundary.settings.rules, ask_by_default=always)
    if judgement.decision == "forbidden":
        raise ForgeError(Code.PERMISSION_DENIED, f"The command is forbidden by {judgement.reason()}.", origin="tool")
    ruled = [judgement.reason()] if judgement.decision == "prompt" else []
    if how.escalated:
        return Need(UNSANDBOXED, "; ".join(["it asks to run outside the sandbox", *ruled]), scope, how.justification)
    if extras := scope[1:]:
        return Need("exec.extended", "; ".join([f"it asks for {', '.join(extras)}", *ruled]), scope, how.justification)
    if ruled or (always and judgement.decision != "allow"):
        reason = ruled[0] if ruled else "every change is asked about"
        prefix = policy.lasting_prefix(judgement, how.prefix_rule)
        return Need(Capability.EXEC, reason, scope, how.justification, judgement.asked, prefix)
    return None


def _widened(how: Launch, cwd: str, boundary: Boundary) -> tuple[Boundary, list[str]]:
    """What the command would get if it were approved, and that in words."""
    if (wanted := how.additional_permissions) is None:
        return boundary, []
    files, network = wanted.file_system or FileSystem(), bool(wanted.network and wanted.network.enabled)
    read, write = (
        [os.path.realpath(os.path.join(cwd, os.path.expanduser(path))) for path in paths]
        for paths in (files.read, files.write)
    )
    wider = boundary.widened(read, write, network)
    for path in (*read, *write):
        wider.check(path, path, write=path in write)
    # Only what a person is asked about is added: a path inside the workspace could become a link to anywhere.
    read = [path for path in read if boundary.access(path) is Access.HIDDEN]
    write = [path for path in write if boundary.access(path) is not Access.WRITE]
    extras = [*(f"read:{path}" for path in read), *(f"write:{path}" for path in write)]
    return boundary.widened(read, write, network), extras + (["network"] if network and not boundary.network else [])


def _folder(path: str, boundary: Boundary) -> str:
    if not os.path.isdir(real := boundary.resolve(path)):
        raise ForgeError(Code.VALIDATION, f"The working folder {path} does not exist.", origin="tool")
    return real


@cache
def _shell(name: str) -> str:
    """Only the system's own, because the policy has read the script as a shell would."""
    name = os.path.basename(name)
    if name in script.SHELLS and (found := shutil.which(name, path="/bin:/usr/bin:/run/current-system/sw/bin")):
        return found
    raise ForgeError(Code.VALIDATION, f"There is no shell '{name}' here.", hint="Use bash or sh.", origin="tool")
