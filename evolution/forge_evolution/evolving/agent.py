"""A Forge Session as the proposer. Its log is kept with the workspace's others, as the Candidate's lineage."""

import json

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files, content_hash
from forge.providers.grant import Grant
from forge.session.home import Adapters, Home
from forge.workspace.sources import read_folder
from forge_evolution.evolving.editing import TIMEOUT, TRAIN_FILE, Editor
from forge_evolution.evolving.proposing_model import PROPOSING
from forge_evolution.evolving.search import Search
from forge_evolution.running.confined_session import UNATTENDED_TOOLS, ConfinedSession

_MOST_STEPS = 30
_SHOWN_FAILURES = 5
_TASK = """\
Edit {files} so that more cases like these pass. Keep each template variable. The result is judged on other cases, so \
look for what is generally wrong, and do not list these.

{failures}

Every case that you may study is in {train}."""


class Agent(Editor):
    name = called = "agent"

    async def edit(self, search: Search, given: Files, calls: int) -> Files:
        train = json.loads(given[TRAIN_FILE].data)
        failed = [case for case in train["cases"] if case["result"] and case["result"]["score"] < 1]
        shown = (json.dumps(case, ensure_ascii=False)[:2000] for case in failed[:_SHOWN_FAILURES])
        task = _TASK.format(files=", ".join(train["files"]), failures="\n".join(shown), train=TRAIN_FILE)
        async with search.connect(needs_model=True) as (bench, models, provider, repeat):
            assert provider
            folder, grant = bench.folder(given), Grant({}, lambda: None)
            session = ConfinedSession(bench, models, provider, memory_mb=2048)
            policy = {"tools": UNATTENDED_TOOLS, "max_steps": max(1, min(_MOST_STEPS, calls))}
            grant.begin(side=PROPOSING, repeat=repeat, most_calls=calls)
            logs = Home(bench.root, Adapters()).sessions
            answer = await session.run(task, folder, grant, TIMEOUT, logs=logs, policy=policy)
            grant.end()
            files = read_folder(folder, search.paths)
        # One that ran out of steps may have made a good edit all the same.
        if answer.error and not session.turn:
            raise ForgeError(Code.WORKER_LOST, f"The proposing agent failed: {answer.error}")
        if answer.error:
            search.say(f"The agent's round was cut short: {answer.error}")
        search.producers.setdefault(content_hash(files), session.turn)
        return files
