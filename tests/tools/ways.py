"""Each way yields call(name, **arguments), and passes approvals and questions to `host`."""

from contextlib import contextmanager

from forge import ForgeEnvironment


@contextmanager
def in_process(root, backend, host):
    with ForgeEnvironment(root, sandbox_policy=backend, session=host).runtime() as runtime:
        yield lambda name, /, **arguments: runtime.call_tool(name, arguments)


WAYS = {"process": in_process}
