"""Proposers that edit the target's files in a folder which adds only the train cases."""

import json
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

from forge.protocol.files import File, Files
from forge.protocol.text import counted
from forge.workers.background import run_blocking
from forge_evolution.evolving.search import Outcome, Search

FORMAT = 1
TRAIN_FILE = ".pulsing/train.json"
"""No target may take in this folder."""
TIMEOUT = 1800
"""Seconds for one round, not counting the wait for the model."""


class Editor(ABC):
    """Runs in rounds, each from the best version so far, for as long as it improves on that."""

    name: str
    called: str

    @abstractmethod
    async def edit(self, search: Search, given: Files, calls: int) -> Files:
        """The target's files after one round, which may make this many model calls."""

    def propose(self, search: Search) -> Iterator[Files]:
        best, size = search.baseline, max(1, min(len(search.examples), search.runs_left // 4))
        examples = random.Random(search.seed).sample(search.examples, size)
        while True:
            results = {example.id: found for example, found in zip(examples, search.run(best, examples), strict=True)}
            if search.runs_left < size:
                return
            # What is held back pays for trying its proposal.
            calls = search.calls_left - size * max(1, search.calls_per_case)
            files = run_blocking(self.edit(search, {**best, TRAIN_FILE: _train(search, best, results, calls)}, calls))
            if files == best:
                return
            if flaw := search.flaw(files):
                search.say(f"The {self.called}'s proposal was dropped. {flaw}")
                return
            before, after = search.score(best, examples), search.score(files, examples)
            scored = f"{after:.1%} on {counted(size, 'case')}, against {before:.1%}"
            search.say(f"The {self.called}'s proposal scores {scored}.")
            if after <= before:
                return
            yield (best := files)


def _train(search: Search, files: Files, results: Mapping[str, Outcome], calls: int) -> File:
    cases = [
        {**example._asdict(), "result": results[example.id]._asdict() if example.id in results else None}
        for example in search.examples
    ]
    given = {"format": FORMAT, "seed": search.seed, "max_calls": calls, "files": sorted(files), "cases": cases}
    return File(json.dumps(given, ensure_ascii=False, indent=1).encode(errors="replace"))
