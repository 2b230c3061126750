"""A `tool_schema` target: the functions that a model is offered, in JSON or YAML, in any of the usual spellings."""

import json
import re
from typing import Any, Literal

from pydantic import StrictBool, field_validator

from forge.protocol.conversation import ToolSchema
from forge.protocol.decoding import decode_data
from forge.protocol.files import Files
from forge.protocol.json_values import read_json
from forge.protocol.mistakes import mistake, quoted
from forge.protocol.records import Settings
from forge.workspace.settings import validate
from forge_evolution.scorers.structure import compile_schema
lazy from forge.protocol.yaml_values import parse_yaml

MAX_TOOLS = 128
MAX_BYTES = 2**20

_SPELLINGS = {"input_schema": "parameters", "inputSchema": "parameters"}
_SHAPE = 'Write a list of tools: [{"name": ..., "description": ..., "parameters": {"type": "object", ...}}].'


class _Tool(Settings):
    type: Literal["function", "custom"] = "function"
    name: str
    description: str = ""
    parameters: dict[str, Any]
    strict: StrictBool = False

    @field_validator("name")
    @classmethod
    def _fit_every_api(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise ValueError("use up to 64 letters, digits, '_' and '-'.")
        return name

    @field_validator("parameters")
    @classmethod
    def _describe_an_object(cls, schema: dict[str, Any]) -> dict[str, Any]:
        compile_schema(json.dumps(schema))
        if schema.get("type") != "object":
            raise ValueError('its "type" must be "object".')
        if "properties" in schema and (absent := set(schema.get("required", ())) - schema["properties"].keys()):
            raise ValueError(f"{quoted(min(absent))} is required, and is not among its properties.")
        return schema


def read_tools(files: Files) -> list[ToolSchema]:
    tools: dict[str, ToolSchema] = {}
    for path in sorted(files):
        for number, entry in enumerate(_entries(path, files[path].data), 1):
            where = f"{path}, tool {number}"
            tool = validate(_Tool, _plain(entry, where), where)
            if tool.name in tools:
                raise mistake(where, f"there is a tool {quoted(tool.name)} already.", "Rename or delete one of them.")
            if len(tools) == MAX_TOOLS:
                raise mistake(where, f"there are more than {MAX_TOOLS} tools.", "Offer fewer.")
            tools[tool.name] = ToolSchema(**tool.model_dump(exclude={"type"}))
    return list(tools.values())


def _entries(path: str, data: bytes) -> list[Any]:
    suffix = path.rpartition(".")[2].lower()
    if suffix not in ("json", "yaml", "yml") or len(data) > MAX_BYTES:
        raise mistake(path, "a file of tools is JSON or YAML, of up to 1 MB.", "Convert it, or leave it out.")
    value = (read_json if suffix == "json" else parse_yaml)(decode_data(data, path), path)
    if isinstance(value, dict):
        value = value["tools"] if value.keys() == {"tools"} else [value]
    if not (isinstance(value, list) and value):
        raise mistake(path, "there are no tools.", _SHAPE)
    return value


def _plain(entry: Any, where: str) -> dict[str, Any]:
    if isinstance(entry, dict) and entry.keys() == {"type", "function"} and entry["type"] == "function":
        entry = entry["function"]
    if not isinstance(entry, dict):
        raise mistake(where, "this is not a tool.", _SHAPE)
    if entry.get("type", "function") not in ("function", "custom"):
        what = f"the vendor would run a tool of type {quoted(entry['type'])}, and could reach other hosts."
        raise mistake(where, what, "A target holds only functions. Move it to the provider's params.")
    plain: dict[str, Any] = {_SPELLINGS.get(key) or key: value for key, value in entry.items()}
    if len(plain) < len(entry):
        raise mistake(where, "it has two schemas.", "Keep only 'parameters'.")
    return plain
