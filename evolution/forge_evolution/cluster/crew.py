"""The controller's end: nodes take trials as they have room, and a lost node's trials go back for the others.

Both sides of a trial run on one node and come back in one answer, so a trial counts once or not at all.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from forge.cluster import names
from forge.cluster.node import Instance, Node
from forge.cluster.peer import Frame, Lost, Peer
from forge.cluster.providers import offered
from forge.protocol.errors import Code, ForgeError
from forge.protocol.text import visible
from forge.providers import Models
from forge.providers.backend import Backend
from forge.workers.confinement import blotted
from forge_evolution.cluster.brief import Shelf, providers_of, write_brief, write_case
from forge_evolution.cluster.fitness import Fitness
from forge_evolution.cluster.outputs import read_output, unpack
from forge_evolution.cluster.relay import serve_models
from forge_evolution.running.access import declared_access
from forge_evolution.running.agent import cut_links_out
from forge_evolution.running.bench import Bench
from forge_evolution.running.environment import Packages
from forge_evolution.running.job import BASELINE, SIDES, Job
from forge_evolution.running.runner import Output
from forge_evolution.running.trials import Marker, together
from forge_evolution.statistics import Trial

MOST_RETRIES = 5
MOST_FALSE_STARTS = 3
LOOK_SECONDS = 0.2
PATIENCE_LEASES = 3


class Crew:
    def __init__(self, job: Job, node: Node) -> None:
        self._job, self._judge, self._node = job, job.judge, node
        self._shelf = Shelf()
        self._brief = write_brief(job, self._shelf)
        # A scorer's requests hold expected answers, so its providers stay with the controller.
        graders = set(self._judge.scoring.providers)
        graders |= {self._judge.providers[name].record or name for name in graders}
        shareable = {*providers_of(self._judge), *(name for side in SIDES for name in job.provider_names(side))}
        self.backends: dict[str, Backend] = {**offered(node, {one: job.providers[one] for one in shareable - graders})}
        self._waiting = asyncio.Queue[Trial]()
        self._losses = Counter[Trial]()
        self._false_starts = Counter[Instance]()
        self._engaged: set[str] = set()
        """The addresses that are being tried, or are at work."""
        self._refused: set[Instance] = set()
        self._peers: set[Peer] = set()
        self._begun: dict[Instance, Peer] = {}
        self._departure: ForgeError | None = None
        self._nodes: dict[Instance, Frame] = {}
        self._fitness = Fitness(self._works)
        self.packages: Packages = {}

    def record(self) -> Frame:
        """For the report's environment."""
        nodes = sorted(self._nodes.values(), key=lambda node: node["address"])
        return {"nodes": nodes, "providers_on_nodes": sorted(self.backends)}

    async def run(self, bench: Bench, models: Models, marker: Marker, batches: Iterable[list[Trial]]) -> None:
        self._bench, self._marker = bench, marker
        self._handlers = {"pieces": self._shelf.pieces, **serve_models(self._job, models)}
        try:
            async with asyncio.TaskGroup() as self._tasks:
                self._tasks.create_task(self._recruit())
                for batch in batches:
                    for trial in batch:
                        self._waiting.put_nowait(trial)
                    await self._waiting.join()
                    await self._fitness.require_alike()
                self._tasks.cancel()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _recruit(self) -> None:
        # One run of the tests answers every case, so a second node would only run them again.
        most = 1 if self._judge.suite.runner.type == "tests" else 1024
        self._places, alone_since = asyncio.Semaphore(most), time.monotonic()
        while True:
            willing = {*await asyncio.to_thread(self._node.instances, names.EVALUATOR)} - self._refused
            for instance in willing:
                if instance.address not in self._engaged:
                    self._engaged.add(instance.address)
                    self._tasks.create_task(self._employ(instance))
            await asyncio.sleep(LOOK_SECONDS)
            if self._peers:
                alone_since = time.monotonic()
            refusal = None if isinstance(self._departure, Lost) else self._departure
            if time.monotonic() - alone_since > (1 if refusal and not willing else PATIENCE_LEASES * self._node.lease):
                raise refusal or _nobody(self._departure)

    async def _employ(self, instance: Instance) -> None:
        """One that was lost or out of reach is tried again, since it may come back. One that refused is not."""
        async with self._places:
            try:
                peer = await Peer.reach(self._node, instance, self._handlers)
            except ForgeError:
                pass
            else:
                self._departure = departure = await self._work_with(instance, peer)
                logging.getLogger("forge").warning(visible(f"{departure.message} Its cases go back in the queue."))
                if not isinstance(departure, Lost):
                    self._refused.add(instance)
        await asyncio.sleep(1)
        self._engaged.remove(instance.address)

    async def _work_with(self, instance: Instance, peer: Peer) -> ForgeError:
        """Returns why it ended."""
        refusals: list[ForgeError] = []
        self._peers.add(peer)
        try:
            shapes = self._judge.case_shapes()
            try:
                facts = await peer.call("begin", brief=self._brief)
                asked = (peer.call("check", case=write_case(self._judge, case, self._shelf)) for case in shapes)
                checked = await together(asked)
            except ForgeError as error:
                self._false_starts[instance] += 1
                is_hopeless = isinstance(error, Lost) and self._false_starts[instance] >= MOST_FALSE_STARTS
                return _of_node(_never_begins() if is_hopeless else error, instance)
            self._false_starts[instance], self._begun[instance] = 0, peer
            for case, invalid in zip(shapes, checked, strict=True):
                for side, problem in invalid.items():
                    self._marker.refuse(side, case, problem)
            self.packages[f"node {instance.address}"] = facts.pop("packages")
            self._nodes.setdefault(instance, {**facts, "address": instance.address, "trials": 0})
            # A trial is two runs, so each slot always has its next one at hand.
            for _ in range(facts["slots"]):
                self._tasks.create_task(self._lane(instance, peer, refusals))
            await peer.lost.wait()
            return _of_node(refusals[0] if refusals else Lost(peer.who), instance)
        finally:
            self._peers.remove(peer)
            await peer.close()

    async def _lane(self, instance: Instance, peer: Peer, refusals: list[ForgeError]) -> None:
        while True:
            trial = await self._waiting.get()
            case, answer = self._judge.table.cases[trial.case], None
            if not peer.lost.is_set():
                try:
                    answer = await self._ask(peer, trial, with_files=bool(self._judge.scoring.needs_workspace))
                except Lost:
                    self._losses[trial] += 1
                    if self._losses[trial] > MOST_RETRIES:
                        message = f"{case.place}: a node was lost {self._losses[trial]} times while it ran this case."
                        raise ForgeError(Code.WORKER_LOST, message, hint="Check the nodes' memory.") from None
                except ForgeError as error:
                    # The model or the budget would fail on any other node too.
                    if error.origin == "provider":
                        raise
                    refusals.append(error)
                    await peer.close()
            if answer is None:
                self._waiting.put_nowait(trial)
                self._waiting.task_done()
                return
            for side, problem in answer["invalid"].items():
                self._marker.refuse(side, case, problem)
            self._nodes[instance]["trials"] += 1
            await together(self._finish(instance, trial, side, answer["outputs"][side]) for side in SIDES)
            self._waiting.task_done()

    async def _ask(self, peer: Peer, trial: Trial, *, with_files: bool) -> Frame:
        answer: Frame = await peer.call(
            "run",
            case=write_case(self._judge, self._judge.table.cases[trial.case], self._shelf),
            repeat=trial.repeat,
            with_files=with_files,
            go_on_without=[BASELINE] if self._job.options.allow_broken_baseline else [],
        )
        return answer

    async def _works(self, instance: Instance, trial: Trial, side: str) -> bool | None:
        with suppress(Lost):
            if peer := self._begun.get(instance):
                answer = await self._ask(peer, trial, with_files=False)
                return "outputs" in answer and not answer["outputs"][side]["error"]
        return None

    async def _finish(self, instance: Instance, trial: Trial, side: str, frame: Frame) -> None:
        self._fitness.note(instance, trial, side, blotted(frame["error"] or "", self._brief["variables"]))
        await self._marker.finish(trial, side, self._arrived(frame, instance))

    def _arrived(self, frame: Frame, instance: Instance) -> Output:
        output = read_output(frame)._replace(node=instance.address)
        if frame["files"] is None:
            return output
        with ExitStack() as held:
            unpack(frame["files"], folder := held.enter_context(self._bench.scratch({})))
            access = declared_access(self._bench, self._judge, {})
            cut_links_out(folder, access.readable)
            access.link(folder, self._bench.root)
            return output._replace(workspace=folder, release=held.pop_all().close)


def _of_node(error: ForgeError, instance: Instance) -> ForgeError:
    if not isinstance(error, Lost):
        error.message = f"The node at {instance.address} cannot run this evaluation. {error.message}"
    return error


def _never_begins() -> ForgeError:
    message = f"It was lost {MOST_FALSE_STARTS} times before it began."
    return ForgeError(Code.WORKER_LOST, message, hint="See what its `forge worker` has printed, and start it again.")


def _nobody(last: ForgeError | None) -> ForgeError:
    if last:
        hint = "Start a `forge worker`, and run it again. Replies so far are saved."
        return ForgeError(Code.WORKER_LOST, f"{last.message} No other node is left.", hint=hint, retryable=True)
    hint = "Start `forge worker` where the controller is installed too, with --slots above 0."
    return ForgeError(Code.WORKER_LOST, "No node of the cluster evaluates.", hint=hint, retryable=True)
