"""The `[tools]` table of `.pulsing/forge.toml`: what an agent's tools may use."""

import shlex
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from forge.protocol.records import Settings
from forge.protocol.tools import Capability

type Verdict = Literal["allow", "prompt", "forbidden"]


class Rule(Settings):
    pattern: tuple[str | tuple[str, ...], ...] = Field(min_length=1)
    """A command's first words. A list in place of a word gives alternatives."""
    decision: Verdict = "allow"
    justification: str | None = None
    match: tuple[str | tuple[str, ...], ...] = ()
    not_match: tuple[str | tuple[str, ...], ...] = ()

    def choices(self) -> list[tuple[str, ...]]:
        return [(word,) if isinstance(word, str) else word for word in self.pattern]

    def matches(self, words: Sequence[str | None]) -> bool:
        """A word that is None is not known until the script runs."""
        if words and words[0] and words[0] not in self.choices()[0] and self.decision != "allow":
            # Only for a rule that restricts: ./git may be any program at all.
            words = [words[0].rpartition("/")[2], *words[1:]]
        pairs = zip(words, self.choices(), strict=False)
        return len(words) >= len(self.pattern) and all(word in choices for word, choices in pairs)

    @model_validator(mode="after")
    def _holds_for_its_examples(self) -> Self:
        if not all(self.choices()) or any(len(word.split()) != 1 for word in self.choices()[0]):
            raise ValueError('a pattern has one word for each element, such as ["git", "push"].')
        for wanted, examples in ((True, self.match), (False, self.not_match)):
            for example in examples:
                words = shlex.split(example) if isinstance(example, str) else example
                if self.matches(words) != wanted:
                    how = "does not match" if wanted else "matches"
                    raise ValueError(f"the pattern {how} the example '{shlex.join(words)}'. Correct one of them.")
        return self


class ToolSettings(Settings):
    capabilities: frozenset[Capability] = frozenset(Capability)
    approvals: Literal["on-request", "always", "never"] = "on-request"
    network: bool = False
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    """Names of variables that commands inherit."""
    memory_mb: int = Field(default=8192, ge=16)
    rules: tuple[Rule, ...] = ()
