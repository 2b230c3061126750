"""Python assertions: which files they need, found by parsing them and never by importing them."""

import ast
import re
import sys
import textwrap
import warnings
from pathlib import Path
from typing import Any

from forge_evolution.promptfoo.gaps import Findings, Untranslatable
from forge_evolution.promptfoo.project import Project, is_reference
from forge_evolution.promptfoo.python_assertions import UNAVAILABLE

_READS_MORE = re.compile(rf"\b(?:context|ctx)(?:\[|\.get\()\s*['\"]({'|'.join(UNAVAILABLE)})['\"]")


class Functions:
    def __init__(self, project: Project, findings: Findings) -> None:
        self._project, self._findings = project, findings
        self._reached: dict[Path, dict[Path, str]] = {}
        self.files: set[str] = set()
        self.words: set[str] = set()
        """All that the code mentions, among it the vars that hold answers."""
        self.in_use = False

    def arguments(self, value: str, where: str) -> dict[str, Any]:
        """Tells python_assertions.py what to run."""
        sources: dict[Path, str] = {}
        if is_reference(value):
            file, _, function = value.removeprefix("file://").partition(":")
            path = self._project.find(file, where)
            if path not in self._reached:
                self._reached[path] = self._reach(path, path.parent, {})
            sources = self._reached[path]
            code = "\n".join(sources.values())
            arguments = {"file": self._project.name(path), "function": function or "get_assert"}
            if not re.search(rf"\b{re.escape(arguments['function'].split('.')[0])}\b", sources[path]):
                raise Untranslatable("python", f"{arguments['file']} has no '{arguments['function']}'.")
        else:
            code, arguments = value, {"code": value}
            _parse(f"def _():\n{textwrap.indent(code, ' ')}" if "\n" in code else f"return {code}")
        if found := _READS_MORE.search(code):
            raise Untranslatable("python", f"Forge gives an assertion 'vars' and 'config', and not '{found[1]}'.")
        self.files |= set(map(self._project.name, sources))
        self.words |= set(re.findall(r"\w+", code))
        self.in_use = True
        return arguments

    def _reach(self, path: Path, top: Path, found: dict[Path, str]) -> dict[Path, str]:
        """The file, and the modules beside it that it imports."""
        found[path] = self._project.text(path)
        for node in ast.walk(_parse(found[path])):
            if isinstance(node, ast.Import):
                modules = [alias.name.partition(".")[0] for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules = [(node.module or "").partition(".")[0]]
            else:
                continue
            for module in modules:
                own = [*top.glob(f"{module}.py"), *top.glob(f"{module}/**/*.py")]
                if not own and module not in sys.stdlib_module_names:
                    self._findings.note(f"Set scorer_python in suite.toml to a Python that has '{module}'.")
                for file in own:
                    if (file := self._project.find(str(file), self._project.name(path))) not in found:
                        self._reach(file, top, found)
        return found


def _parse(code: str) -> ast.AST:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise Untranslatable("python", "The code is not valid Python.") from None
