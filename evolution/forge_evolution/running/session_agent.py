"""Forge's own agent as a runner, with a version's skills or instructions."""

from pathlib import Path

from forge.protocol.errors import suggest
from forge.protocol.files import Files
from forge.protocol.mistakes import mistake, quoted
from forge.providers import Models
from forge.providers.grant import Grant
from forge.session.pins import Version
from forge.workers.worker import Answer
from forge_evolution.judge import Judge
from forge_evolution.running.bench import Bench
from forge_evolution.running.confined_session import UNATTENDED_TOOLS, ConfinedSession
from forge_evolution.running.prompt import renderer


class SessionAgent:
    def __init__(self, bench: Bench, judge: Judge, files: Files, models: Models, provider: str) -> None:
        self._bench, self._judge, self._files = bench, judge, files
        self._settings = settings = judge.suite.runner
        known = UNATTENDED_TOOLS
        if unknown := [name for name in settings.allowed_tools if name not in known]:
            what = f"runner.allowed_tools: there is no tool {quoted(unknown[0])}."
            raise mistake(judge.suite_file, what, suggest(unknown[0], known))
        self._policy = {"tools": settings.allowed_tools or known, "max_steps": settings.steps}
        if models.config(provider).api == "replay":
            what = f"the provider '{provider}' replays a recording, so it cannot run Forge's agent."
            raise mistake(judge.suite_file, what, 'Use one with api = "openai", "anthropic" or "python".')
        self._session = ConfinedSession(bench, models, provider, settings.memory_mb)
        self._instructions: Answer | None = None

    async def admit(self) -> Answer:
        self._instructions = self._instructions or await self._read_instructions()
        return self._instructions

    async def work(self, task: str, folder: Path, grant: Grant) -> Answer:
        instructions, timeout = (await self.admit()).value, self._settings.timeout
        skills = {self._judge.name: Version("skill", self._files)} if self._judge.target.kind == "skill" else {}
        return await self._session.run(
            task, folder, grant, timeout, policy=self._policy, instructions=instructions, skills=skills
        )

    async def _read_instructions(self) -> Answer:
        kind = self._judge.target.kind
        if kind == "skill" and not any(path.rpartition("/")[2].casefold() == "skill.md" for path in self._files):
            return Answer(error="It has no SKILL.md, so the agent would never hear of it.", invalid=True)
        if kind != "prompt":
            return Answer()
        # A Session would render it in this process, and a Candidate's template runs only in a sandbox.
        (answer,) = await renderer(self._bench, self._judge, self._files).call([[{}]])
        messages = answer.value or ()
        if answer.error or not all(m["role"] in ("system", "user") and isinstance(m["content"], str) for m in messages):
            return Answer(error=f"Instructions are text with no variables. {answer.error or ''}", invalid=True)
        return Answer("\n\n".join(message["content"] for message in messages))
