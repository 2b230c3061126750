"""Finds a node that cannot run a version which the others can, for want of a package or a program, say.

Its failures would pass for the version's own. It fails fast and so takes most of the cases, and ties hide a regression.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from itertools import cycle, islice

from forge.cluster.node import Instance
from forge.protocol.errors import Code, ForgeError
from forge_evolution.statistics import Trial

# A version may fail now and then by chance.
CHANCES = 2


class Fitness:
    def __init__(self, works: Callable[[Instance, Trial, str], Awaitable[bool | None]]) -> None:
        """`works` tries a side of a trial on a node, and counts it nowhere. It gives None if the node has gone."""
        self._works = works
        self._worked = defaultdict[str, dict[Instance, Trial]](dict)
        self._failed = defaultdict[tuple[str, Instance], dict[Trial, str]](dict)

    def note(self, node: Instance, trial: Trial, side: str, error: str | None) -> None:
        if error:
            self._failed[side, node][trial] = error
        else:
            self._worked[side].setdefault(node, trial)

    async def require_alike(self) -> None:
        """Between batches. Only a node on which a side has never worked costs a further run."""
        for (side, node), failures in self._failed.items():
            if failures and self._worked[side] and node not in self._worked[side]:
                is_fit = await self._can_run(side, node)
                if not (await self._fail_anywhere(side, failures) if is_fit is None else is_fit):
                    error = next(iter(failures.values()))
                    raise ForgeError(
                        Code.WORKER_LOST,
                        f"The {side} works on other nodes, and failed every case on the one at {node.address}: {error}",
                        hint="Give that node what the others have, or stop it, and run this again.",
                    )

    async def _can_run(self, side: str, node: Instance) -> bool | None:
        for trial in islice(cycle(list(self._worked[side].values())), CHANCES):
            if (works := await self._works(node, trial, side)) is not False:
                if works:
                    self.note(node, trial, side, None)
                return works
        return False

    async def _fail_anywhere(self, side: str, failures: dict[Trial, str]) -> bool:
        """For a node that has gone: its failures stand if a fit node has them too."""
        for trial in list(failures):
            works = None
            for witness in self._worked[side]:
                if (works := await self._works(witness, trial, side)) is not None:
                    break
            if works is not False:
                return False
            del failures[trial]
        return True
