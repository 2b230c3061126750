"""What every scorer takes and gives."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol, Self

from pydantic import ConfigDict, Field, model_validator

from forge.protocol.records import Settings
from forge.workspace.config import WorkspacePath
from forge_evolution.cases import Case, CaseTable

Share = Annotated[float, Field(ge=0, le=1)]


class Services(Protocol):
    async def ask(self, provider: str, messages: list[dict[str, str]]) -> str:
        """A judge's model call."""

    async def call(self, function: str, output: str, case: Mapping[str, Any]) -> Any:
        """The JSON result of the user's "file.py:name", run in a sandbox. Raises ForgeError if it crashed."""

    def read(self, path: str) -> str:
        """A file that the agent left in its workspace. Raises Unscorable if there is none."""

    async def shell(self, command: str, given: str, timeout: float) -> tuple[int, str]:
        """The status and output of a command, run in that workspace. Raises Unscorable past a limit."""


class Attempt(NamedTuple):
    output: str
    seconds: float
    cost: float | None
    calls: Sequence[dict[str, Any]] = ()
    """The tools that the model asked for, each with its `name` and `arguments`."""


class Trial(NamedTuple):
    """An attempt, with all else that a scorer may need."""

    output: str
    seconds: float
    cost: float | None
    calls: Sequence[dict[str, Any]]
    case: Case
    services: Services


class Result(NamedTuple):
    passed: bool
    score: float
    note: str = ""


PASS = Result(True, 1.0)
FAIL = Result(False, 0.0)


def failure(note: str) -> Result:
    return Result(False, 0.0, note)


def grade(score: float, threshold: float | None, passed: bool | None = None, note: str = "") -> Result:
    """A score passes if it meets the threshold and its giver did not fail it. With neither, only 1 passes."""
    if threshold is not None:
        return Result(passed is not False and score >= threshold, score, note)
    return Result(score == 1 if passed is None else passed, score, note)


class Unscorable(Exception):
    """The output is past a limit, so nothing is known of it. The check fails, negated or not."""


class Scorer(Settings):
    """One [[scorers]] table or one assertion of a case."""

    model_config = ConfigDict(serialize_by_alias=True)

    type: str
    """Each type may take the further keys that are listed for it."""
    name: str = ""
    """The metric's name. Left out, the type."""
    negate: bool = False
    """Swaps pass and fail. A graded score becomes 1 minus itself."""
    of: Literal["answer", "tool_calls"] = "answer"
    """With `tool_calls`, the output is the model's calls as a JSON list of `{name, arguments}`."""
    file: WorkspacePath | None = None
    """Scores this file of an agent's workspace, in place of the answer."""

    @model_validator(mode="before")
    @classmethod
    def _name_after_the_type(cls, data: Any) -> Any:
        return {"name": data.get("type")} | data if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _score_one_thing(self) -> Self:
        if self.file and self.of != "answer":
            raise ValueError("give 'file' or 'of', not both.")
        return self

    @property
    def needs_workspace(self) -> bool:
        return self.file is not None

    @property
    def is_graded(self) -> bool:
        return False

    def prepare(self, expected: Any) -> Any:
        """The form of an expected value that `check` takes. Raises ValueError if it is unusable."""
        return expected

    def resolve(self, table: CaseTable, wanted_by: str) -> Self:
        """This scorer, with the columns that it names spelt as the table spells them."""
        return self

    @property
    def providers(self) -> tuple[str, ...]:
        return ()

    @property
    def functions(self) -> tuple[str, ...]:
        return ()

    @abstractmethod
    async def check(self, trial: Trial, expected: Any) -> Result: ...


class Comparison(Scorer):
    """A scorer that can be given the right answer."""

    needs_expected: ClassVar[bool] = True

    expected: str | None = None
    """The column that holds each case's answer. The runner never sees it."""
    value: Any = None
    """One answer for every case, in place of `expected`."""

    @model_validator(mode="after")
    def _have_one_source(self) -> Self:
        if self.expected is not None and self.value is not None:
            raise ValueError("give 'expected' (a column) or 'value' (the same for every case), not both.")
        if self.needs_expected and self.expected is None and self.value is None:
            raise ValueError("add 'expected' (a column) or 'value' (the same for every case).")
        return self

    def resolve(self, table: CaseTable, wanted_by: str) -> Self:
        if self.expected is None:
            return self
        return self.model_copy(update={"expected": table.column(self.expected, wanted_by)})
