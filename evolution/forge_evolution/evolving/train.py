"""A suite's train cases, under a judge from which the gate cases are gone."""

import tomllib
from typing import Any, NamedTuple

import tomli_w

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import File
from forge_evolution.evolving.likeness import marks, pooled
from forge_evolution.judge import Judge
from forge_evolution.scorers.scorer import Comparison
from forge_evolution.views.wording import as_text

LEAST_CASES = 4

# What these expect is itself a right reply, where others expect a pattern, a list or a rubric's reference.
_EXPECT_A_REPLY = {"equals", "contains", "starts_with", "numeric", "json", "edit_distance", "token_f1"}


class Example(NamedTuple):
    id: str
    inputs: dict[str, Any]
    expected: dict[str, Any]
    """The columns that a version never sees."""
    answer: str | None
    """A reply that the deciding scorer accepts, if the case holds one."""


class Train:
    """All that a search is built on. It keeps no reference to the gate's judge, so it has nothing to leak."""

    def __init__(self, gate: Judge) -> None:
        self.judge = judge = _train_judge(gate)
        unseen, cases = pooled(marks(gate)), judge.table.cases
        kept = {case.id: case for case, own in zip(cases, marks(judge), strict=True) if own.isdisjoint(unseen)}
        self.left_out = [case.place for case in cases if case.id not in kept]
        """Train cases that are gate cases too."""
        if len(kept) < LEAST_CASES:
            raise ForgeError(
                Code.VALIDATION,
                f"A search needs {LEAST_CASES} train cases that are not in {gate.cases_file} too, "
                f"and {judge.cases_file} has {len(kept)}.",
                hint=f"Add some, or remove `train` from {gate.suite_file} and run: forge split {gate.name}",
            )
        judge.table = judge.table._replace(cases=list(kept.values()))
        self.cases = kept
        self.metric = judge.policy.deciding_metric(judge.scoring.graded)
        column = answer_column(judge)
        self.examples = []
        for case in kept.values():
            visible = judge.inputs(case)
            inputs = {name: value for name, value in case.values.items() if name in visible}
            expected = {name: value for name, value in case.values.items() if name not in visible}
            self.examples.append(Example(case.id, inputs, expected, as_text(case.values[column]) if column else None))


def answer_column(judge: Judge) -> str | None:
    metric = judge.policy.deciding_metric(judge.scoring.graded)
    for scorer in judge.suite.scorers:
        if scorer.name == metric and scorer.type in _EXPECT_A_REPLY and not scorer.negate:
            named = scorer.expected if isinstance(scorer, Comparison) else None
            return named and judge.table.column(named, judge.suite_file)
    return None


def require_separable(judge: Judge) -> None:
    if judge.suite.runner.type == "tests":
        raise ForgeError(
            Code.VALIDATION,
            f"{judge.suite_file} runs tests. Code under test can read them all, so none is hidden from a search.",
            hint="Make the change another way, and judge it with `forge eval run`.",
        )


def _train_judge(gate: Judge) -> Judge:
    require_separable(gate)
    if not gate.suite.train:
        raise ForgeError(
            Code.VALIDATION,
            f"{gate.suite_file} names no train cases, and a search may not see the cases that judge its result.",
            hint=f'Set some aside: forge split {gate.name}   Or add a file of others there: train = "train.csv"',
        )
    suite = tomllib.loads(gate.files[gate.suite_file].data.decode("utf-8-sig"))
    suite["cases"] = suite.pop("train")
    suite.pop("slice_by", None)
    files = {**gate.files, gate.suite_file: File(tomli_w.dumps(suite).encode())}
    if gate.train_file != gate.cases_file:
        # Emptied rather than removed, in case a scorer's files name it.
        files[gate.cases_file] = File(b"")
    judge = Judge.thaw(gate.name, files)
    # What only the gate cases name is no secret of this judge's, and a wide `runner.files` would sweep it up.
    judge.runner_files = gate.runner_files
    # So that `runner.read_only` is refused before the search if it shows the gate's file, and not only at the proof.
    judge.files.setdefault(gate.cases_file, File(b""))
    return judge
