"""A promptfoo project's files, read as data. Nothing here runs any of them."""

import glob
import os
import re
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import unquote

import yaml

from forge.protocol.decoding import decode_exactly
from forge.protocol.json_values import MAX_DEPTH, check_value, read_json
from forge.protocol.mistakes import mistake, quoted
from forge.protocol.yaml_values import parse_yaml
from forge_evolution.cases.files import MAX_BYTES

SCHEME = "file://"
YAML = (".yaml", ".yml")
DATA = (*YAML, ".json")
CODE = re.compile(r"\.(py|[cm]?[jt]s|rb|go|sh)(:[\w.]+)?$")
MAX_VALUES = 2_000_000

_NUMBER = re.compile(r"([-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|0x[0-9a-fA-F]+|0o[0-7]+)\Z")


class _CoreSchema(yaml.CSafeLoader):
    """YAML 1.2's plain values, as promptfoo reads them: `no` is text, and `007` is 7."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}


def _number(_: _CoreSchema, node: yaml.Node) -> float:
    number = float(int(node.value, 0)) if node.value.startswith(("0x", "0o")) else float(node.value)
    return int(number) if number.is_integer() else number


for _tag, _pattern in {"null": "~|null|Null|NULL|", "bool": "true|True|TRUE|false|False|FALSE", "merge": "<<"}.items():
    _CoreSchema.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"({_pattern})\Z"), None)
_CoreSchema.add_implicit_resolver("!number", _NUMBER, None)
_CoreSchema.add_constructor("!number", _number)


def parse_data(text: str, where: str) -> Any:
    # Read once for its limits and its messages, which the loader lacks.
    parse_yaml(text, where)
    try:
        value = yaml.load(text, _CoreSchema)
        check_value(value)
    except (ValueError, OverflowError, yaml.YAMLError) as error:
        raise mistake(where, "a value cannot be read as JSON data.", "Quote it if it is text.") from error
    return value


def is_reference(value: object) -> bool:
    return isinstance(value, str) and value.startswith(SCHEME)


def listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


class Project:
    def __init__(self, root: Path, config: Path) -> None:
        self.root, self.folder = root, config.parent
        self._room = MAX_VALUES
        self._documents: dict[Path, Any] = {}
        self.file = self.name(self.find(str(config), "The config"))
        if config.suffix.lower() not in DATA:
            raise mistake(self.file, "Forge does not run a config's code.", "Write it out as YAML or JSON.")
        if not isinstance(document := self.data(config), dict):
            raise mistake(self.file, "this is not a promptfoo config.", "It needs 'prompts', 'providers' and 'tests'.")
        self.config: dict[str, Any] = self.dereference(document, config)

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def find(self, reference: str, where: str, folder: Path | None = None) -> Path:
        """What is read here ends up in the suite, so it must be a file that the workspace may hold."""
        written = reference.removeprefix(SCHEME)
        if "\0" in written or not os.path.isfile(path := (folder or self.folder) / written):
            raise mistake(where, f"there is no file {quoted(written)}.", "Correct the path.")
        if not (path := path.resolve()).is_relative_to(self.root):
            cure = "Move it inside, or run this in a folder above it."
            raise mistake(where, f"{quoted(written)} is outside the workspace, {self.root}.", cure)
        if re.fullmatch(r"\.env(\..*)?", path.name) or ".git" in path.relative_to(self.root).parts:
            raise mistake(where, f"{quoted(written)} may hold secrets.", "Put the text in another file.")
        return path

    def find_all(self, reference: str, where: str, folder: Path | None = None) -> list[Path]:
        folder, pattern = folder or self.folder, reference.removeprefix(SCHEME)
        names = [pattern]
        if not os.path.isfile(folder / pattern) and "\0" not in pattern:
            found = {name for one in _alternatives(pattern) for name in glob.glob(one, root_dir=folder, recursive=True)}
            names = sorted(name for name in found if (folder / name).is_file()) or names
        return [self.find(name, where, folder) for name in names]

    def text(self, path: Path) -> str:
        if path.stat().st_size > MAX_BYTES:
            raise mistake(self.name(path), f"the file is larger than {MAX_BYTES // 2**20} MB.", "Split it.")
        return decode_exactly(path.read_bytes(), self.name(path))

    def data(self, path: Path) -> Any:
        if path not in self._documents:
            self._documents[path] = self._parse(path)
        return self._documents[path]

    def _parse(self, path: Path) -> Any:
        text, name = self.text(path), self.name(path)
        if path.suffix.lower() == ".jsonl":
            lines = enumerate(text.split("\n"), 1)
            return [read_json(line, name, number) for number, line in lines if line.strip()]
        return read_json(text, name) if path.suffix.lower() == ".json" else parse_data(text, name)

    def load(self, value: Any, where: str) -> Any:
        """The value, or what its file holds if it names one."""
        if not is_reference(value) or CODE.search(value):
            return value
        path = self.find(value, where)
        return self.data(path) if path.suffix in DATA else self.text(path)

    def load_within(self, value: Any, where: str) -> Any:
        """Loads each file that a structure names, except under `vars`, which have rules of their own."""
        if isinstance(value, list):
            return [self.load_within(item, where) for item in value]
        if isinstance(value, dict):
            return {key: item if key == "vars" else self.load_within(item, where) for key, item in value.items()}
        return self.load(value, where)

    def dereference(self, value: Any, file: Path, depth: int = 0) -> Any:
        self._room -= 1
        if depth > MAX_DEPTH or self._room < 0:
            what = f"a $ref leads back to itself, or the project holds over {MAX_VALUES:,} values."
            raise mistake(self.name(file), what, "Put a recursive schema in a file of its own, and name it by file://.")
        if isinstance(value, list):
            return [self.dereference(item, file, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        reference = value["$ref"] if isinstance(value.get("$ref"), str) else None
        own = {
            # A tool's schema has references of its own.
            key: item if key in ("tools", "functions") else self.dereference(item, file, depth + 1)
            for key, item in value.items()
            if not (reference and key == "$ref")
        }
        if not reference:
            return own
        target = self.dereference(*self._follow(reference, file), depth + 1)
        return target | own if isinstance(target, dict) else target

    def _follow(self, reference: str, file: Path) -> tuple[Any, Path]:
        where = self.name(file)
        other, _, pointer = reference.partition("#")
        file = self.find(other, where, file.parent) if other else file
        value = self.data(file)
        for step in unquote(pointer).split("/")[1:]:
            try:
                value = value[int(step) if isinstance(value, list) else step.replace("~1", "/").replace("~0", "~")]
            except LookupError, ValueError, TypeError:
                raise mistake(where, f"the $ref {quoted(reference)} points at nothing.", "Correct it.") from None
        return value, file


def _alternatives(pattern: str) -> list[str]:
    """Expands one pair of braces, as in tests/*.{yaml,csv}."""
    found = re.fullmatch(r"([^{]*)\{([^{}]*)\}(.*)", pattern)
    return [found[1] + option + found[3] for option in found[2].split(",")] if found else [pattern]
