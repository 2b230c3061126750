"""Writing a target's active files into a folder, or to its `publish` URL."""

from pathlib import Path

from forge.protocol.canonical import digest
from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import changed_paths
from forge.protocol.pointer import Pointer, exported_pointer
from forge.protocol.records import Record
from forge.store.disk import replace_file
from forge.workspace.restore import follow
from forge.workspace.sources import read_folder, working_files
from forge_evolution import sharing
from forge_evolution.context import Capability, Context
from forge_evolution.ledger import Transaction
from forge_evolution.publishing import announce, configured, in_force, located, pointer_to, record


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
        replace_file(marker, pointer_to(state, files, in_force(context.workspace, state).observations).to_bytes())
    return Export(
        target=target,
        content_hash=state.active.content_hash,
        folder=str(folder),
        files=sorted(files),
        removed=followed.removed,
    )


def publish(context: Context, target: str, *, stop: bool = False) -> Pointer:
    """Publishes to the configured URL, as every later switch will. With `stop`, none will."""
    delivery = configured(context.workspace, target)
    if bool(delivery.publish) == stop:
        message = f"'{target}' {'still has a' if stop else 'has no'} `publish` URL."
        hint = f"{'Remove' if stop else 'Add'} it under [targets.{target}] in .pulsing/forge.toml."
        raise ForgeError(Code.VALIDATION, message, hint=hint)
    place = located(context.workspace, delivery)

    def act(transaction: Transaction) -> Pointer:
        pointer = announce(transaction, target, place)
        transaction.published[target] = pointer.content_hash, place
        record(transaction, target, delivery)
        transaction.commit()
        return pointer

    return sharing.decide(context, context.command(Capability.PUBLISH, None), act)
