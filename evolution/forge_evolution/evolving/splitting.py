"""Setting some of a suite's cases aside for a search."""

import csv
import io
import json
import math
import posixpath
import random
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import tomlkit

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import File, Files, select
from forge.protocol.records import Record
from forge.protocol.text import counted
from forge.workspace.restore import follow
from forge.workspace.sources import Source, working_files
from forge_evolution.cases import Case, read_cases
from forge_evolution.cases.columns import ASSERT, MUST_PASS
from forge_evolution.context import Capability, Context
from forge_evolution.evolving.likeness import marks
from forge_evolution.evolving.train import LEAST_CASES, answer_column, require_separable
from forge_evolution.judge import Judge


class Split(Record):
    target: str
    source: str
    """The file that held them all. It is left as it is."""
    cases_file: str
    cases: int
    train_file: str
    train: int


def split(context: Context, target: str, share: float = 0.5, *, seed: int = 0) -> Split:
    """Writes about `share` of the cases to a train file and the rest to a new file, and has the suite name the two."""
    context.require(Capability.REGISTER)
    workspace = context.workspace
    config = workspace.config()
    judge = Judge(target, config, working_files(workspace))
    require_separable(judge)
    if judge.suite.train:
        message = f"{judge.suite_file} has train cases already, in {judge.suite.train}."
        raise ForgeError(Code.VALIDATION, message, hint=f"Search with them: forge evolve {target} --max-calls N")
    aside = _set_aside(judge, share, random.Random(seed)) if 0 < share < 1 else set()
    gate, train = ([c for n, c in enumerate(judge.table.cases) if (n in aside) is side] for side in (False, True))
    if min(len(gate), len(train)) < LEAST_CASES:
        raise ForgeError(
            Code.VALIDATION,
            f"That would leave {counted(len(gate), 'gate case')} and {counted(len(train), 'train case')}, "
            f"and each side needs at least {LEAST_CASES}.",
            hint="Add cases, or choose another --train between 0 and 1. Cases with the same inputs stay together, "
            "and must-pass cases stay in the gate.",
        )

    folder, written = posixpath.dirname(judge.suite_file), {}
    old = judge.files[judge.suite_file]
    suite = tomlkit.parse(old.data.decode("utf-8-sig"))
    for key, stem, cases in (("cases", "gate", gate), ("train", "train", train)):
        suite[key], data = _encode(stem, cases, judge.cases_file)
        written[path := posixpath.join(folder, suite[key])] = File(data)
        if (workspace.root / path).exists() and (workspace.root / path).read_bytes() != data:
            raise ForgeError(Code.VALIDATION, f"{path} exists already.", hint="Move it away, and run this again.")
    # The suite comes last, so that it never names a file that is not there.
    edited = {judge.suite_file: old._replace(data=tomlkit.dumps(suite).encode())}
    _require_set_aside(Judge(target, config, _with({**written, **edited}, judge.source)), judge.cases_file)
    if kept := follow(workspace.root, {}, written).kept or follow(workspace.root, {judge.suite_file: old}, edited).kept:
        raise ForgeError(Code.CONFLICT, f"{kept[0]} changed while this ran.", hint="Run it again.")
    cases_file, train_file = written
    return Split(
        target=target,
        source=judge.cases_file,
        cases_file=cases_file,
        cases=len(gate),
        train_file=train_file,
        train=len(train),
    )


def _with(files: Files, source: Source) -> Source:
    return lambda patterns: {**source(patterns), **select(files, patterns)}


def _require_set_aside(judge: Judge, source: str) -> None:
    """Only the file that a suite names as its cases is kept from versions, and the old one has every answer too."""
    if source in judge.files:
        raise ForgeError(
            Code.VALIDATION,
            f"After a split, {source} would still be among the judge's files, with its answers no longer hidden.",
            hint=f"Narrow what takes it in: runner.files or scorer_files in {judge.suite_file}, or a provider's files.",
        )


def _set_aside(judge: Judge, share: float, rng: random.Random) -> set[int]:
    """The same share of each slice or answer. Copies of a case stay together, and must-pass cases in the gate."""
    cases, column = judge.table.cases, judge.slice_column or answer_column(judge) or ""
    groups: list[list[int]] = []
    group_of: dict[Hashable, list[int]] = {}
    for index, own in enumerate(marks(judge)):
        if (group := next((group_of[mark] for mark in own if mark in group_of), None)) is None:
            groups.append(group := [])
        group.append(index)
        group_of |= dict.fromkeys(own, group)
    free = [group for group in groups if not any(cases[index].must_pass for index in group)]
    free.sort(key=lambda group: (str(cases[group[0]].values.get(column)), rng.random()))
    start = rng.random()
    taken = (
        group for n, group in enumerate(free) if math.floor(start + (n + 1) * share) > math.floor(start + n * share)
    )
    return {index for group in taken for index in group}


def _encode(stem: str, cases: Sequence[Case], source: str) -> tuple[str, bytes]:
    """A table stays a table, if it reads back the same."""
    rows: list[dict[str, Any]] = [
        case.values
        | ({MUST_PASS: True} if case.must_pass else {})
        | ({ASSERT: case.assertions} if case.assertions else {})
        for case in cases
    ]
    if source.lower().endswith((".csv", ".tsv")):
        writer = csv.DictWriter(
            text := io.StringIO(), list({name: None for row in rows for name in row}), lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(rows)
        name, data = f"{stem}.csv", text.getvalue().encode()
        with suppress(ForgeError):
            if [case[2:] for case in read_cases(data, name).cases] == [case[2:] for case in cases]:
                return name, data
    return f"{stem}.jsonl", "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
