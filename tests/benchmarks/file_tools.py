"""Times Read, Edit and a small patch beside the same file operations in plain Python, with the same syncs.

python -m tests.benchmarks.file_tools
"""

import os
import tempfile
import time
from pathlib import Path

from forge import ForgeEnvironment
from tests.benchmarks.timing import Cost, side_by_side
from tests.project import git

ROUNDS = {100: 501, 2_000: 301, 80_000: 41, 100_000: 41}
SWAP = ("marker = 'one'", "marker = 'two'")


def timed(action):
    def measure():
        start = time.perf_counter()
        action()
        return Cost(time.perf_counter() - start, 0)

    return measure


def source(lines, ending):
    text = [f"value_{number} = f({number})" for number in range(lines)]
    text[lines // 2] = SWAP[0]
    return "".join(line + ending for line in text).encode()


def plain_edit(path, old, new):
    data = path.read_bytes()
    assert data.count(old.encode()) == 1
    temporary = path.with_suffix(".tmp")
    with open(temporary, "wb") as file:
        file.write(data.replace(old.encode(), new.encode()))
        file.flush()
        os.fchmod(file.fileno(), path.stat().st_mode)
        os.fsync(file.fileno())
    temporary.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def patch_of(body):
    return f"*** Begin Patch\n*** Update File: src/module.py\n{body}\n*** End Patch"


def compare(call, path, lines, ending):
    path.write_bytes(source(lines, ending))
    strings = list(SWAP)

    def swapping(change):
        def swap():
            change(*strings)
            strings.reverse()

        return swap

    def edit(old, new):
        call("Edit", file_path="src/module.py", old_string=old, new_string=new)

    def patch(old, new):
        above = lines // 2 - 1
        call("apply_patch", patch=patch_of(f"@@\n value_{above} = f({above})\n-{old}\n+{new}"))

    plain = swapping(lambda old, new: plain_edit(path, old, new))
    reads = (lambda: call("Read", file_path="src/module.py"), lambda: path.read_bytes().decode())
    pairs = {"Read": reads} if path.stat().st_size <= 2 << 20 else {}
    for name, pair in (pairs | {"Edit": (swapping(edit), plain), "apply_patch": (swapping(patch), plain)}).items():
        costs = side_by_side(dict(zip(("forge", "plain"), map(timed, pair), strict=True)), ROUNDS[lines])
        ours, theirs = (cost.seconds * 1000 for cost in costs.values())
        print(
            f"{name:12}{lines:>8,} lines {ending!r:7} Forge {ours:7.3f} ms  plain {theirs:7.3f} ms"
            f"  allowed {2 * theirs + 0.3:7.3f} ms"
        )


def loose_chunks(call, path):
    """Every chunk misses in two tiers, among lines that are all alike. Twice the size should take twice the time."""
    for lines in (100_000, 200_000, 400_000):
        path.write_text("  x\n" * lines)
        patch = patch_of("\n".join("@@\n" + " x\n" * 19 + "-x\n+y" for _ in range(lines // 20)))
        seconds = timed(lambda patch=patch: call("apply_patch", patch=patch))().seconds
        print(f"{lines // 20:,} loose chunks in {lines:,} equal lines: {seconds:.2f} s")


def main():
    with tempfile.TemporaryDirectory() as folder:
        git(Path(folder), "init", "-q")
        (path := Path(folder, "src/module.py")).parent.mkdir()
        with ForgeEnvironment(folder).runtime() as runtime:

            def call(name, **arguments):
                result = runtime.call_tool(name, arguments)
                assert not result.is_error, result.content

            for lines in ROUNDS:
                compare(call, path, lines, "\n")
            compare(call, path, 100_000, "\r\n")
            loose_chunks(call, path)


if __name__ == "__main__":
    main()
