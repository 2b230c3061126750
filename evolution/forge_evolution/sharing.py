"""Keeping a ledger in step with the team's."""

from collections.abc import Callable
from contextlib import suppress

from pydantic import Field

from forge.protocol.errors import Code, ForgeError
from forge.protocol.records import Record
from forge.store.repository import Store
from forge.workspace import git
from forge.workspace.layout import LEDGER_REF
from forge_evolution import publishing, recovery, switching
from forge_evolution.audit import examine
from forge_evolution.context import Context
from forge_evolution.ledger import Command, Ledger, Transaction
from forge_evolution.rebasing import rebase
from forge_evolution.remote import SHARED_REF, LostRace, Remote, is_shared

ATTEMPTS = 12


class Synchronized(Record):
    remote: str
    branch: str
    head: str
    received: int = 0
    sent: int = 0
    replayed: int = 0
    conflicts: list[str] = Field(default_factory=list)
    """Commands of this clone that the team's history has overtaken."""
    kept_at: str | None = None
    """The store's ref for the ledger that held them."""


def pull(context: Context, remote: str | None = None) -> Synchronized:
    """Verifies what is new on the remote, and replays this clone's unpushed work on top of it."""
    with context.sharing_lock():
        return take_in(context, _remote(context, remote))


def push(context: Context, remote: str | None = None) -> Synchronized:
    with context.sharing_lock():
        return _exchange(context, _remote(context, remote))


def refresh(context: Context) -> int:
    """Pulls if the team has a ledger, and counts the events that came."""
    with store_of(context).lock():
        found = _catch_up(context)
        return found[1].received if found else 0


def store_of(context: Context) -> Store:
    """For a command that pulls first. A new clone has no store yet, though its origin may have a ledger."""
    workspace = context.workspace
    if not workspace.store_path.exists() and git.answer(workspace.root, "remote", "get-url", "origin"):
        Store.create(workspace.store_path)
    return context.store


def _catch_up(context: Context) -> tuple[Remote, Synchronized] | None:
    """CI or a teammate may have shared a ledger that this clone has not met, so `origin` is always asked."""
    if remote := Remote.of(context.workspace, context.store):
        return remote, take_in(context, remote)
    remote = Remote(context.workspace, context.store, "origin")
    if not remote.exists():
        return None
    try:
        taken = take_in(context, remote)
    except ForgeError as error:
        # Offline, someone who works alone may go on. A clone that git knows to have a team may not.
        if error.retryable and not git.answer(context.workspace.root, "branch", "-r", "--list", f"*/{remote.branch}"):
            return None
        raise
    return (remote, taken) if is_shared(context.store) else None


def decide[Result](context: Context, command: Command, act: Callable[[Transaction], Result]) -> Result:
    """Runs a command that must hold for the whole team: on the remote's latest ledger, and again if it loses a race."""
    store = store_of(context)
    with store.lock():
        recovery.recover(store, context.clock())
        if (found := _catch_up(context)) is None:
            return act(Transaction(store, command, context.clock(), context.shelf))
        remote, taken = found
        if taken.conflicts:
            message = f"The team's ledger has overtaken this clone's: {taken.conflicts[0]}"
            hint = f"Yours is kept in the store, at {taken.kept_at}. See `forge status`, then run this again."
            raise ForgeError(Code.CONFLICT, message, hint=hint, details={"conflicts": taken.conflicts})
        for attempt in range(ATTEMPTS):
            if attempt:
                take_in(context, remote)
            transaction = Transaction(store, command, context.clock(), context.shelf)
            transaction.land = remote.push
            try:
                return act(transaction)
            except LostRace:
                continue
            except ForgeError as error:
                # A command that is refused still shares the Candidate, the report or the failure behind it.
                if error.origin != "git":
                    with suppress(ForgeError):
                        _exchange(context, remote)
                raise
            finally:
                _publish_what_overtook(context, remote, transaction)
        raise LostRace(remote.name)


def take_in(context: Context, remote: Remote) -> Synchronized:
    """The caller holds the store's lock."""
    store = remote.store
    known, incoming, local = store.resolve(SHARED_REF), remote.fetch(), store.resolve(LEDGER_REF)
    facts: dict[str, object] = {}
    if incoming != known:
        if incoming is None:
            raise _refusal(remote, "The branch is gone.")
        since = Ledger(store, known) if known else None
        audit = examine(lambda: Ledger(store, incoming), since=since, shelved=False)
        if not audit.ok:
            raise _refusal(remote, audit.problems[0])
        facts["received"] = audit.events - (since.events.head.seq if since else 0)
        remote.remember(incoming)
    if incoming and incoming != local and not (local and store.git.descendant_of(local, incoming)):
        merged = incoming
        if local and not store.git.descendant_of(incoming, local):
            merged, facts["replayed"], conflicts = rebase(
                Ledger(store, local), Ledger(store, incoming), context.clock()
            )
            if conflicts:
                facts |= {"conflicts": conflicts, "kept_at": (kept := f"refs/forge/overtaken/{local}")}
                store.swap(kept, store.resolve(kept), local)
        store.swap(LEDGER_REF, local, merged)
        if local and facts.get("conflicts"):
            _publish_the_teams_versions(context, Ledger(store, local), Ledger(store))
    if switching.intent_path(store).exists():
        switching.resume(recovery.begin(store, context.clock()), pulled=True)
    head = Ledger(store).events.head.hash
    return Synchronized.model_validate({"remote": remote.name, "branch": remote.branch, "head": head, **facts})


def _exchange(context: Context, remote: Remote) -> Synchronized:
    store, taken = remote.store, []
    for _ in range(ATTEMPTS):
        taken.append(take_in(context, remote))
        ledger, shared = Ledger(store), store.resolve(SHARED_REF)
        if ledger.commit_id is None:
            raise ForgeError(Code.VALIDATION, "The ledger is empty.", hint="Add a target first: see `forge status`.")
        with suppress(LostRace):
            if ledger.commit_id != shared:
                remote.push(ledger.commit_id)
            return taken[-1].model_copy(
                update={
                    "sent": ledger.events.head.seq - (Ledger(store, shared).events.head.seq if shared else 0),
                    "received": sum(step.received for step in taken),
                    "conflicts": [conflict for step in taken for conflict in step.conflicts],
                    "kept_at": next((step.kept_at for step in taken if step.kept_at), None),
                }
            )
    raise LostRace(remote.name)


def _publish_what_overtook(context: Context, remote: Remote, transaction: Transaction) -> None:
    """A teammate's later switch may have been published before ours was. Whoever writes last looks again."""
    with suppress(ForgeError):
        for target, (version, delivery) in transaction.published.items():
            for _ in range(ATTEMPTS):
                take_in(context, remote)
                ledger = Ledger(remote.store)
                if ledger.target(target).active.content_hash == version:
                    break
                version = publishing.announce(ledger, target, delivery).content_hash


def _publish_the_teams_versions(context: Context, overtaken: Ledger, team: Ledger) -> None:
    """A switch that lost has been published all the same, and applications must not be left on it."""
    for old in map(overtaken.target, overtaken.target_names()):
        if old.delivery.publish and old.active != team.target(old.name).active:
            try:
                publishing.announce(team, old.name, publishing.in_force(context.workspace, old))
            except ForgeError as error:
                error.retryable, error.hint = (
                    False,
                    f"Applications may be on a version that lost: forge publish {old.name}",
                )
                raise


def _remote(context: Context, name: str | None) -> Remote:
    usual = None if name else Remote.of(context.workspace, context.store)
    return usual or Remote(context.workspace, context.store, name or "origin")


def _refusal(remote: Remote, problem: str) -> ForgeError:
    known = remote.store.resolve(SHARED_REF)
    cure = f"git --git-dir={remote.store.path} push --force URL {known}:refs/heads/{remote.branch}"
    return ForgeError(
        Code.CONFLICT,
        f"{remote.branch} on {remote.name} was rewritten, cut short or damaged, so it is refused. {problem}",
        hint=f"Find out who changed it. {f'To put back what this clone last saw: {cure}' if known else ''}".strip(),
        origin="git",
    )
