"""The default proposer: GEPA, in which a model reads a version's failures and rewrites its instructions."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

lazy from gepa.api import optimize
lazy from gepa.core.adapter import EvaluationBatch, ProposalFn
lazy from gepa.core.state import GEPAState
lazy from gepa.strategies.instruction_proposal import InstructionProposalSignature

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files
from forge.protocol.text import clipped, counted
from forge.providers.reply import failure
from forge_evolution.evolving import templates
from forge_evolution.evolving.search import Outcome, OutOfCalls, Search
from forge_evolution.evolving.train import Example
from forge_evolution.views.wording import as_text

_MINIBATCH = 5
_MOST_VALIDATED = 200
_PATIENCE = 5
"""Unusable reflections in a row."""
_MOST_QUOTED = 4000
_FRONT_MATTER = re.compile(r"---\r?\n.*?\n---\r?\n", re.DOTALL)
_KEEP_VARIABLES = """

The instructions are a template. Keep each placeholder in braces exactly as it is, and add none."""

Texts = dict[str, str]
"""The parts of a version that may be rewritten, by name."""
Trace = tuple[Example, Outcome]


@dataclass(frozen=True)
class Gepa:
    name: str = "gepa"

    def __post_init__(self) -> None:
        if find_spec("gepa") is None:
            raise ForgeError(
                Code.VALIDATION,
                "The default proposer needs the package gepa, which is not installed beside the controller.",
                # Its metadata stops short of Python 3.15, on which it runs. uv pays no heed to such a bound.
                hint="Run: pip install --ignore-requires-python gepa==0.1.4   Or use --proposer few-shot.",
            )

    def propose(self, search: Search) -> Iterator[Files]:
        shuffled = random.Random(search.seed).sample(search.examples, len(search.examples))
        # Each version that GEPA keeps runs on all of these, so their number sets how many it can afford.
        validated = max(1, min(len(shuffled) // 2, search.runs_left // 6, _MOST_VALIDATED))
        adapter = _Adapter(search, validated)
        with suppress(OutOfCalls):
            # No run_dir: GEPA's checkpoints are pickles, so none is ever written or read.
            optimize(
                seed_candidate=adapter.texts,
                trainset=shuffled[validated:],
                valset=shuffled[:validated],
                adapter=adapter,
                custom_candidate_proposer=adapter.reflect,
                reflection_minibatch_size=min(_MINIBATCH, len(shuffled) - validated),
                stop_callbacks=adapter.is_done,
                logger=adapter,
                seed=search.seed,
            )
        if adapter.error or (adapter.unusable and not adapter.usable):
            raise adapter.error or failure(
                f"The reflection model gave no usable text in {counted(len(adapter.unusable), 'call')}. "
                f"{adapter.unusable[-1]}",
                "Name a stronger one with --provider, or use --proposer few-shot.",
                resumable=False,
            )
        if adapter.best != adapter.texts:
            yield adapter.files(adapter.best)


class _Adapter:
    """GEPA's view of a search. GEPA swallows what a reflection raises, so that is kept here and ends the run."""

    propose_new_texts: ProposalFn | None = None

    def __init__(self, search: Search, validated: int) -> None:
        self._search, self._validated = search, validated
        self._messages = templates.messages(search.baseline, search.prompt) if search.prompt else []
        self._places = {f"message {index + 1}": index for index in _instructions(self._messages)}
        self.texts = {name: self._messages[index]["content"] for name, index in self._places.items()} | {
            path: file.data.decode(errors="replace")
            for path, file in search.baseline.items()
            if path != search.prompt and templates.is_prose(path)
        }
        if not self.texts:
            message = "GEPA rewrites prompts, Markdown and text files, and this target has none."
            raise ForgeError(Code.VALIDATION, message, hint="Give a proposer of your own with --command.")
        self.best = self.texts
        self.error: ForgeError | None = None
        self.usable = 0
        self.unusable: list[str] = []
        """Why each was, since the last usable one."""
        self._out_of_calls = False
        self._reported = -1.0

    def files(self, texts: Texts) -> Files:
        files, messages = self._search.baseline, list(self._messages)
        for name, text in texts.items():
            if name in self._places:
                messages[self._places[name]] = {**messages[self._places[name]], "content": text}
            elif text != self.texts[name]:
                files = templates.with_text(files, name, text)
        if self._search.prompt and messages != self._messages:
            files = templates.with_messages(files, self._search.prompt, messages)
        return files

    def evaluate(
        self, batch: list[Example], candidate: Texts, capture_traces: bool = False
    ) -> EvaluationBatch[Trace, str]:
        outcomes = self._search.run(self.files(candidate), batch)
        traces = list(zip(batch, outcomes, strict=True)) if capture_traces else None
        return EvaluationBatch([found.output for found in outcomes], [found.score for found in outcomes], traces)

    def make_reflective_dataset(
        self, candidate: Texts, eval_batch: EvaluationBatch[Trace, str], components_to_update: list[str]
    ) -> dict[str, list[dict[str, str]]]:
        traces = eval_batch.trajectories or ()
        return {name: [_described(*trace) for trace in traces] for name in components_to_update}

    def reflect(
        self,
        candidate: Texts,
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> Texts:
        try:
            return {
                name: text
                for name in components_to_update
                if (text := self._rewritten(candidate, name, reflective_dataset[name]))
            }
        except OutOfCalls:
            self._out_of_calls = True
            self.unusable.append("The budget ran out.")
        except ForgeError as error:
            error.message = (
                f"The reflection model failed. {error.message}" if error.origin == "provider" else error.message
            )
            self.error = error
        except Exception as error:
            self.error = ForgeError(Code.INTERNAL, f"{type(error).__name__}: {error}", hint="This is a fault in Forge.")
        return {}

    def is_done(self, gepa_state: GEPAState[Any, Any]) -> bool:
        """Asked before each step, and after the last."""
        search, scores = self._search, gepa_state.program_full_scores_val_set
        best = max(scores)
        self.best = gepa_state.program_candidates[scores.index(best)]
        if best > self._reported:
            self._reported = best
            which = "A rewritten version" if scores.index(best) else "The active version"
            search.say(f"{which} scores {best:.1%} on {counted(self._validated, 'case')}.")
        affordable = search.runs_left > 2 * _MINIBATCH + self._validated or gepa_state.i < 0
        # A step whose cases all pass asks nothing, so steps are counted too.
        going = affordable and best < 1 and gepa_state.i < search.most_calls and len(self.unusable) < _PATIENCE
        return bool(self.error) or self._out_of_calls or not going

    def log(self, message: str) -> None:
        """GEPA would print each step on stdout."""

    def _rewritten(self, candidate: Texts, name: str, feedback: Sequence[Mapping[str, Any]]) -> str | None:
        old, signature = candidate[name], InstructionProposalSignature
        template = signature.default_prompt_template + (_KEEP_VARIABLES if templates.placeholders(old) else "")
        facts = {"current_instruction_doc": old, "dataset_with_feedback": feedback, "prompt_template": template}
        reply = self._search.ask(str(signature.prompt_renderer(facts)))
        written = signature.output_extractor(reply.text)["new_instruction"]
        text = _restored(written, old)
        if reply.truncated:
            flaw: str | None = "Its reply hit the provider's max_tokens."
        else:
            flaw = self._search.flaw(self.files({**candidate, name: text})) if written else "Its reply was empty."
        if flaw:
            self._search.say(f"A rewrite was dropped. {flaw}")
            self.unusable.append(flaw)
            return None
        self.usable += 1
        self.unusable.clear()
        return text


def _instructions(messages: Sequence[templates.Message]) -> list[int]:
    """Worked examples are left as they are."""
    texts = [(index, m) for index, m in enumerate(messages) if isinstance(m.get("content"), str)]
    return [i for i, m in texts if m["role"] in ("system", "developer") or templates.placeholders(m["content"])]


def _restored(new: str, old: str) -> str:
    """Models often answer with the instructions alone. A skill's front matter and the variables' lines are put back."""
    if (front := _FRONT_MATTER.match(old)) and not _FRONT_MATTER.match(new):
        new = front[0] + new
    missing = templates.placeholders(old) - templates.placeholders(new)
    lines = [line for line in old.split("\n") if missing & templates.placeholders(line)]
    return (f"{new}\n\n" + "\n".join(lines) if lines else new) + "\n" * old.endswith("\n")


def _described(example: Example, outcome: Outcome) -> dict[str, str]:
    def listed(values: Mapping[str, Any]) -> list[str]:
        return [f"{name}: {clipped(as_text(value), _MOST_QUOTED)}" for name, value in values.items()]

    verdict = f"It failed to run: {outcome.error}" if outcome.error else f"It scored {outcome.score:g} out of 1."
    expected = ["Expected:", *listed(example.expected)] if example.expected else []
    return {
        "Inputs": "\n".join(listed({name: value for name, value in example.inputs.items() if value != example.id})),
        "Generated Outputs": clipped(outcome.output, _MOST_QUOTED),
        "Feedback": "\n".join([verdict, *listed(outcome.notes), *expected]),
    }
