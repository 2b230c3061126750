"""The command scorer: a shell command that looks at what an agent left in its workspace."""

from typing import Any

from pydantic import PositiveFloat

from forge_evolution.scorers.scorer import PASS, Comparison, Result, Trial, Unscorable, failure

# From here on, a shell's statuses mean that the command could not be run, or was killed.
_NOT_AN_ANSWER = 126


class Command(Comparison):
    timeout: PositiveFloat = 60

    @property
    def needs_workspace(self) -> bool:
        return True

    def prepare(self, expected: Any) -> str:
        if not isinstance(expected, str) or not expected.strip() or "\0" in expected:
            raise ValueError("it is not a shell command")
        return expected

    async def check(self, trial: Trial, expected: str) -> Result:
        status, said = await trial.services.shell(expected, trial.output, self.timeout)
        note = f"exit status {status}: {said.strip()[-250:]}".removesuffix(": ")
        if status >= _NOT_AN_ANSWER:
            raise Unscorable(note)
        return failure(note) if status else PASS
