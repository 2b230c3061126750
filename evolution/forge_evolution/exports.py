"""Writing a target's active files into a folder."""

from pathlib import Path

from forge.protocol.canonical import digest
from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files, changed_paths, listing
from forge.protocol.pointer import Pointer, exported_pointer
from forge.protocol.records import Record
from forge.store.disk import replace_file
from forge.workspace.restore import follow
from forge.workspace.sources import read_folder, working_files
from forge_evolution.context import Context
from forge_evolution.records import TargetState


class Export(Record):
    target: str
    content_hash: str
    folder: str
    files: list[str]
    removed: list[str]


def export(context: Context, target: str, folder: str | Path, *, force: bool = False) -> Export:
    """Also removes what an earlier version put there. Without `force`, refuses to lose bytes that the store lacks."""
    ledger, folder = context.ledger(), Path(folder).resolve()
    state = ledger.target(target)
    files = ledger.revisions.get(state.active.content_hash)
    in_workspace = folder == context.workspace.root
    marker = folder / exported_pointer(target)
    earlier = Pointer.from_bytes(marker.read_bytes(), str(marker)).files if marker.is_file() else {}
    present = dict(read_folder(folder, [path for path in files.keys() | earlier.keys() if (folder / path).is_file()]))
    if in_workspace:
        present |= working_files(context.workspace)(context.workspace.config().target(target).paths)
    for path in changed_paths(present, files):
        file = present.get(path)
        if file and not (
            force or ledger.store.holds(file.data) or digest(file.data) == earlier.get(path, {}).get("blake3")
        ):
            raise ForgeError(
                Code.CONFLICT,
                f"{folder / path} holds something that Forge has no copy of.",
                hint="Move it away, or add --force to lose it.",
            )
    followed = follow(folder, present, files)
    if followed.kept:
        message = f"Could not write {folder / followed.kept[0]}: a link or a folder is in the way."
        raise ForgeError(Code.CONFLICT, message, hint="Remove it, or export to an empty folder.")
    if not in_workspace:
        marker.parent.mkdir(exist_ok=True)
        replace_file(marker, pointer_to(state, files).to_bytes())
    return Export(
        target=target,
        content_hash=state.active.content_hash,
        folder=str(folder),
        files=sorted(files),
        removed=followed.removed,
    )


def pointer_to(state: TargetState, files: Files) -> Pointer:
    active = state.active
    return Pointer(
        target=state.name,
        content_hash=active.content_hash,
        candidate_id=active.candidate_id,
        released_at=active.released_at,
        prompt=active.prompt,
        files=listing(files),
    )
