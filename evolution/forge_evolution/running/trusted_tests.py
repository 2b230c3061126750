"""The tests runner: the judge's tests are run on a version's code, and each test is a case."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from forge.protocol.errors import ForgeError
from forge.protocol.files import Files, covers
from forge.protocol.mistakes import mistake, quoted
from forge.sandbox import Completed
from forge.sandbox.process import MAX_OUTPUT
from forge.tools.disk import open_real, read_all
from forge.workers.worker import Answer
from forge_evolution.judge import Judge
from forge_evolution.running import junit
from forge_evolution.running.access import declared_access
from forge_evolution.running.bench import Bench
from forge_evolution.running.commands import execute, located
from forge_evolution.running.junit import FAILED, PASSED, Outcome
from forge_evolution.running.runner import Output
from forge_evolution.running.settings import REPORT

MAX_REPORTS = 10_000


class Run(NamedTuple):
    outcomes: dict[str, Outcome]
    seconds: float = 0.0
    error: str | None = None
    """Why no test has a result."""
    doubt: str | None = None
    """Why the passes do not count."""


class TrustedTests:
    # One run at a time, so that neither side is timed while the other takes its processor.
    lanes = 1

    def __init__(self, bench: Bench, judge: Judge, files: Files) -> None:
        self._bench, self._judge, self._settings = bench, judge, judge.suite.runner
        self._access = declared_access(bench, judge, files)
        self._files = {**files, **judge.runner_files}
        self._runs: dict[int, Run] = {}
        self._turn = asyncio.Lock()
        for folder in self._settings.writable:
            if held := [path for path in self._files if covers([folder], path) or covers([path], folder)]:
                what = f"runner.writable names {folder}, which would let the code change {held[0]}."
                raise mistake(judge.suite_file, what, "Name only folders for build output.")

    async def prepare(self, inputs: Sequence[dict[str, Any]]) -> list[Answer]:
        return [Answer(str(values["id"]).strip()) for values in inputs]

    async def run(self, prepared: Any, repeat: int) -> Output:
        async with self._turn:
            if repeat not in self._runs:
                self._runs[repeat] = await self.run_all()
        run = self._runs[repeat]
        if run.error:
            return Output(error=run.error, seconds=run.seconds)
        outcome = run.outcomes.get(prepared)
        if outcome is None or (outcome.status == PASSED and run.doubt):
            outcome = Outcome("not counted" if outcome else "missing", run.doubt or "the report has no such test")
        return Output(str(outcome), seconds=run.seconds)

    async def run_all(self) -> Run:
        bench, settings = self._bench, self._settings
        python = bench.interpreter(settings.python)
        with bench.scratch(self._files) as folder, bench.scratch({}) as results:
            self._access.link(folder, bench.root)
            writable = [folder / path for path in settings.writable]
            for path in writable:
                path.mkdir(parents=True, exist_ok=True)
            profile = bench.profile(folder, python, self._access.readable, {"CI": "true", "PYTHONHASHSEED": "0"})
            argv, profile = located(bench.root, self._judge, replace(profile, writable=(results, *writable)), python)
            report, start = results / "report.xml", time.monotonic()
            argv = [word.replace(REPORT, str(report)) for word in argv]
            done = await execute(bench.sandbox, argv, profile, b"", settings.timeout, max_output=MAX_OUTPUT)
            run = Run({}, error=done) if isinstance(done, str) else self._read(report, done)
            return run._replace(seconds=time.monotonic() - start)

    def _read(self, report: Path, done: Completed) -> Run:
        said = (done.stdout[-500:] + done.stderr[-500:]).decode(errors="replace").strip()
        ending = f"exit status {done.returncode}: {said}".removesuffix(": ")
        try:
            outcomes = junit.read_reports(_reports(report))
        except (ValueError, OSError, ForgeError) as error:
            return Run({}, error=f"the JUnit report cannot be used ({error}); {ending}")
        if not outcomes:
            return Run({}, error=f"no test was reported; {ending}")
        failed = [test for test, outcome in outcomes.items() if outcome.status == FAILED]
        listed = {case.id for case in self._judge.table.cases}
        if unlisted := [test for test in failed if test not in listed and not self._judge.may_fail(test)]:
            doubt = f"{quoted(unlisted[0])}, which the suite does not list, {outcomes[unlisted[0]]}"
            return Run(outcomes, doubt=doubt)
        return Run(outcomes, doubt=f"no test failed, yet {ending}" if done.returncode and not failed else None)


def _reports(report: Path) -> list[bytes]:
    """One file, or a folder of them. The sandbox made them, so a link or a pipe among them is an error."""
    paths = sorted(report.rglob("*.xml")) if report.is_dir(follow_symlinks=False) else [report]
    if len(paths) > MAX_REPORTS:
        raise ValueError(f"there are over {MAX_REPORTS:,} files")
    reports, room = [], junit.MAX_BYTES
    for path in paths:
        with open_real(str(path), "it") as file:
            reports.append(read_all(file, "it", junit.MAX_BYTES))
        if (room := room - len(reports[-1])) < 0:
            raise ValueError(f"it is larger than {junit.MAX_BYTES >> 20} MiB")
    return reports
