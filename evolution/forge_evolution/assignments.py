"""What an agent is given for one case: a task, and the files that its workspace starts with."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from forge.protocol.files import File, Files, is_confined
from forge.protocol.json_values import parse_json
from forge.protocol.mistakes import mistake, quoted
from forge_evolution.cases import CaseTable
from forge_evolution.cases.table import is_blank
from forge_evolution.running.settings import RunnerSettings

FILES = "files"
# Linux takes no longer an argument.
MAX_TASK_BYTES = 128_000


class Assignment(NamedTuple):
    task: str
    files: Files


class Assignments:
    """Building one checks every case. `freeze` takes a folder's name and who names it, and gives the files in it."""

    def __init__(
        self,
        settings: RunnerSettings,
        table: CaseTable,
        visible: Mapping[str, tuple[str, ...]],
        suite_file: str,
        freeze: Callable[[str, str], Files],
    ) -> None:
        self._task = table.column(settings.task, f"runner.task in {suite_file}")
        if self._task not in visible:
            what = f"runner.task names {quoted(self._task)}, which is hidden from the runner."
            raise mistake(suite_file, what, "Keep the task and the expected answer in different columns.")
        self._column = next((column for column, names in visible.items() if FILES in names), FILES)
        self._common = freeze(settings.workspace, "runner.workspace") if settings.workspace else {}
        self._folders: dict[str, Files] = {}
        for case in table.cases:
            task, cell = case.values.get(self._task), case.values.get(self._column)
            if is_blank(task) or not isinstance(task, str) or "\0" in task or len(task.encode()) > MAX_TASK_BYTES:
                what = f"{quoted(self._task)} is not a text of 1 to {MAX_TASK_BYTES:,} bytes."
                raise mistake(case.place, what, "Say there what the agent is to do.")
            if self._column in visible and (name := _folder_name(cell)) and name not in self._folders:
                self._folders[name] = freeze(name, case.place)
            try:
                files = self.of({column: case.values[column] for column in visible if column in case.values}).files
            except ValueError as error:
                cure = 'Name a folder there, or give each file\'s text: {"notes/a.txt": "..."}.'
                raise mistake(case.place, f"{quoted(self._column)}: {error}.", cure) from None
            if both := clash(files):
                raise mistake(case.place, f"{quoted(both)} is both a file and a folder.", "Rename one of them.")

    def of(self, inputs: Mapping[str, Any]) -> Assignment:
        cell = inputs.get(self._column)
        own = {} if is_blank(cell) else self._folders[name] if (name := _folder_name(cell)) else _written(cell)
        return Assignment(inputs[self._task], {**self._common, **own})


def clash(paths: Iterable[str]) -> str | None:
    """A path that is a file, and also the folder of another."""
    known = set(paths)
    folders = (path[:end] for path in known for end, letter in enumerate(path) if letter == "/")
    return next((folder for folder in folders if folder in known), None)


def _folder_name(cell: object) -> str | None:
    return cell.strip() if isinstance(cell, str) and not cell.lstrip().startswith("{") else None


def _written(cell: object) -> Files:
    texts = parse_json(cell) if isinstance(cell, str) else cell
    if not isinstance(texts, dict):
        raise ValueError("it is neither a folder nor a mapping")
    for path, text in texts.items():
        if not is_confined(path) or len(path.encode()) > 255:
            raise ValueError(f"{quoted(path)} is not a path inside the agent's workspace")
        if not isinstance(text, str):
            raise ValueError(f"the content of {quoted(path)} is not text; quote it")
    return {path: File(text.encode(), text.startswith("#!")) for path, text in texts.items()}
