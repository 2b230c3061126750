"""`forge` on a real pseudo-terminal."""

import os
import re
import select
import subprocess
import time

from tests.project import BIN

# Forge's and prompt_toolkit's own. Any other sequence stays in the text, where a test can see it.
_OWN = re.compile(r"\x1b\[(?:[\d;]*m|\d*[ABCD]|[JK]|\?(?:1|7|12|25|2004)[hl])")


class Terminal:
    def __init__(self, place, *arguments, columns=200):
        self._ours, theirs = os.openpty()
        self._seen, self._read_to = b"", 0
        # bash opens it as the leader of a new session, so that it is the controlling terminal and Ctrl-C is a signal.
        script = f'exec <>{os.ttyname(theirs)} >&0 2>&0; stty rows 40 cols {columns}; exec "$@"'
        argv, env = ["bash", "-c", script, "bash", BIN / "forge", *arguments], os.environ | {"TERM": "xterm"}
        self.process = subprocess.Popen(argv, cwd=place.root, env=env, start_new_session=True)
        self._theirs = theirs

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()
        os.close(self._theirs)

    @property
    def text(self):
        return _OWN.sub("", self._seen.decode(errors="ignore"))

    def expect(self, words):
        """All that has appeared since the last words that were expected, up to these."""
        deadline = time.monotonic() + 60
        while (at := self.text.find(words, self._read_to)) < 0:
            is_over = self.process.poll() is not None
            if select.select([self._ours], [], [], 0.1)[0]:
                self._seen += os.read(self._ours, 2**16)
            else:
                assert not is_over and time.monotonic() < deadline, f"No {words!r} in:\n{self.text}"
        start, self._read_to = self._read_to, at + len(words)
        return self.text[start : self._read_to]

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def hang_up(self):
        if self._ours is not None:
            os.close(self._ours)
            self._ours = None
