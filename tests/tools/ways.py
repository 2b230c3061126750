"""Each way yields call(name, **arguments), and passes approvals and questions to `host`."""

from contextlib import contextmanager
from functools import partial

from forge import ForgeEnvironment
from tests.tools.over_mcp import over_mcp


@contextmanager
def in_process(root, backend, host, worker=None):
    with ForgeEnvironment(root, sandbox_policy=backend, session=host).runtime(worker) as runtime:
        yield lambda name, /, **arguments: runtime.call_tool(name, arguments)


WAYS = {"process": in_process, "worker": partial(in_process, worker="isolated"), "mcp": over_mcp}
