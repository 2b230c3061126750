"""`forge.active`: the released version of a target, for a running application."""

import math
import os
import re
import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property
from types import MappingProxyType
from typing import Any, SupportsFloat

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files
from forge.protocol.pointer import Pointer
from forge.workspace.config import plain_name
from forge.workspace.feeds import open_feed
from forge.workspace.outbox import Address, Outbox, log
from forge.workspace.places import Place
from forge.workspace.prompts import Prompt
lazy from forge.workspace.routing import Routing
lazy from forge.workspace.settings import parse_toml

LOCAL_POLL_SECONDS = 0.2
REMOTE_POLL_SECONDS = 2.0


class _Version:
    def __init__(self, pointer: Pointer, files: Files) -> None:
        self.pointer = pointer
        self.files = MappingProxyType({path: file.data for path, file in files.items()})
        self.released = datetime.fromisoformat(pointer.released_at).timestamp()

    @cached_property
    def prompt(self) -> Prompt:
        if self.pointer.prompt is None:
            message = f"'{self.pointer.target}' has several files, and its suite names none as the prompt."
            raise ForgeError(Code.VALIDATION, message, hint="Read `.files`, or set runner.prompt in the suite.")
        return Prompt(self.pointer.prompt, self.files.get)

    @cached_property
    def routing(self) -> Routing:
        path = min(self.files)
        return parse_toml(Routing, self.files[path], path)


class _Follower:
    """Polls on a thread of its own, so that no request waits for the source."""

    def __init__(self, target: str, source: str | None) -> None:
        self.target = target
        self.used: ContextVar[tuple[Active, _Version] | None] = ContextVar(f"forge.{target}", default=None)
        self._feed, local = open_feed(target, source)
        self._interval = LOCAL_POLL_SECONDS if local else REMOTE_POLL_SECONDS
        self._refresh()
        self._stopped()
        os.register_at_fork(after_in_child=self._stopped)

    @property
    def current(self) -> _Version:
        if self._starting.acquire(blocking=False):
            threading.Thread(target=self._poll, name=f"forge-{self.target}", daemon=True).start()
        return self._version

    def _stopped(self) -> None:
        self._starting = threading.Lock()

    def _refresh(self) -> None:
        if found := self._feed():
            self._version = _Version(*found)

    def _poll(self) -> None:
        complaint = None
        while True:
            try:
                self._refresh()
                complaint = None
            except Exception as error:
                if str(error) != complaint:
                    log.warning("Still serving the last verified version of '%s'. %s", self.target, error)
                complaint = str(error)
            time.sleep(self._interval)


class Messages(list[dict[str, Any]]):
    version: str
    """The version that these were rendered from."""


class Active:
    """Follows promotions and rollbacks, however long it is kept."""

    __slots__ = ("_follower", "_last_used", "_observations")

    def __init__(self, follower: _Follower, observations: str | None) -> None:
        self._follower, self._observations = follower, observations
        self._last_used: _Version | None = None

    @property
    def version(self) -> str:
        """The content hash of the active version."""
        return self._follower.current.pointer.content_hash

    @property
    def candidate_id(self) -> str | None:
        return self._follower.current.pointer.candidate_id

    @property
    def files(self) -> MappingProxyType[str, bytes]:
        """One whole version, by workspace path."""
        return self._use().files

    def render(self, /, **values: Any) -> Messages:
        """The chat messages that an evaluation would send for a case with these columns."""
        version = self._use()
        messages = Messages(version.prompt.render(values))
        messages.version = version.pointer.content_hash
        return messages

    def route(self, /, **values: Any) -> str:
        """The name of the provider that a `routing` target picks for a case with these columns."""
        return self._use().routing.provider(values)

    def observe(self, version: str | None = None, /, **scores: SupportsFloat) -> None:
        """Reports a result, for the version that this thread or task last used here. Never blocks and never raises."""
        holder, used = self._follower.used.get() or (None, self._follower.current)
        used = used if holder is self else self._last_used or used
        pointer = used.pointer
        try:
            result = {name: float(score) for name, score in scores.items()}
            if not all(map(math.isfinite, result.values())):
                raise ValueError("a score is not finite")
            if version is not None and not re.fullmatch("[0-9a-f]{64}", version):
                raise ValueError("the version is not a whole content hash")
            if not (url := _inbox(self._observations, pointer)):
                raise ValueError("the target has no observations URL")
            # A new release is reported on at once, and an old one in fewer, larger files.
            patience = min(60.0, max(0.2, (time.time() - used.released) / 100))
            _outbox.add(Address(url, pointer.target, version or pointer.content_hash), result, patience)
        except Exception as error:
            log.warning("A result of '%s' was dropped: %s", pointer.target, error)

    def flush(self) -> bool:
        """Sends waiting results now, and says whether all arrived. For a process that may be frozen or killed."""
        return _outbox.flush()

    def _use(self) -> _Version:
        self._last_used = version = self._follower.current
        self._follower.used.set((self, version))
        return version


def _inbox(named: str | None, pointer: Pointer) -> str | None:
    return named or os.environ.get("FORGE_OBSERVATIONS") or pointer.observations


_followers: dict[tuple[str, str], _Follower] = {}
_outbox = Outbox()


def active(target: str, source: str | os.PathLike[str] | None = None, *, observations: str | None = None) -> Active:
    """`source` is a workspace, an exported folder or a `publish` URL: by default FORGE_SOURCE, else the workspace here.

    The first call reads the source, and raises ForgeError if it cannot. Later calls only read memory.
    """
    named = os.fspath(source or os.environ.get("FORGE_SOURCE", ""))
    key = target, named if "://" in named or named.startswith("/") else f"{os.getcwd()}\0{named}"
    if (follower := _followers.get(key)) is None:
        try:
            plain_name(target)
        except ValueError as error:
            raise ForgeError(Code.VALIDATION, f"'{target}': {error}") from None
        follower = _followers.setdefault(key, _Follower(target, named or None))
        with suppress(ForgeError):
            Place(_inbox(observations, follower.current.pointer) or ".").open()
    return Active(follower, observations)
