"""Replays the events that only this clone has on top of the team's ledger."""

from datetime import datetime
from itertools import groupby

from pygit2 import Oid

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.store.events import parse_line
from forge_evolution.decisions import Referee
from forge_evolution.ledger import Command, Ledger, Transaction
from forge_evolution.projections import TARGETS
from forge_evolution.records import short


def rebase(ours: Ledger, theirs: Ledger, now: datetime) -> tuple[Oid, int, list[str]]:
    """The new commit, how many events were replayed, and each command that no longer applies."""
    transaction = Transaction(ours.store, Command("forge", "ledger.share", ""), now, base=theirs.commit_id)
    for mine, merged in ((ours.revisions, transaction.revisions), (ours.artifacts, transaction.artifacts)):
        for key in set(mine.keys()) - set(merged.keys()):
            merged.adopt(mine, key)
    their_lines, our_lines = set(theirs.events.lines()), list(ours.events.lines())
    known = {parse_line(line).event_id for line in their_lines.difference(our_lines)}
    events = (parse_line(line) for line in our_lines if line not in their_lines)
    referee = Referee(transaction, shelved=False)
    replayed, conflicts = 0, []
    for _, group in groupby((event for event in events if event.event_id not in known), lambda e: e.command_id):
        command = [event for event in group if not _is_registered_already(transaction, event)]
        try:
            with transaction.all_or_nothing():
                for event in command:
                    referee.check(transaction.snapshots, event)
                    transaction.append(_unchained(event))
            replayed += len(command)
        except (ForgeError, ValueError) as error:
            if isinstance(error, ForgeError) and error.code is not Code.CONFLICT:
                raise
            subject = f"Candidate {short(event.candidate_id)}" if event.candidate_id else f"'{event.payload['target']}'"
            conflicts.append(f"{event.kind} of {subject} no longer applies: {error}")
    return transaction.write(), replayed, conflicts


def _is_registered_already(transaction: Transaction, event: Event) -> bool:
    """Two clones that each ran `forge init` have each registered the target. The team's registration stands."""
    return event.kind == "target.registered" and transaction.snapshots.get(TARGETS, event.payload["target"]) is not None


def _unchained(event: Event) -> Event:
    return Event.model_validate(event.model_dump(exclude={"hash", "prev_hash"}))
