"""What the page shows of targets, Candidates and the log."""

from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from forge.protocol.errors import ForgeError
from forge.protocol.events import Event, timestamp
from forge.store.repository import Store
from forge.workspace.layout import Workspace
from forge_evolution import audit, guards, live
from forge_evolution.context import Context
from forge_evolution.ledger import Ledger
from forge_evolution.lifecycle import PROMOTABLE, Stage
from forge_evolution.page.changes import changes
from forge_evolution.records import CandidateState
from forge_evolution.remote import is_shared
from forge_evolution.report import Report, read_report
from forge_evolution.status import next_step, status
from forge_evolution.views import html, wording

PAGE = 100
PageNumber = Annotated[int, Field(ge=0, le=2**32)]
_MOST_SWITCHES = 50
_SWITCHES = ("target.registered", "candidate.promoted", "candidate.rolled_back")

type View = dict[str, Any]


def targets(context: Context) -> View:
    if not _has_ledger(context):
        return {"targets": {}, "unregistered": [], "next": "forge init"}
    ledger, found = context.ledger(), status(context).to_json()
    switches = _switches(ledger.store.path, str(ledger.commit_id))
    for name, target in found["targets"].items():
        state, settings = ledger.target(name), context.workspace.config().targets.get(name)
        active = ledger.candidate(state.active.candidate_id) if state.active.candidate_id else None
        target |= {
            "kind": settings and settings.kind,
            "goal": active and active.candidate.declared_goal,
            "window": active and _window(active),
            "earlier": [release.content_hash for release in state.releases[-2::-1]],
            "switches": switches.get(name, []),
        }
    return found | {"is_shared": is_shared(ledger.store)}


def candidates(context: Context, page: PageNumber = 0) -> View:
    states = context.ledger().candidates() if _has_ledger(context) else iter(())
    found = [state.summary() for state in islice(states, page * PAGE, (page + 1) * PAGE + 1)]
    return {"candidates": found[:PAGE], "more": len(found) > PAGE}


def candidate(context: Context, id: str) -> View:
    """Light, because the page asks again and again."""
    ledger = context.ledger()
    state = ledger.candidate(id)
    active = ledger.target(state.candidate.target_ref).active
    is_current = active.content_hash == state.candidate.baseline_ref
    sofar = live.read(ledger.store, state.id) if state.stage is Stage.EVALUATING else None
    if sofar:
        rows = sofar.pop("rows")
        sofar["cases"] = html.cases(rows, sofar["metric"]) if rows else None
    return state.summary() | {
        "is_active": active.candidate_id == state.id,
        "is_current": is_current,
        "is_decidable": state.stage in PROMOTABLE,
        "next": next_step(state) if is_current else None,
        "window": _window(state),
        "live": sofar,
    }


def evidence(context: Context, id: str) -> View:
    ledger = context.ledger()
    frozen = (state := ledger.candidate(id)).candidate
    diff = changes(ledger.revisions.get(frozen.baseline_ref), ledger.revisions.get(frozen.content_hash))
    found: View = {"diff": diff, "report": None}
    if state.report:
        report = read_report(ledger, state)
        found["report"] = {
            "verdict": report.verdict,
            "reason": report.reason,
            "remarks": wording.remarks(report),
            "figures": html.figures(report, f"#/candidates/{state.id}"),
            "checks": [check.to_json() for check in report.checks],
            "cost": report.usage["cost"],
            **report.model_dump(mode="json", include={"method", "suite", "policy", "started_at", "model_calls"}),
        }
    return found


def log(context: Context, page: PageNumber = 0) -> View:
    if not _has_ledger(context):
        return {"events": [], "more": False}
    events = (ledger := context.ledger()).events.newest_first(b"")
    found = [event.to_json() for event in islice(events, page * PAGE, (page + 1) * PAGE + 1)]
    described = [event | {"detail": wording.event_detail(event["payload"])} for event in found[:PAGE]]
    return {"events": described, "more": len(found) > PAGE, "head": str(ledger.commit_id)}


def verify(context: Context) -> View:
    return audit.verify(context).to_json()


def _has_ledger(context: Context) -> bool:
    workspace = Workspace.find(context.folder)
    return bool(workspace and workspace.store_path.exists() and context.ledger().commit_id)


def _window(state: CandidateState) -> View | None:
    if (window := state.window) is None:
        return None
    readings = [reading.to_json() | {"words": reading.describe()} for reading in guards.readings(window)]
    return {"ends_at": timestamp(guards.ends_at(window)), "results": window.results, "guards": readings}


@lru_cache(1)
def _switches(store: Path, commit: str) -> dict[str, list[View]]:
    """Each target's changes of version, oldest first, with the score of the version that each made active."""
    ledger = Ledger(opened := Store(store), opened.git[commit].id)
    events: dict[str, list[Event]] = {}
    for kind in _SWITCHES:
        for event in ledger.events.newest_first(b'"kind":"%s"' % kind.encode()):
            events.setdefault(event.payload["target"], []).append(event)
    return {
        name: _scored(ledger, sorted(found, key=lambda one: one.seq)[-_MOST_SWITCHES:])
        for name, found in events.items()
    }


def _scored(ledger: Ledger, events: list[Event]) -> list[View]:
    scores: dict[str, View] = {}
    points = []
    for event in events:
        payload = event.payload
        version = payload.get("to") or payload["release"]["content_hash"]
        if event.kind == "candidate.promoted":
            # A damaged report costs one point of the plot, and not the way to roll back.
            with suppress(ForgeError):
                report = Report.from_bytes(ledger.artifacts.get(payload["report"]))
                result = report.metrics[report.metric]
                scores[version] = {"metric": report.metric, "score": result.candidate}
                scores.setdefault(report.baseline_ref, {"metric": report.metric, "score": result.baseline})
        facts = {"kind": event.kind.partition(".")[2], "at": event.occurred_at, "candidate_id": event.candidate_id}
        who = {key: payload.get(key) for key in ("actor", "reason", "automatic")}
        points.append({"version": version, **facts, **who, **scores.get(version, {})})
    # A first version has no score until it has been some Candidate's baseline.
    return [scores.get(one["version"], {}) | one for one in points]
