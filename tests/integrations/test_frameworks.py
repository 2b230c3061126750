"""The adapters and the schemas, with the real frameworks and the vendors' own types."""

import asyncio
import json
import subprocess
import sys
from base64 import b64decode

import pytest
from anthropic.types import ToolParam
from autogen_core import AgentId, CancellationToken, FunctionCall, SingleThreadedAgentRuntime
from autogen_core.tool_agent import ToolAgent, ToolExecutionException
from autogen_core.tools import StaticWorkbench
from jsonschema import Draft202012Validator
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from openai.types.chat import ChatCompletionFunctionToolParam
from PIL import Image
from pydantic import TypeAdapter

from forge.integrations import autogen, langchain
from tests.tools.processes import eventually, new_mark, sleeping

ECHO = (
    'def echo(self: str, config: int = 0, run_manager: int = 0):\n    "Echo."\n    return [self, config, run_manager]'
)


@pytest.fixture
def dot(root):
    Image.new("RGB", (3, 2), "red").save(root / "dot.png")
    return root / "dot.png"


def test_every_schema_is_one_that_the_vendors_take(configure, start):
    configure("python.echo", {"echo.py": ECHO}, function="echo.py:echo")
    schemas = start().schemas()
    assert {"Read", "apply_patch", "exec_command", "request_user_input", "echo"} <= {one.name for one in schemas}
    openai, anthropic = TypeAdapter(ChatCompletionFunctionToolParam), TypeAdapter(ToolParam)
    for schema in schemas:
        Draft202012Validator.check_schema(schema.parameters)
        assert schema.description and schema.parameters["type"] == "object"
        assert not {"anyOf", "oneOf", "allOf"} & set(schema.parameters)
        assert set(schema.parameters.get("required", ())) <= set(schema.parameters["properties"])
        # A key that the type does not know would be dropped.
        assert openai.validate_python(schema.openai(), strict=True) == schema.openai()
        assert anthropic.validate_python(schema.anthropic()).keys() == schema.anthropic().keys()


def test_langchain_converts_the_schemas_without_loss(runtime):
    for tool, schema in zip(langchain.tools(runtime), runtime.schemas(), strict=True):
        function = convert_to_openai_tool(tool)["function"]
        assert (function["name"], function["description"]) == (schema.name, schema.description)
        assert function["parameters"]["properties"] == schema.parameters["properties"]


@pytest.mark.parametrize(
    "invoke", [lambda tool, call: tool.invoke(call), lambda tool, call: asyncio.run(tool.ainvoke(call))]
)
def test_langchain_answers_a_models_tool_calls(configure, start, dot, invoke):
    configure("python.echo", {"echo.py": ECHO}, function="echo.py:echo")
    tools = {tool.name: tool for tool in langchain.tools(start())}
    wanted = {
        "echo": {"self": "a", "config": 1, "run_manager": 2},
        "Write": {"file_path": ".git/config", "content": ""},
        "view_image": {"path": "dot.png"},
    }
    message = AIMessage("", tool_calls=[{"name": name, "args": args, "id": name} for name, args in wanted.items()])
    echoed, refused, seen = (invoke(tools[call["name"]], call) for call in message.tool_calls)
    assert (echoed.tool_call_id, echoed.status, echoed.artifact) == ("echo", "success", {"result": ["a", 1, 2]})
    assert refused.status == "error" and "read-only" in refused.content
    image = seen.content_blocks[1]
    assert (image["type"], image["mime_type"], b64decode(image["base64"])) == ("image", "image/png", dot.read_bytes())


def test_autogens_tool_agent_runs_the_tools(root, runtime):
    async def main():
        agents = SingleThreadedAgentRuntime()
        await ToolAgent.register(agents, "tools", lambda: ToolAgent("Forge", autogen.tools(runtime)))
        agents.start()

        def write(path):
            call = FunctionCall("1", json.dumps({"file_path": path, "content": "hello"}), "Write")
            return agents.send_message(call, AgentId("tools", "default"))

        assert not (await write("a.txt")).is_error
        with pytest.raises(ToolExecutionException) as refused:
            await write(".git/config")
        assert "read-only" in refused.value.content
        await agents.stop()

    asyncio.run(main())
    assert (root / "a.txt").read_text() == "hello"


@pytest.mark.parametrize("make", [autogen.workbench, lambda runtime: StaticWorkbench(autogen.tools(runtime))])
def test_autogens_workbenches_list_and_call(runtime, make):
    async def main():
        async with make(runtime) as bench:
            assert await bench.list_tools() == [schema.openai()["function"] for schema in runtime.schemas()]
            return [await bench.call_tool("Bash", {"command": f"echo hi; exit {status}"}) for status in (0, 3)]

    good, bad = asyncio.run(main())
    assert (good.is_error, bad.is_error) == (False, True) and "hi" in good.to_text() and "hi" in bad.to_text()


def test_the_workbench_returns_images(runtime, dot):
    seen = asyncio.run(autogen.workbench(runtime).call_tool("view_image", {"path": "dot.png"}))
    assert seen.result[1].content.image.getpixel((2, 1)) == (255, 0, 0)


@pytest.mark.parametrize("framework", ["langchain", "autogen"])
def test_a_cancellation_ends_the_command(runtime, framework):
    word, token = new_mark(), CancellationToken()
    arguments = {"command": f"sleep {word}"}

    async def main():
        if framework == "autogen":
            call = asyncio.create_task(autogen.workbench(runtime).call_tool("Bash", arguments, token))
        else:
            bash = next(tool for tool in langchain.tools(runtime) if tool.name == "Bash")
            call = asyncio.create_task(bash.ainvoke(arguments))
        await asyncio.to_thread(eventually, lambda: sleeping(word))
        await asyncio.to_thread(token.cancel) if framework == "autogen" else call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert not sleeping(word)

    asyncio.run(main())


@pytest.mark.parametrize("extra", ["langchain", "autogen"])
def test_a_missing_extra_says_how_to_install_it(extra):
    code = f"import sys; sys.modules['{extra}_core'] = None; import forge.integrations.{extra}"
    assert (
        f"pip install '.[{extra}]'"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
