"""A warm `forge.active()` and `render()`, from a store and from a published folder.

uv run python -m tests.benchmarks.active
"""

import logging
import tempfile
import timeit
from pathlib import Path

import forge
from forge_evolution.starter import SUITES
from tests.project import Project

CALLS = 20_000


def microseconds(call):
    call()
    return sorted(timeit.repeat(call, number=CALLS, repeat=5))[2] / CALLS * 1e6


def measure(folder, name, text):
    out = folder / "published"
    project = Project(folder / "project", "http://127.0.0.1:1/v1")
    project.create(prompt=None, files={f"prompts/{name}": text}, target=f'publish = "{out}"')
    for label, source in (("store", str(project.root)), ("published", f"file://{out}")):
        took = microseconds(lambda source=source: forge.active("triage", source).render(text="I was charged twice"))
        print(f"{name}, {len(text):,} bytes, {label}: {took:.1f} microseconds")


if __name__ == "__main__":
    # The followers would report the removal of the scratch folder.
    logging.disable()
    conversation = (SUITES / "triage/versions/better.yaml").read_text()
    with tempfile.TemporaryDirectory() as top:
        for name, text in (
            ("short.md", "Sort: {{ text }}"),
            ("long.md", "A rule.\n" * 5000 + "{{ text }}"),
            ("chat.yaml", conversation),
        ):
            measure(Path(top, name), name, text)
