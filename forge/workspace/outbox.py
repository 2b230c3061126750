"""Carries an application's results to the observations URL, away from its requests."""

import atexit
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from forge.protocol.errors import ForgeError
from forge.protocol.observations import batch_folder, batch_name, encode_batch
from forge.workspace.places import Place

MOST_WAITING = 100_000
"""Beyond this many unsent results the oldest are dropped, so that an outage cannot exhaust memory."""
EXIT_SECONDS = 5

log = logging.getLogger("forge")


class Address(NamedTuple):
    url: str
    target: str
    version: str


class Outbox:
    def __init__(self) -> None:
        self._reset()
        # A forked child would otherwise send its parent's results a second time.
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self._finish)

    def _reset(self) -> None:
        self._waiting: deque[tuple[Address, Mapping[str, float]]] = deque(maxlen=MOST_WAITING)
        self._unsent: list[tuple[Address, str, list[Mapping[str, float]]]] = []
        self._due = float("inf")
        self._starting, self._sending = threading.Lock(), threading.Lock()
        self._sender: threading.Thread | None = None
        self._leaving = threading.Event()

    def add(self, address: Address, result: Mapping[str, float], patience: float) -> None:
        """Sends the result within `patience` seconds."""
        self._waiting.append((address, result))
        self._due = min(self._due, time.monotonic() + patience)
        if self._sender is None and self._starting.acquire(blocking=False):
            self._sender = threading.Thread(target=self._serve, name="forge-outbox", daemon=True)
            self._sender.start()

    def flush(self) -> bool:
        """Whether all that was waiting has been sent."""
        with self._sending:
            self._due = float("inf")
            batches: dict[Address, list[Mapping[str, float]]] = {}
            for _ in range(len(self._waiting)):
                address, result = self._waiting.popleft()
                batches.setdefault(address, []).append(result)
            # A batch keeps its name when it is retried, so one that did arrive is not counted twice.
            self._unsent += [(address, batch_name(datetime.now(UTC)), batch) for address, batch in batches.items()]
            while sum(len(batch) for *_, batch in self._unsent) > MOST_WAITING:
                del self._unsent[0]
            down: set[str] = set()
            self._unsent = [batch for batch in self._unsent if not _send(*batch, down)]
            if self._unsent:
                self._due = time.monotonic() + 5
            return not self._unsent

    def _serve(self) -> None:
        while not self._leaving.wait(0.1):
            if time.monotonic() >= self._due or len(self._waiting) > MOST_WAITING // 2:
                self.flush()
        self.flush()

    def _finish(self) -> None:
        if self._sender:
            self._leaving.set()
            self._sender.join(EXIT_SECONDS)


def _send(address: Address, name: str, results: list[Mapping[str, float]], down: set[str]) -> bool:
    if address.url not in down:
        try:
            Place(address.url).write(f"{batch_folder(address.target, address.version)}/{name}", encode_batch(results))
            return True
        except ForgeError as error:
            log.warning("Results of '%s' are waiting to be sent. %s", address.target, error.message)
            down.add(address.url)
    return False
