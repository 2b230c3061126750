"""JSON in and out, and errors as statuses."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from forge.protocol.errors import Code, ForgeError, as_error
from forge.protocol.session_commands import MAX_COMMAND_BYTES

STATUS = {
    Code.VALIDATION: 400,
    Code.UNSUPPORTED_VERSION: 400,
    Code.PERMISSION_DENIED: 403,
    Code.CONFLICT: 409,
    Code.WORKER_LOST: 503,
}


def reply(value: object, status: int = 200) -> Response:
    # As ASCII, which can carry a file name that is not UTF-8.
    return Response(json.dumps(value, separators=(",", ":")), status, media_type="application/json")


def answering(handle: Callable[[Request], Awaitable[object]]) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            answer = await handle(request)
        except Exception as raised:
            error = as_error(raised)
            return reply({"error": error.to_json()}, STATUS.get(error.code, 500))
        return answer if isinstance(answer, Response) else reply(answer)

    return endpoint


async def body_of(request: Request) -> Any:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > MAX_COMMAND_BYTES:
            raise ForgeError(Code.VALIDATION, f"The request is over {MAX_COMMAND_BYTES >> 20} MiB.")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ForgeError(Code.VALIDATION, f"The request's body is not JSON: {error}.") from None
