"""Each way yields call(name, **arguments), and passes approvals and questions to `host`."""

from contextlib import contextmanager
from functools import partial

from forge import ForgeEnvironment
from forge.cluster import Node, tool_worker
from tests.cluster.nodes import PASSPHRASE
from tests.cluster.nodes import worker as node_of
from tests.tools.over_mcp import over_mcp


@contextmanager
def in_process(root, backend, host, worker=None):
    with ForgeEnvironment(root, sandbox_policy=backend, session=host).runtime(worker) as runtime:
        yield lambda name, /, **arguments: runtime.call_tool(name, arguments)


@contextmanager
def on_an_actor(root, backend, host):
    with (
        node_of(root.parents[1], "--workspace", root, "--slots", 0) as hosting,
        Node(hosting.address, passphrase=PASSPHRASE) as node,
        in_process(root, backend, host, tool_worker(node)) as call,
    ):
        yield call


WAYS = {"process": in_process, "worker": partial(in_process, worker="isolated"), "mcp": over_mcp, "actor": on_an_actor}
