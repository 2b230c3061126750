"""A restore from its first event to its last. The first holds all that another process needs to finish it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.workspace.revisions.apply import Application
from forge.workspace.revisions.comparison import uncovered
from forge.workspace.revisions.ignore import Rules
from forge.workspace.revisions.journal import FAILED, RESTORED, STARTED, Journal, root_of
from forge.workspace.revisions.objects import Objects
from forge.workspace.revisions.recorder import Recorder
from forge.workspace.revisions.results import Degraded, Progress, Restored, short
from forge.workspace.revisions.selection import require_paths
from forge.workspace.revisions.site import Site


@dataclass(frozen=True)
class Restorer:
    site: Site
    objects: Objects
    journal: Journal
    recorder: Recorder
    progress: Progress

    def restore(
        self, previous: Event, target: Event, paths: Sequence[str], session_id: str | None, undone_to: int | None = None
    ) -> Restored:
        """`previous` is the present, just saved."""
        ids = {"revision": target.payload["created"], "previous": previous.payload["created"]}
        sides = f"revision {short(ids['revision'])} nor the present"
        require_paths(self.objects, paths, (root_of(target), root_of(previous)), sides)
        # A restore of some paths does not mend what a failed one left elsewhere.
        earlier = self.journal.degraded if paths else None
        started = self.journal.record(
            STARTED,
            session_id,
            **ids,
            paths=list(paths),
            undone_to=undone_to,
            degraded=Degraded(**ids, reason="It was interrupted.").to_json(),
            degraded_before=earlier and earlier.to_json(),
        )
        return self._carry_out(started, resumed=False)

    def finish_interrupted(self) -> Restored | None:
        """A failure is recorded, and does not stop the command that found it."""
        if last := self.journal.interrupted():
            self.progress(f"Finishing the interrupted restore of {short(last.payload['revision'])}", 0)
            with suppress(ForgeError):
                return self._carry_out(last, resumed=True)
        return None

    def _carry_out(self, started: Event, *, resumed: bool) -> Restored:
        journal, said, session_id = self.journal, started.payload, started.session_id
        ids = {"revision": said["revision"], "previous": said["previous"]}
        target, report = journal.creation(said["revision"]), Restored(**ids)
        before = root_of(journal.creation(said["previous"]))
        spared = set(journal.uncovered()) - set(said["paths"])
        application = Application(self.objects, report, started.event_id, said["paths"], self.progress, spared)
        try:
            application.run(self.site.root, before, root_of(target))
            # Reading back what was touched also saves whatever turned out not to be as the scan had said.
            result, _ = self.recorder.save(
                self.objects,
                journal,
                f"After restoring {short(report.revision)}",
                session_id,
                only=None if resumed else application.touched,
                like=target,
                after_restore=True,
            )
            spared = {path for path in spared if os.path.lexists(self.site.root / path)}
            if result.payload["manifest"] != target.payload["manifest"]:
                spared.update(map(os.fsdecode, uncovered(self.objects, before, root_of(result), Rules())))
        except (ForgeError, OSError) as error:
            degraded = Degraded(**ids, reason=str(error))
            with suppress(ForgeError, OSError):
                journal.record(FAILED, session_id, **ids, degraded=degraded.to_json())
            raise ForgeError(
                Code.STORAGE_ERROR,
                f"{degraded.reason} The restore is unfinished, and nothing is lost.",
                hint=f"Remove the cause. {degraded.cure}",
                details={"degraded": degraded.to_json()},
            ) from None
        journal.record(
            RESTORED,
            session_id,
            **ids,
            paths=said["paths"],
            undone_to=said["undone_to"],
            current=result.payload["created"],
            degraded=said["degraded_before"],
            written=len(report.written),
            removed=len(report.removed),
            complete=report.complete,
            uncovered=sorted(spared),
        )
        return report
