"""A proposer that needs no reflection: it tries sets of train cases as examples in the prompt, and keeps the best."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files, content_hash
from forge.protocol.text import counted
from forge.workspace.prompts import is_conversation
from forge_evolution.evolving import templates
from forge_evolution.evolving.search import Search
from forge_evolution.evolving.templates import Message, literal
from forge_evolution.evolving.train import Example

_MOST_ROUNDS = 5
_LEAST_CASES = 12
"""In the first round. On fewer, luck would choose."""
_FEWEST_SHOTS, _MOST_SHOTS = 4, 8
_MOST_POOLED = 500


class _Shot(NamedTuple):
    question: str
    answer: str


class _Layout(NamedTuple):
    """The examples go between `before` and `ask`, each of them asked as `ask` is."""

    before: list[Message]
    ask: Message
    after: list[Message]


@dataclass(frozen=True)
class FewShot:
    """Successive halving: each round drops the worse half of the versions, and doubles the cases."""

    name: str = "few-shot"

    def propose(self, search: Search) -> Iterator[Files]:
        if search.prompt is None:
            message = "Few-shot selection needs a prompt that Forge renders, and this suite runs something else."
            raise ForgeError(Code.VALIDATION, message, hint="Use --proposer gepa, or --command.")
        rng = random.Random(search.seed)
        shuffled = rng.sample(search.examples, len(search.examples))
        # A version would get its own examples right, so they are not among the cases that score it.
        half = min(len(shuffled) // 2, _MOST_POOLED)
        pool, scoring = _answered(search, shuffled[:half]), shuffled[half:]
        rounds, cases = _plan(search.runs_left)
        drawn = itertools.islice(_versions(search, search.prompt, pool, rng), 2**rounds)
        versions = list({content_hash(files): files for files in drawn}.values())
        while versions:
            examples = scoring[:cases]
            scores = {content_hash(files): search.score(files, examples) for files in versions}
            versions.sort(key=lambda files: -scores[content_hash(files)])
            best, usual = scores[content_hash(versions[0])], search.score(search.baseline, examples)
            search.say(
                f"The best of {counted(len(versions), 'set')} of examples scores {best:.1%} "
                f"on {counted(len(examples), 'case')}, against {usual:.1%}."
            )
            yield versions[0] if best > usual else search.baseline
            if len(versions) <= 2:
                return
            versions, cases = versions[: (len(versions) + 1) // 2], 2 * cases


def _plan(runs: int) -> tuple[int, int]:
    """The rounds and the first round's cases. Each later round, and the baseline, cost half of the first."""
    plans = [(rounds, runs // (2 ** (rounds - 1) * (rounds + 2))) for rounds in range(_MOST_ROUNDS, 0, -1)]
    return next((plan for plan in plans if plan[1] >= _LEAST_CASES), (1, max(1, runs // 3)))


def _answered(search: Search, pool: Sequence[Example]) -> list[Example]:
    """Where the cases hold no right replies, the active version's own are used, if they scored full marks."""
    if pool[0].answer is not None:
        return list(pool)
    tried = pool[: max(1, search.runs_left // 4)]
    outcomes = zip(tried, search.run(search.baseline, tried), strict=True)
    return [example._replace(answer=outcome.output) for example, outcome in outcomes if outcome.score == 1]


def _versions(search: Search, path: str, pool: Sequence[Example], rng: random.Random) -> Iterator[Files]:
    choices = []
    for layout in _layouts(path, templates.messages(search.baseline, path)):
        rendered = search.render(templates.with_messages(search.baseline, path, [layout.ask]), pool)
        pairs = zip(rendered, pool, strict=True)
        if shots := [_Shot(asked[0]["content"], example.answer or "") for asked, example in pairs if asked]:
            choices.append((layout, shots))
    size = min(max(len({example.answer for example in pool}), _FEWEST_SHOTS), _MOST_SHOTS)
    for count, (layout, shots) in itertools.cycle(itertools.product((size, 2 * size), choices)):
        yield templates.with_messages(search.baseline, path, _with_shots(path, layout, _draw(shots, count, rng)))


def _layouts(path: str, messages: list[Message]) -> list[_Layout]:
    asking = [
        index
        for index, message in enumerate(messages)
        if message["role"] == "user"
        and isinstance(message["content"], str)
        and templates.TAG.search(message["content"])
    ]
    if not asking:
        message = f"{path} has no user message with a variable in its text, so there is no way to write an example."
        raise ForgeError(Code.VALIDATION, message, hint="Use --proposer gepa, or --command.")
    before, ask, after = messages[: asking[-1]], messages[asking[-1]], messages[asking[-1] + 1 :]
    layouts = [_Layout(before, ask, after)]
    # Instructions above the first tag are better given once than with every example.
    plain = templates.TAG.split(ask["content"])[0]
    head = plain.rpartition("\n\n" if "\n\n" in plain else "\n")[0]
    if head.strip():
        rest = {**ask, "content": ask["content"].removeprefix(head).lstrip("\n")}
        lifted = _Layout(_instructed(before, head), rest, after)
        layouts = [lifted, *layouts] if is_conversation(path) else [lifted]
    return layouts


def _instructed(messages: list[Message], instructions: str) -> list[Message]:
    """Many servers take only one system message, and only at the start."""
    first = messages[0] if messages else {}
    if first.get("role") in ("system", "developer") and isinstance(first["content"], str):
        return [{**first, "content": f"{first['content']}\n\n{instructions}"}, *messages[1:]]
    return [{"role": "system", "content": instructions}, *messages]


def _draw(shots: Sequence[_Shot], count: int, rng: random.Random) -> list[_Shot]:
    """Each answer is shown once before any is shown twice."""
    by_answer: dict[str, list[_Shot]] = {}
    for shot in rng.sample(shots, len(shots)):
        by_answer.setdefault(shot.answer, []).append(shot)
    drawn = [shot for turn in itertools.zip_longest(*by_answer.values()) for shot in turn if shot][:count]
    return rng.sample(drawn, len(drawn))


def _with_shots(path: str, layout: _Layout, shots: Sequence[_Shot]) -> list[Message]:
    if is_conversation(path):
        turns = [
            {"role": role, "content": literal(text)}
            for shot in shots
            for role, text in zip(("user", "assistant"), shot, strict=True)
        ]
        return [*layout.before, *turns, layout.ask, *layout.after]
    examples = [literal(f"{shot.question}\n{shot.answer}") for shot in shots]
    parts = [*(message["content"] for message in layout.before), *examples, layout.ask["content"]]
    return [{"role": "user", "content": "\n\n".join(parts)}]
