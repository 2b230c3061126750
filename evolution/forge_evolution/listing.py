"""Writes down which tests a suite has, so that one that later goes missing is noticed."""

import csv
import io
from collections.abc import Sequence

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import File, Files, select
from forge.protocol.mistakes import mistake
from forge.protocol.records import Record
from forge.workspace.restore import follow
from forge.workspace.settings import parse_toml
from forge.workspace.sources import Source, working_files
from forge_evolution.candidates import read_target
from forge_evolution.cases import read_cases
from forge_evolution.context import Capability, Context
from forge_evolution.judge import Judge, places, suite_file
from forge_evolution.running.bench import Bench
from forge_evolution.running.junit import PASSED, SKIPPED
from forge_evolution.running.trusted_tests import TrustedTests
from forge_evolution.suite import Suite
lazy from forge.workers.background import run_blocking


class Listed(Record):
    file: str
    tests: int
    added: list[str]
    failing: list[str]
    """Listed, and failed, skipped or missing in the working files."""
    skipped: list[str]


def list_tests(context: Context, target: str) -> Listed:
    """Only adds. Dropping a test weakens the judge, so that is left to a person."""
    context.require(Capability.REGISTER)
    workspace = context.workspace
    config, on_disk = workspace.config(), working_files(workspace)
    path = _cases_file(suite_file(config.target(target).suite), on_disk)
    old = on_disk([path])
    table = read_cases(old[path].data, path) if old else None
    if table and table.columns != ("id",):
        raise mistake(path, "it has other columns than `id`, which would be lost.", "Add the new tests yourself.")
    known = [case.id for case in table.cases] if table else []

    def source(patterns: Sequence[str]) -> Files:
        # A judge cannot be read without a case.
        return {**select(_written(path, ["none"]), patterns), **on_disk(patterns)}

    judge = Judge(target, config, source)
    files = read_target(workspace, config, judge, on_disk)
    with Bench(workspace, config.sandbox, judge.suite.runner) as bench:
        run = run_blocking(TrustedTests(bench, judge, files).run_all())
    skipped = [test for test, outcome in run.outcomes.items() if outcome.status == SKIPPED]
    added = sorted(run.outcomes.keys() - {*known, *skipped, ""})
    if run.error or not (known or added):
        problem = run.error or "every test was skipped"
        raise mistake(judge.suite_file, f"the tests gave no result: {problem}", "Correct runner.command.")
    if added and follow(workspace.root, old, _written(path, known + added)).kept:
        raise ForgeError(Code.CONFLICT, f"{path} changed while this ran.", hint="Run it again.")
    passed = {test for test, outcome in run.outcomes.items() if outcome.status == PASSED}
    return Listed(
        file=path,
        tests=len(known + added),
        added=added,
        failing=[test for test in known + added if test not in passed],
        skipped=sorted(set(skipped) - set(known)),
    )


def _cases_file(file: str, source: Source) -> str:
    if not (found := source([file]).get(file)):
        raise ForgeError(Code.VALIDATION, f"{file} does not exist.", hint="Create it, or correct .pulsing/forge.toml.")
    suite = parse_toml(Suite, found.data, file)
    spellings = places(file, suite.cases)
    if suite.runner.type != "tests" or not (spellings and suite.cases.endswith(".csv")):
        cure = 'Set cases = "tests.csv", and type = "tests" under [runner].'
        raise mistake(file, "this is not a suite of tests with a CSV file to list them in.", cure)
    return next((place for place in spellings if source([place])), spellings[0])


def _written(path: str, tests: Sequence[str]) -> Files:
    text = io.StringIO("id\n")
    text.seek(0, io.SEEK_END)
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows([test] for test in tests)
    return {path: File(text.getvalue().encode())}
