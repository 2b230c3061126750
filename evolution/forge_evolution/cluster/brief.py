"""All that a node is told of an evaluation. It is what a version's own sandbox gets, so no answer or key is in it."""

import os
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import forge
from forge.cluster.peer import Frame
from forge.protocol.canonical import digest
from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import File, Files, is_confined
from forge.protocol.provider import ProviderConfig
from forge.store.content import Artifact
from forge.workspace.config import TargetConfig
from forge.workspace.layout import Workspace
from forge_evolution.assignments import Assignment, Assignments
from forge_evolution.cases import Case, CaseTable
from forge_evolution.judge import Judge
from forge_evolution.running.access import runner_variables
from forge_evolution.running.job import SIDES, Job, Options
from forge_evolution.running.settings import RunnerSettings
from forge_evolution.suite import Suite

PIECE = 8 * 2**20
_ASSIGNMENT = "\0assignment"

type Listing = dict[str, tuple[str, int, bool]]
"""By path: the hash, the size, and whether it is executable."""


class Shelf:
    """The controller's end. A node can fetch only what a listing has named."""

    def __init__(self) -> None:
        self._blobs: dict[str, bytes] = {}

    def offer(self, files: Files) -> Listing:
        listing = {path: (digest(file.data), len(file.data), file.executable) for path, file in files.items()}
        self._blobs |= {listing[path][0]: file.data for path, file in files.items()}
        return listing

    async def pieces(self, wanted: list[tuple[str, int]]) -> list[str]:
        if any(name not in self._blobs for name, _ in wanted):
            raise ForgeError(Code.PERMISSION_DENIED, "A node asked for a file that it was not given.")
        return [b64encode(self._blobs[name][start : start + PIECE]).decode() for name, start in wanted]


class Fetcher:
    """The node's end. It fetches each content once, and checks it."""

    def __init__(self, ask: Callable[[list[tuple[str, int]]], Awaitable[list[str]]]) -> None:
        self._ask = ask
        self._blobs = {digest(b""): b""}

    async def files(self, listing: Listing) -> Files:
        sizes = {name: size for name, size, _ in listing.values() if name not in self._blobs}
        fetched = {name: bytearray() for name in sizes}
        rounds: list[list[tuple[str, int]]] = []
        room = 0
        for name, size in sizes.items():
            for start in range(0, size, PIECE):
                if room <= 0:
                    rounds.append([])
                    room = PIECE
                rounds[-1].append((name, start))
                room -= size - start
        for wanted in rounds:
            for (name, _), piece in zip(wanted, await self._ask(wanted), strict=True):
                fetched[name] += b64decode(piece)
        self._blobs |= {digest(data): data for data in map(bytes, fetched.values())}
        for path, (name, _, _) in listing.items():
            if name not in self._blobs or not is_confined(path):
                raise ForgeError(Code.STORAGE_ERROR, f"{path} is not the file that the controller named.")
        return {path: File(self._blobs[name], executable) for path, (name, _, executable) in listing.items()}


def write_brief(job: Job, shelf: Shelf) -> Frame:
    judge = job.judge
    return {
        "forge": forge.__version__,
        "sandbox": os.environ.get("FORGE_SANDBOX") or job.sandbox,
        "name": judge.name,
        "target": judge.target.model_dump(mode="json", include={"kind", "paths", "suite", "policy"}),
        "runner": judge.suite.runner.model_dump(mode="json", exclude_unset=True),
        "variables": runner_variables(judge, os.environ),
        "providers": {
            name: judge.providers[name].model_dump(mode="json", exclude_unset=True) for name in providers_of(judge)
        },
        "found": {name: getattr(judge, name) for name in BlindJudge.FOUND},
        "tools": list(judge._fixed_tools),
        "tests": [case.id for case in judge.table.cases] if judge.suite.runner.type == "tests" else [],
        "prompts": dict(job.prompts),
        "files": {"runner": shelf.offer(judge.runner_files), **{side: shelf.offer(job.files(side)) for side in SIDES}},
    }


def providers_of(judge: Judge) -> set[str]:
    """The runner's, and any that those record."""
    return {name for own in judge.runner_providers for name in (own, judge.providers[own].record) if name}


async def read_brief(brief: Frame, fetcher: Fetcher, workspace: Workspace, slots: int) -> Job:
    files = {name: await fetcher.files(listing) for name, listing in brief["files"].items()}
    return Job(
        workspace=workspace,
        sandbox=brief["sandbox"],
        judge=BlindJudge(brief, files["runner"], slots),
        baseline=files["baseline"],
        candidate=files["candidate"],
        options=Options(),
        run="",
        started=datetime.now(UTC),
        keep=Artifact.of,
        progress=lambda done, total: None,
        prompts=brief["prompts"],
    )


def write_case(judge: Judge, case: Case, shelf: Shelf) -> Frame:
    inputs = judge.inputs(case)
    if judge.assignments is None:
        return {"inputs": inputs}
    task, files = judge.assignments.of(inputs)
    return {"inputs": inputs, "task": task, "files": shelf.offer(files)}


async def read_case(case: Frame, fetcher: Fetcher) -> dict[str, Any]:
    given = {_ASSIGNMENT: Assignment(case["task"], await fetcher.files(case["files"]))} if "task" in case else {}
    return {**case["inputs"], **given}


class BlindJudge(Judge):
    """The part of a judge that runners use. It has no cases, scorers or policy."""

    FOUND = ("suite_file", "runner_function", "runner_command", "_fixed_prompt", "_inputs")

    def __init__(self, brief: Frame, files: Files, slots: int) -> None:
        vars(self).update({name: brief["found"][name] for name in self.FOUND})
        runner = RunnerSettings.model_validate(brief["runner"])
        runner = runner.model_copy(update={"processes": min(runner.processes or slots, slots)})
        self.name, self.target = brief["name"], TargetConfig.model_validate(brief["target"])
        self.suite = Suite.model_construct(cases="", runner=runner)
        self.providers = {name: ProviderConfig.model_validate(one) for name, one in brief["providers"].items()}
        self.files = self.runner_files = dict(files)
        self._fixed_tools = {path: files[path] for path in brief["tools"]}
        self.table = CaseTable("", (), [Case(name, "", {}) for name in brief["tests"]])
        self.assignments = _Given() if runner.type == "agent" else None


class _Given(Assignments):
    def __init__(self) -> None:
        """The controller has checked the cases, and each comes with its own."""

    def of(self, inputs: Mapping[str, Any]) -> Assignment:
        assignment: Assignment = inputs[_ASSIGNMENT]
        return assignment
