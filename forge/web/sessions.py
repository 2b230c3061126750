"""The Session protocol over HTTP."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing

from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from forge.protocol.errors import as_error
from forge.protocol.session_commands import SubscribeEvents
from forge.session.client import ForgeClient
from forge.session.decisions import parse_command
from forge.web.replies import answering, body_of
from forge.workspace.settings import validate

PING_SECONDS = 15


def routes(client: ForgeClient) -> list[Route]:
    async def command(request: Request) -> object:
        asked = parse_command(await body_of(request))
        if asked.kind == "GetSessionSnapshot":
            return (await client.get_snapshot(asked.session_id)).to_json()
        if asked.kind == "SubscribeEvents":
            return await stream(asked.session_id, asked.payload, follow=True)
        return (await client.execute(asked)).to_json()

    async def sessions(request: Request) -> object:
        return {"sessions": [one.to_json() for one in await client.list_sessions()]}

    async def snapshot(request: Request) -> object:
        return (await client.get_snapshot(request.path_params["session_id"])).to_json()

    async def events(request: Request) -> object:
        after = request.headers.get("last-event-id") or request.query_params.get("after_seq", "0")
        follow = request.query_params.get("follow") != "false"
        return await stream(request.path_params["session_id"], {"after_seq": after}, follow=follow)

    async def stream(session_id: str, asked: object, *, follow: bool) -> Response:
        after = validate(SubscribeEvents, asked, "SubscribeEvents").after_seq
        await client.get_snapshot(session_id)
        return EventSourceResponse(_frames(client, session_id, after, follow), ping=PING_SECONDS, sep="\n")

    async def artifact(request: Request) -> object:
        data = await client.read_artifact(request.path_params["session_id"], request.path_params["hash"])
        return Response(data, media_type="text/plain")

    return [
        Route("/api/commands", answering(command), methods=["POST"]),
        Route("/api/sessions", answering(sessions)),
        Route("/api/sessions/{session_id}", answering(snapshot)),
        Route("/api/sessions/{session_id}/events", answering(events)),
        Route("/api/sessions/{session_id}/artifacts/{hash}", answering(artifact)),
    ]


async def _frames(client: ForgeClient, session_id: str, after: int, follow: bool) -> AsyncIterator[bytes]:
    """Ends with a frame that says so, since a stream that merely stops is one to resume."""
    yield b"retry: 500\n\n"
    try:
        async with aclosing(client.subscribe(session_id, after, follow=follow)) as events:
            async for event in events:
                yield b"id: %d\ndata: %s\n\n" % (event.seq, event.model_dump_json().encode())
    except Exception as error:
        yield b"event: failure\ndata: %s\n\n" % json.dumps({"error": as_error(error).to_json()}).encode()
    else:
        yield b"event: end\ndata: {}\n\n"
