"""A real `forge serve`, which a test can stop and start again."""

import json
import signal
from urllib.parse import urlsplit

import psutil

from tests.project import Project


class Server:
    """`with Server(root) as server:` gives `server.url`, which holds the token."""

    def __init__(self, root, verb="serve", env=None):
        self._project, self._verb, self._env = Project(root), verb, env
        self._children = []
        self.port = 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        # The process that runs Turns outlives the server for as long as one waits.
        for child in self._children:
            if child.is_running():
                child.terminate()

    def start(self, *more):
        self.process = self._project.start(self._verb, "--port", self.port, "--json", *more, env=self._env)
        first = json.loads(self.process.stdout.readline())
        self.url, self.token = first["url"], first["token"]
        self.port = urlsplit(self.url).port
        self.origin = f"http://127.0.0.1:{self.port}"

    def stop(self, how=signal.SIGTERM):
        if self.process.poll() is None:
            self._children += psutil.Process(self.process.pid).children()
            self.process.send_signal(how)
            _, said = self.process.communicate(timeout=60)
            assert "Traceback" not in said, said
            assert how == signal.SIGKILL or self.process.returncode == 0, said
