"""A task to evolve on. A case ends in its label, and the model says "red" until it is told or shown what to do."""

import json
from dataclasses import dataclass

from forge.protocol.files import File
from forge_evolution.evolving.evolve import Plan
from tests.project import LABELS

PROMPT = "prompts/triage.md"
WEAK = "Name a colour.\n\nItem: {{ text }}\n"
STRONG = "Copy the last word.\n\nItem: {{ text }}\n"
AUTOMATIC = "auto_promote = true\n"


def rows(kind, count):
    return [
        {"id": f"{kind}{n}", "text": f"{kind} thing {n} {LABELS[n % 3]}", "label": LABELS[n % 3]} for n in range(count)
    ]


def csv(cases):
    return "".join(",".join(row) + "\n" for row in [cases[0], *(case.values() for case in cases)])


def jsonl(cases):
    return "".join(json.dumps(case) + "\n" for case in cases)


def text_of(body):
    return "\n".join(message["content"] for message in body["messages"])


def is_reflection(body):
    return "write a new instruction" in text_of(body)


def answer(body):
    text = text_of(body)
    if is_reflection(body):
        return "```\nCopy the last word.\n```"
    shown = all(f"{label}\n{label}" in text for label in LABELS)
    return text.split()[-1] if shown or "Copy the last word" in text else "red"


def create(project, *, gate=40, train=30, suite="", files=(), **settings):
    cases = {"suites/triage/cases.csv": csv(rows("unseen", gate)), "suites/triage/train.csv": csv(rows("study", train))}
    settings = {"prompt": WEAK, "policy": AUTOMATIC, **settings}
    return project.create(suite=f'train = "train.csv"\n{suite}', files={**cases, **dict(files)}, **settings)


@dataclass(frozen=True)
class Offer:
    """A proposer that has made up its mind."""

    text: str
    name: str = "offer"

    def propose(self, search):
        yield {**search.baseline, PROMPT: File(self.text.encode())}


def offer(project, text, max_calls=2000, **plan):
    return project.api().evolve("triage", Plan(max_calls, Offer(text), **plan))
