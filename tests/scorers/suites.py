import asyncio
import json

import pytest

from forge.protocol.errors import ForgeError
from forge.protocol.records import Settings
from forge.workspace.settings import validate
from forge_evolution.cases import read_cases
from forge_evolution.scorers import Attempt, ScorerSpec, Scoring


class Suite(Settings):
    scorers: tuple[ScorerSpec, ...]


class Answering:
    """Stands for the judge's model and the user's function, and keeps what it was asked."""

    def __init__(self, answer):
        self.answer = answer
        self.asked = []

    async def ask(self, *request):
        self.asked.append(request)
        return self.answer

    call = ask


def table_of(*cases):
    return read_cases("\n".join(map(json.dumps, cases or [{"text": "hi"}])).encode(), "cases.jsonl")


def scoring_of(scorers, table):
    return Scoring(validate(Suite, {"scorers": scorers}, "suite.toml").scorers, table, "suite.toml")


def scores(scorers, output, table=None, *, services=None, seconds=1.0, cost=None, case=0):
    table = table or table_of()
    return asyncio.run(scoring_of(scorers, table).score(table.cases[case], Attempt(output, seconds, cost), services))


def score(scorer, output, table=None, **options):
    (value,) = scores([scorer], output, table, **options).values.values()
    return value


def refusal(scorers, table=None):
    with pytest.raises(ForgeError) as caught:
        scoring_of(scorers, table or table_of())
    return f"{caught.value.message} {caught.value.hint}"
