"""The same comparison on pydantic-evals with the bare openai client: python peer_pydantic_evals.py URL CASES"""

import asyncio
import csv
import sys

from openai import AsyncOpenAI
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected


async def main(url, file):
    client = AsyncOpenAI(base_url=url, api_key="none")
    with open(file) as rows:
        cases = [Case(name=row["id"], inputs=row["text"], expected_output=row["label"]) for row in csv.DictReader(rows)]
    dataset = Dataset(name="triage", cases=cases, evaluators=[EqualsExpected()])
    scores = []
    for prompt in ("Colour: {} red", "Colour: {}"):

        async def task(text, prompt=prompt):
            messages = [{"role": "user", "content": prompt.format(text)}]
            reply = await client.chat.completions.create(model="mock", messages=messages, temperature=0)
            return reply.choices[0].message.content

        report = await dataset.evaluate(task, max_concurrency=64, progress=False)
        scores.append(report.averages().assertions)
    assert scores[0] < scores[1] == 1


asyncio.run(main(*sys.argv[1:]))
