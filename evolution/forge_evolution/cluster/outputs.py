"""A version's output on its way from a node to the controller, with the files that an agent left."""

import io
import os
import tarfile
from base64 import b64decode, b64encode
from dataclasses import asdict
from pathlib import Path

from forge.cluster.peer import Frame
from forge.protocol.errors import Code, ForgeError
from forge.providers.reply import Call, Reply
from forge_evolution.running.runner import MAX_OUTPUT, Output

MAX_WORKSPACE = 32 * 2**20
MAX_ENTRIES = 50_000


def write_output(output: Output, *, with_files: bool) -> Frame:
    return {
        # One character more than may count, so that the controller fails it as it would its own.
        "text": output.text[: MAX_OUTPUT + 1],
        "error": output.error,
        "seconds": output.seconds,
        "replies": list(map(asdict, output.replies)),
        "route": output.route,
        "files": _pack(output.workspace) if with_files and output.workspace else None,
    }


def read_output(frame: Frame) -> Output:
    return Output(frame["text"], frame["error"], frame["seconds"], [*map(read_reply, frame["replies"])], frame["route"])


def read_reply(frame: Frame) -> Reply:
    return Reply(**{**frame, "calls": tuple(Call(*call) for call in frame["calls"])})


def unpack(files: Frame, folder: Path) -> None:
    """Nothing is written outside `folder`. Its links may still lead anywhere."""
    with tarfile.open(fileobj=io.BytesIO(b64decode(files["archive"])), mode="r:gz") as archive:
        archive.extractall(folder, filter=_with_its_mode)
    for path, target in files["links"].items():
        if (folder / path).parent.resolve().is_relative_to(folder):
            is_inside = Path(target).is_relative_to(files["folder"])
            (folder / path).symlink_to(folder / Path(target).relative_to(files["folder"]) if is_inside else target)


def _with_its_mode(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    """A check may look at permissions, which tar's safe filter changes. A folder stays open, for its links."""
    return tarfile.data_filter(member, folder).replace(mode=member.mode & 0o777 | (0o700 if member.isdir() else 0))


def _pack(folder: Path) -> Frame:
    """Links go apart, since tar's safe filter refuses one such as a virtual environment's, to /usr."""
    packed, links = io.BytesIO(), dict[str, str]()
    size = entries = 0

    def admit(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal size, entries
        size, entries = size + member.size + len(member.linkname), entries + 1
        if size > MAX_WORKSPACE or entries > MAX_ENTRIES:
            limit = f"{MAX_WORKSPACE >> 20} MiB of" if size > MAX_WORKSPACE else f"{MAX_ENTRIES:,}"
            message = f"An agent left over {limit} files, which is more than a node sends back."
            raise ForgeError(Code.VALIDATION, message, hint="Evaluate this suite without --cluster.")
        if member.issym():
            links[member.name] = member.linkname
        elif not os.access(folder / member.name, os.R_OK | os.X_OK * member.isdir()):
            (folder / member.name).chmod(0o700)  # it arrives with the mode that the agent gave it
        return None if member.isdev() or member.issym() else member

    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for entry in sorted(folder.iterdir()):
            archive.add(entry, entry.name, filter=admit)
    return {"archive": b64encode(packed.getvalue()).decode(), "links": links, "folder": str(folder)}
