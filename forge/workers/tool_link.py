"""The host's connection to a tool worker: frames out, and each frame that comes back to the call that it is for."""

import json
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp

from forge.protocol.canonical import digest
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import require_format
from forge.workers.tool_server import Frame

START_SECONDS = 60
EXIT_SECONDS = 10


class Link(ABC):
    """Lives as long as its worker does. A lost link stays lost, and its users open another."""

    def __init__(self) -> None:
        self.listeners: dict[str, Callable[[Frame], None]] = {}
        self.lost = False

    @abstractmethod
    def send(self, frame: Frame) -> None:
        """If the worker has gone, listeners hear so; nothing is raised."""

    @abstractmethod
    def close(self, *, patiently: bool = True) -> None: ...

    def deliver(self, frame: Frame) -> None:
        if listener := self.listeners.get(frame["id"]):
            listener(frame)

    def lose(self) -> None:
        self.lost = True
        for listener in list(self.listeners.values()):
            listener({"lost": True})

    def fetch(self, frame: Frame) -> Frame:
        """The frame that an artifact stands for."""
        return frame


class ProcessLink(Link):
    """A child process, which ends when this one does. Its commands end with it."""

    def __init__(self) -> None:
        super().__init__()
        self._writing = threading.Lock()
        self._spool = Path(mkdtemp(prefix="forge-worker-"))
        argv = [sys.executable, "-P", "-m", "forge.workers.tool_server", str(self._spool)]
        # Not in the workspace, and out of reach of the terminal's Ctrl-C: the host decides what that means.
        self.process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/", start_new_session=True
        )
        assert self.process.stdin and self.process.stdout
        self._requests, self._replies = self.process.stdin, self.process.stdout
        self._reader = threading.Thread(target=self._read, daemon=True)
        try:
            self._shake_hands()
        except BaseException:
            self.process.kill()
            raise
        finally:
            self._reader.start()

    def send(self, frame: Frame) -> None:
        data = json.dumps(frame).encode() + b"\n"
        with self._writing, suppress(OSError, ValueError):
            self._requests.write(data)
            self._requests.flush()

    def close(self, *, patiently: bool = True) -> None:
        if patiently:
            with self._writing, suppress(OSError):
                self._requests.close()
            self._reader.join(EXIT_SECONDS)
        self.process.kill()
        self._reader.join()

    def fetch(self, frame: Frame) -> Frame:
        if "artifact" not in frame:
            return frame
        file = self._spool / frame["id"]
        data = file.read_bytes()
        file.unlink()
        if digest(data) != frame["artifact"]["hash"]:
            raise ForgeError(Code.STORAGE_ERROR, "The worker's result does not match its hash.", origin="worker")
        whole: Frame = json.loads(data)
        return whole

    def _shake_hands(self) -> None:
        alarm = threading.Timer(START_SECONDS, self.process.kill)
        alarm.start()
        try:
            greeting = json.loads(self._replies.readline())
        except ValueError:
            message = "The tool worker did not start."
            raise ForgeError(Code.WORKER_LOST, message, hint="Run `forge doctor`.", origin="worker") from None
        finally:
            alarm.cancel()
        check_greeting(greeting, "tools")

    def _read(self) -> None:
        with suppress(ValueError), self._replies:  # a worker that dies leaves half a line
            for line in self._replies:
                self.deliver(json.loads(line))
        self.process.kill()
        self.process.wait()
        with self._writing, suppress(OSError):
            self._requests.close()
        rmtree(self._spool, ignore_errors=True)
        self.lose()


def check_greeting(greeting: Frame, capability: str) -> None:
    require_format("The worker", greeting["version"]["major"], 1)
    if capability not in greeting["capabilities"]:
        raise ForgeError(Code.UNSUPPORTED_VERSION, f"The worker does not offer '{capability}'.", hint="Upgrade Forge.")
