"""Starting a workspace, and registering its targets."""

from forge.protocol.events import timestamp
from forge.protocol.files import File, Files
from forge.protocol.records import Record
from forge.store.repository import Store
from forge.workspace.config import Config
from forge.workspace.layout import Workspace
from forge.workspace.restore import follow
from forge.workspace.sources import working_files
from forge_evolution import sharing
from forge_evolution.candidates import read_target
from forge_evolution.context import Capability, Context
from forge_evolution.judge import Judge
from forge_evolution.ledger import Transaction
from forge_evolution.publishing import announce, in_force, is_announced
from forge_evolution.records import Delivery, Release
from forge_evolution.starter import TEMPLATE


class Initialized(Record):
    created: list[str]
    registered: dict[str, str]
    """Each new target's first active version."""
    adopted: int = 0
    """Events taken from the team's ledger."""


def init(context: Context, *, command_id: str | None = None) -> Initialized:
    """Keeps files that exist. Each new target's working files become its first active version."""
    context.require(Capability.REGISTER)
    workspace = context.adopt_folder()
    created = lay_out(workspace, template("forge.toml", ".gitignore", "policies/default.toml"))
    adopted = sharing.refresh(context)
    with context.transaction(context.command(Capability.REGISTER, command_id)) as transaction:
        if earlier := transaction.earlier_result():
            return Initialized.model_validate(earlier)
        config = workspace.config()
        known = transaction.target_names()
        registered = {
            name: register(workspace, config, transaction, name) for name in config.targets if name not in known
        }
        result = Initialized(created=created, registered=registered, adopted=adopted)
        transaction.commit(result.to_json())
        for name in registered:
            # A pointer that is there already may be a teammate's later release.
            if not is_announced(name, delivery := in_force(workspace, transaction.target(name))):
                announce(transaction, name, delivery)
        return result


def template(*names: str) -> dict[str, File]:
    return {f".pulsing/{name}": File((TEMPLATE / name).read_bytes()) for name in names}


def lay_out(workspace: Workspace, files: Files) -> list[str]:
    """Makes the store and those of `files` that do not exist, and names the latter."""
    written = follow(workspace.root, {}, files).written
    Store.create(workspace.store_path)
    return written


def register(workspace: Workspace, config: Config, transaction: Transaction, name: str) -> str:
    source = working_files(workspace)
    judge = Judge(name, config, source)
    files = read_target(workspace, config, judge, source)
    release = Release(
        content_hash=transaction.revisions.put(files),
        judge_ref=transaction.revisions.put(judge.files),
        prompt=judge.released_prompt(files),
        released_at=timestamp(transaction.now),
    )
    delivery = Delivery(publish=judge.target.publish, observations=judge.target.observations)
    transaction.emit("target.registered", name, release=release.to_json(), delivery=delivery.to_json())
    return release.content_hash
