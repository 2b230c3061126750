"""A real MCP client of the real `forge mcp` command."""

import json
import os
import sys
from contextlib import contextmanager
from inspect import isawaitable

import anyio
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client, types

from forge import ApprovalRequest, ForgeError, ToolResult
from forge.integrations.elicitation import APPROVAL, QUESTIONS
from forge.integrations.mcp import ITEM
from tests.project import BIN


@contextmanager
def connected(root, backend=None, **options):
    """Yields a way to run coroutines, and the client."""
    arguments = ["mcp", "--cwd", str(root), *(["--sandbox", backend] if backend else [])]
    command = StdioServerParameters(command=str(BIN / "forge"), args=arguments, env=dict(os.environ))
    client = Client(stdio_client(command, errlog=sys.__stderr__), validate_tool_results=False, **options)
    with start_blocking_portal() as portal:
        opened = portal.wrap_async_context_manager(client)
        opened.__enter__()
        try:
            yield portal, client
        finally:
            # Not told of a test's failure, which it would wrap in exception groups.
            opened.__exit__(None, None, None)


@contextmanager
def over_mcp(root, backend, host):
    """With a handshake, since from 2026-07-28 a form has no `_meta` to carry the request in."""

    async def ask(hook, question):
        reply = await anyio.to_thread.run_sync(hook, question, abandon_on_cancel=True)
        return await reply if isawaitable(reply) else reply

    async def elicit(context, form):
        if APPROVAL in form.meta:
            request = ApprovalRequest.model_validate_json(json.dumps(form.meta[APPROVAL]))
            decision = await ask(host.request_approval, request)
            content = decision and {"decision": str(decision)}
        else:
            try:
                reply = await ask(host.request_user_input, form.meta[QUESTIONS])
                content = {name: one["answers"] for name, one in reply["answers"].items()}
            except ForgeError:
                content = None
        return types.ElicitResult(action="cancel" if content is None else "accept", content=content)

    with connected(root, backend, elicitation_callback=elicit, mode="legacy") as (portal, client):
        yield lambda name, /, **arguments: as_result(portal.call(client.call_tool, name, arguments))


def as_result(reply):
    text, *images = reply.content
    items = [{**one.meta[ITEM], "image_url": f"data:{one.mime_type};base64,{one.data}"} for one in images]
    structured = {**reply.structured_content, "content_items": items} if items else reply.structured_content
    return ToolResult(text.text, reply.is_error, structured)
