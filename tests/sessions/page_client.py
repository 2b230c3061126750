"""The page's own transport, api.js, run in Chromium and held to the contract of a ForgeClient."""

import asyncio
from contextlib import asynccontextmanager, contextmanager

from anyio.from_thread import start_blocking_portal
from playwright.async_api import async_playwright

from forge import ForgeClient, ForgeError
from forge.protocol.events import new_id, parse_event
from forge.protocol.session_commands import Receipt
from forge.protocol.session_state import Snapshot
from tests.web.browsing import launching

_IMPORT = """async () => { globalThis.api = await import(new URL("api.js", document.querySelector("script").src)); }"""
_CALL = "([name, ...given]) => api[name](...given).then((value) => ({ value }), (error) => ({ error }))"
_FOLLOW = """([key, session, after]) => {
  let heard;
  const frames = new ReadableStream({ start: (queue) => (heard = queue) }).getReader();
  const trouble = (error) => error && !error.away && heard.enqueue({ error });
  globalThis[key] = { frames, stop: api.follow(session, (value) => heard.enqueue({ value }), trouble, after) };
}"""
_NEXT = "async ([key]) => (await globalThis[key].frames.read()).value"


class PageClient(ForgeClient):
    def __init__(self, evaluate):
        self._evaluate = evaluate

    async def execute(self, command):
        return Receipt.model_validate(await self._run(_CALL, "post", "commands", command.to_json()))

    async def get_snapshot(self, session_id):
        return Snapshot.model_validate(await self._run(_CALL, "get", f"sessions/{session_id}"))

    async def list_sessions(self):
        return [Snapshot.model_validate(one) for one in (await self._run(_CALL, "get", "sessions"))["sessions"]]

    async def read_artifact(self, session_id, hash):
        return (await self._run(_CALL, "getText", f"sessions/{session_id}/artifacts/{hash}")).encode()

    async def subscribe(self, session_id, after_seq=0, *, follow=True):
        # The page always follows, so the end of the past is taken from a snapshot.
        key, last = new_id(), None if follow else (await self.get_snapshot(session_id)).seq
        await self._evaluate(_FOLLOW, [key, session_id, after_seq])
        try:
            while after_seq != last:
                yield (event := parse_event(await self._run(_NEXT, key)))
                after_seq = event.seq
                if event.kind == "session.closed":
                    return
        finally:
            await self._evaluate("(key) => globalThis[key].stop()", key)

    async def close(self):
        pass

    async def _run(self, script, *given):
        found = await self._evaluate(script, list(given))
        if "error" in found:
            raise ForgeError.from_json(found["error"])
        return found["value"]


@contextmanager
def in_a_tab(url):
    """Gives a way to run a script there. Playwright has a thread of its own, since each test has its own event loop."""
    options = launching()

    @asynccontextmanager
    async def tab():
        async with async_playwright() as playwright, await playwright.chromium.launch(**options) as browser:
            page = await browser.new_page()
            await page.goto(f"{url}#/sessions")
            await page.evaluate(_IMPORT)
            yield page

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(tab()) as page:
        yield lambda *asked: asyncio.wrap_future(portal.start_task_soon(page.evaluate, *asked))
