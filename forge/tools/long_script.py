"""Reads a long script in a process of its own.

On some malformed scripts tree-sitter's time and memory grow with the square of the length, in a step that cannot be
interrupted.
"""

import json
import resource
import subprocess
import sys
from contextlib import suppress

from forge.protocol.errors import Code, ForgeError
from forge.tools.script import Script, parse_here

_LIMITS = {resource.RLIMIT_AS: 512 * 2**20, resource.RLIMIT_CPU: 5, resource.RLIMIT_CORE: 0}


def parse_apart(text: str) -> Script:
    argv = [sys.executable, "-P", "-m", __name__]
    done = subprocess.run(argv, input=json.dumps(text), capture_output=True, text=True, cwd="/")
    if done.returncode:
        hint = "Check its syntax, or save it to a file with Write and run that."
        raise ForgeError(Code.VALIDATION, "The script is too tangled to read.", hint=hint, origin="tool")
    if isinstance(answer := json.loads(done.stdout), dict):
        raise ForgeError.from_json(answer)
    commands, implied, plain, _ = answer
    return Script(list(map(tuple, commands)), list(map(tuple, implied)), plain, None)


if __name__ == "__main__":
    for kind, most in _LIMITS.items():
        with suppress(ValueError):  # it is lower already, or this system has no such limit
            resource.setrlimit(kind, (most, most))
    try:
        print(json.dumps(parse_here(json.load(sys.stdin))))
    except ForgeError as error:
        print(json.dumps(error.to_json()))
