import json
from contextlib import ExitStack

import pytest

from forge import ForgeEnvironment
from tests.tools.conftest import _backends, backend, host, root, runtime  # noqa: F401


@pytest.fixture
def configure(root):  # noqa: F811
    """configure("python.add", key=value) adds a table to the workspace's settings."""

    def add(table, files=(), **keys):
        for path, text in dict(files).items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
        lines = [key if value is ... else f"{key} = {json.dumps(value)}" for key, value in keys.items()]
        with (root / ".pulsing/forge.toml").open("a") as file:
            print(f"[tools.{table}]" if table else "[tools]", *lines, sep="\n", file=file)

    return add


@pytest.fixture
def start(root, host):  # noqa: F811
    with ExitStack() as stack:
        yield lambda sandbox=None: stack.enter_context(
            ForgeEnvironment(root, sandbox_policy=sandbox, session=host).runtime()
        )
