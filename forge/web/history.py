"""The workspace's revisions and differences, for the page."""

import asyncio
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.routing import Route

from forge.protocol.errors import Code, ForgeError
from forge.session.home import Home
from forge.web.replies import answering
from forge.workspace.revisions.results import Change
from forge.workspace.settings import validate

MOST_REVISIONS = 200
MOST_FILES = 200
MOST_PATCH = 2**17


class _Paging(BaseModel):
    page: int = Field(0, ge=0, le=2**32)


def routes(home: Home) -> list[Route]:
    async def revisions(request: Request) -> object:
        page = validate(_Paging, dict(request.query_params), "The query").page
        return await asyncio.to_thread(_revisions, home, page)

    async def diff(request: Request) -> object:
        old, new = request.query_params.get("old", "latest"), request.query_params.get("new")
        return await asyncio.to_thread(lambda: _shown(home, old, new, home.history().diff(old, new)))

    async def turn_diff(request: Request) -> object:
        return await asyncio.to_thread(_of_turn, home, **request.path_params)

    return [
        Route("/api/revisions", answering(revisions)),
        Route("/api/diff", answering(diff)),
        Route("/api/sessions/{session_id}/turns/{turn_id}/diff", answering(turn_diff)),
    ]


def _revisions(home: Home, page: int) -> dict[str, Any]:
    """`older` begins the next page, and is what this one's last revision is compared with."""
    start, end = page * MOST_REVISIONS, (page + 1) * MOST_REVISIONS
    found = home.history().history(end + 1)
    older = found.revisions[end].revision if len(found.revisions) > end else None
    return replace(found, revisions=found.revisions[start:end]).to_json() | {"older": older}


def _of_turn(home: Home, session_id: str, turn_id: str) -> dict[str, Any]:
    """Only the paths that an undo would take back."""
    saved = home.folder(session_id).log.newest_first(b'"kind":"workspace.revision_created"')
    own = [event.payload for event in saved if event.turn_id == turn_id and event.payload["by_agent"]]
    if not (own := [one for one in own if one["changed"]]):
        raise ForgeError(Code.VALIDATION, f"Turn '{turn_id}' changed no files.")
    history, old, new = home.history(), own[-1]["previous"], own[0]["revision"]
    paths = {change.path for one in own for change in history.diff(one["previous"], one["revision"])}
    return _shown(home, old, new, [change for change in history.diff(old, new) if change.path in paths])


def _shown(home: Home, old: str, new: str | None, changes: list[Change]) -> dict[str, Any]:
    files = [change.path for change in changes if not change.path.endswith("/")]
    shown = set(files[:MOST_FILES])
    found = [one for one in home.history().diff(old, new, [*shown], patches=True) if one.path in shown] if shown else []
    return {
        "changes": [one.to_json() | ({"patch": None} if len(one.patch or "") > MOST_PATCH else {}) for one in found],
        "more": len(files) - len(shown),
    }
