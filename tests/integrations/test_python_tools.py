"""`[tools.python.NAME]`"""

import json
import os
import shutil
import venv
from concurrent.futures import ThreadPoolExecutor

import pytest

from forge import Cancellation, ForgeEnvironment, ForgeError
from tests.tools.processes import eventually, new_mark, sleeping

ORDERS = '''
from datetime import date
from typing import Annotated, Literal
from pydantic import BaseModel, Field

class Line(BaseModel):
    count: int

async def order(line: Line, on: date, size: Literal["S", "M"] = "S", json: Annotated[int, Field(le=3)] = 1):
    """Place an order."""
    print("noise")
    return {"line": line, "weekday": on.isoweekday(), "on": on, "error": {"code": "permission_denied"}}
'''
RUN = '''
import os, subprocess
from pathlib import Path

def run(code: str):
    """Evaluate an expression."""
    return eval(code)
'''


@pytest.fixture
def add(configure):
    return lambda file="tools/run.py", **keys: configure("python.run", {file: RUN}, function=f"{file}:run", **keys)


def run(runtime, code, **options):
    return runtime.call_tool("run", {"code": code}, **options)


def test_a_function_is_described_checked_and_called(configure, start):
    configure("python.order", {"tools/orders.py": ORDERS}, function="tools/orders.py:order")
    runtime = start()
    schema = runtime.schemas()[-1]
    assert (schema.name, schema.description, schema.parameters["required"]) == (
        "order",
        "Place an order.",
        ["line", "on"],
    )
    assert schema.parameters["properties"]["size"]["enum"] == ["S", "M"]
    good = {"line": {"count": 2}, "on": "2027-01-06"}
    result = runtime.call_tool("order", good)
    expected = good | {"weekday": 3, "error": {"code": "permission_denied"}}
    assert json.loads(result.content) == expected and result.structured == {"result": expected}
    for wrong in ({"json": 4}, {"extra": 1}, {"line": {}}):
        refused = runtime.call_tool("order", good | wrong)
        assert refused.code == "validation" and next(iter(wrong)) in refused.content


def test_it_runs_in_the_tools_sandbox(root, add, start, backend, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "a secret of the shop")
    add()
    runtime = start(backend)
    (root / "tools/later.txt").write_text("made after the start")
    assert run(runtime, "Path('tools/later.txt').read_text()").content == "made after the start"
    assert not run(runtime, "Path('tools/new.txt').write_text('x')").is_error and (root / "tools/new.txt").exists()
    assert run(runtime, "os.environ.get('SHOP_KEY')").content == "null"
    for path in ("../outside/secret", ".git/forge/secret"):
        assert run(runtime, f"Path({path!r}).read_text()").is_error
    for path in (".pulsing/forge.toml", ".git/config", "suites/triage/cases.csv"):
        assert run(runtime, f"Path({path!r}).write_text('')").is_error and (root / path).read_text()


def test_a_reading_tool_cannot_write(root, add, start, backend):
    add(capability="fs.read")
    runtime = start(backend)
    assert run(runtime, "Path('tools/run.py').read_text()").content == RUN
    assert run(runtime, "Path('tools/new.txt').write_text('x')").is_error and not (root / "tools/new.txt").exists()


def test_reserved_names_are_held_while_it_lives(root, add, start, backend):
    shutil.rmtree(root / ".git")
    add()
    runtime = start(backend)
    assert run(runtime, "os.makedirs('.git/hooks')").is_error
    runtime.close()
    assert not (root / ".git").exists()
    assert run(runtime, "1").code == "cancelled"


def test_failures_cost_one_call(add, start):
    add()
    runtime, word = start(), new_mark()
    run(runtime, "globals().update(warm=1)")
    raised = run(runtime, "1 / 0")
    assert raised.is_error and raised.code is None and "tools/run.py, line 7: ZeroDivisionError" in raised.content
    assert run(runtime, "object()").is_error and run(runtime, "float('nan')").is_error
    assert run(runtime, "warm").content == "1"
    assert run(runtime, "os._exit(1)").code == "worker_lost"
    assert "NameError" in run(runtime, "warm").content
    assert run(runtime, "'x' * 2**25").code == "worker_lost"
    assert run(runtime, "'x' * 2**19").content.endswith("[262,144 more characters were left out]")

    stop = Cancellation()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(run, runtime, f"subprocess.run(['setsid', 'sleep', '{word}'])", cancellation=stop)
        eventually(lambda: sleeping(word))
        assert run(runtime, "1", timeout=0.05).code == "deadline_exceeded" and sleeping(word)
        stop.cancel()
        assert call.result().code == "cancelled" and not sleeping(word)
    run(runtime, f"subprocess.Popen(['sleep', '{word}']).pid")
    eventually(lambda: sleeping(word))
    runtime.stop()
    assert not sleeping(word) and run(runtime, "1 + 1").content == "2"


def test_its_timeout_kills_it(add, start):
    add(timeout=1)
    word = new_mark()
    assert run(start(), f"subprocess.run(['sleep', '{word}'])").code == "deadline_exceeded" and not sleeping(word)


def test_a_table_can_describe_a_function_for_an_interpreter_without_pydantic(root, add, configure, start):
    venv.create(root / "env", symlinks=True)
    add(python="env/bin/python")
    with pytest.raises(ForgeError, match="has no pydantic"):
        start()
    with (root / ".pulsing/forge.toml").open("a") as file:
        file.write('parameters = { type = "object", properties = { code = { type = "string", maxLength = 30 } } }\n')
    runtime = start()
    assert run(runtime, "os.sys.prefix").content == str(root / "env")
    assert run(runtime, "1" * 31).code == "validation"


@pytest.mark.skipif(not os.path.exists("/usr/bin/python3"), reason="the system has no Python")
def test_the_interpreter_may_be_older_than_forges(add, start):
    add(python="/usr/bin/python3", **{'parameters = { type = "object" }': ...})
    assert run(start(), "os.sys.executable").content == "/usr/bin/python3"


def test_grants_reach_the_tool_alone(root, add, start, backend, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", 'a "secret" of the shop')
    monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
    add(".pulsing/tools/run.py", env=["SHOP_KEY"], writable=["../outside", ".git"])
    (root / "subprocess.py").write_text("raise SystemExit")
    (root / "planted.py").write_text("")
    runtime = start(backend)
    assert run(runtime, "len(os.environ['SHOP_KEY'])").content == "22"
    leaked = run(runtime, "[os.environ['SHOP_KEY']]")
    assert leaked.content == '["[SHOP_KEY]"]' and "secret" not in str(leaked)
    assert not run(runtime, "Path('../outside/new').write_text('x')").is_error
    assert run(runtime, "Path('.git/config').write_text('')").is_error
    assert "ModuleNotFoundError" in run(runtime, "__import__('planted')").content
    assert str(root) not in run(runtime, "os.environ['PATH']").content
    assert runtime.call_tool("Read", {"file_path": "../outside/secret"}).code == "permission_denied"


@pytest.mark.parametrize(
    "grant", [{"env": ["PATH"]}, {"network": True}, {"readable": ["../outside"]}, {"writable": ["../outside"]}]
)
def test_code_that_an_agent_can_edit_gets_no_grants(add, start, grant):
    add(**grant)
    with pytest.raises(ForgeError, match="could run its own code") as refused:
        start()
    assert ".pulsing/tools/" in refused.value.hint


def test_that_risk_can_be_accepted(add, start):
    add(readable=["../outside"], trust_workspace=True)
    assert run(start(), "Path('../outside/secret').read_text()").content == "outside the workspace\n"


def test_no_grants_either_for_an_editable_interpreter(root, add, start):
    venv.create(root / "env", symlinks=True)
    add(".pulsing/tools/run.py", python="env/bin/python", readable=["../outside"])
    with pytest.raises(ForgeError, match="could run its own code"):
        start()


def test_no_grants_either_for_code_that_another_tool_can_edit(add, configure, start):
    add("../outside/run.py", readable=["../outside"])
    configure("python.other", {".pulsing/o.py": RUN}, function=".pulsing/o.py:run", writable=["../outside"])
    with pytest.raises(ForgeError, match=r"python\.run\].*could run its own code"):
        start()


def test_a_granted_path_may_not_be_a_link_that_a_tool_could_repoint(root, add, start):
    (root / "data").symlink_to("../outside")
    add(".pulsing/tools/run.py", readable=["data"])
    with pytest.raises(ForgeError, match="symbolic link"):
        start()


@pytest.mark.parametrize(
    ("source", "keys", "problem"),
    [
        ("def f(): pass", {}, "no docstring"),
        ("def g(): pass", {}, "defines no function 'f'"),
        ("def f(:", {}, "SyntaxError"),
        ("def f(a, /): 'F.'", {}, "must all have names"),
        ("", {"function": "none.py:f"}, "there is no file"),
        ("", {"function": "f"}, "names a file and a function"),
        ("", {"capability": "fs.read", "writable": ["x"]}, "writes nothing"),
        ("", {"env": ["NOT_SET_ANYWHERE"]}, "is not set"),
        ("", {"parameters = { type = 3 }": ...}, "not a JSON Schema"),
    ],
)
def test_an_unusable_tool_is_explained(configure, start, source, keys, problem):
    configure("python.f", {"f.py": source}, **{"function": "f.py:f"} | keys)
    with pytest.raises(ForgeError, match=rf"forge\.toml.*tools\.python\.f.*{problem}"):
        start()


def test_a_tool_cannot_take_a_built_in_name(configure, start):
    configure("python.Grep", {"f.py": RUN}, function="f.py:run")
    with pytest.raises(ForgeError, match="There is a tool 'Grep' already"):
        start()


def test_a_tool_without_its_capability_is_never_loaded(root, configure):
    configure("", capabilities=["fs.read", "fs.write"])
    configure("python.f", {"f.py": "open('loaded', 'w')"}, function="f.py:f")
    with ForgeEnvironment(root).runtime() as runtime:
        assert runtime.call_tool("f").code == "permission_denied"
    assert not (root / "loaded").exists()


def test_built_in_tools_are_the_same_with_and_without_extensions(add, start):
    def behaviour(runtime):
        made = [
            runtime.call_tool("Write", {"file_path": ".pulsing/new", "content": "no"}),
            runtime.call_tool("Read", {"file_path": "suites/triage/cases.csv"}),
        ]
        return [one for one in runtime.schemas() if one.name != "run"], [(one.is_error, one.content) for one in made]

    plain = behaviour(start())
    add()
    extended = start()
    assert run(extended, "6 * 7").content == "42" and behaviour(extended) == plain
