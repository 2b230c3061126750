"""The `[tools]` table of `.pulsing/forge.toml`: what an agent's tools may use."""

import re
import shlex
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self
lazy from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from forge.protocol.provider import VariableName
from forge.protocol.records import Settings
from forge.protocol.tools import Capability

type Verdict = Literal["allow", "prompt", "forbidden"]


class Rule(Settings):
    pattern: tuple[str | tuple[str, ...], ...] = Field(min_length=1)
    """A command's first words. A list in place of a word gives alternatives."""
    decision: Verdict = "allow"
    """`prompt` asks a person. The strictest of the rules that match wins."""
    justification: str | None = None
    """The reason that is given for the verdict."""
    match: tuple[str | tuple[str, ...], ...] = ()
    """Commands that the pattern must match, checked when the file is read."""
    not_match: tuple[str | tuple[str, ...], ...] = ()
    """Commands that it must not match."""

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


class Extension(Settings):
    """What a Python tool or an MCP server may use, on top of what every tool may."""

    readable: tuple[str, ...] = ()
    """More paths to read."""
    writable: tuple[str, ...] = ()
    """More paths to write. Protected paths stay protected."""
    network: bool = False
    """The whole network."""
    env: tuple[VariableName, ...] = ()
    """Variables to pass. Values of 8 or more characters are blotted out of results. Model keys are refused."""
    trust_workspace: bool = False
    """Whether it keeps these grants although an agent can change its code."""
    timeout: float = Field(default=60, gt=0, le=86_400)
    """Seconds for one call."""


class PythonToolSettings(Extension):
    function: str
    """`FILE:NAME`, from the workspace's root."""
    python: str | None = None
    """Another interpreter than Forge's. It needs pydantic, unless `parameters` is given."""
    capability: Literal["fs.read", "fs.write", "exec", "external"] = "exec"
    """With `fs.read`, the workspace is read-only for it."""
    description: str | None = None
    """Left out, the function's docstring."""
    parameters: dict[str, Any] | None = None
    """A JSON Schema in place of the annotations. Arguments are checked, and passed as plain JSON values."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not re.fullmatch(r".+\.py:\w+", self.function):
            raise ValueError('function names a file and a function in it, such as "tools/orders.py:look_up".')
        if self.writable and self.capability == "fs.read":
            raise ValueError('a tool with capability = "fs.read" writes nothing. Remove `writable`.')
        return self


class McpServerSettings(Extension):
    command: tuple[str, ...] = ()
    """A stdio server, started in the sandbox."""
    url: str | None = None
    """Or a streamable HTTP server, which Forge's own process connects to."""
    token_env: VariableName | None = None
    """The variable that holds a bearer token. It needs `https`, except on loopback."""
    tools: tuple[str, ...] | None = None
    """The server's tools to offer. Left out, all of them."""
    approval: Literal["always-ask", "never-ask"] = "always-ask"
    """A server's own hints are ignored. `approvals = "always"` in `[tools]` still asks."""
    start_timeout: float = Field(default=30, gt=0, le=3600)
    """Seconds to connect, and again to list the tools."""

    @property
    def is_loopback(self) -> bool:
        return urlsplit(self.url or "").hostname in ("localhost", "127.0.0.1", "::1")

    @model_validator(mode="after")
    def _is_reached_in_one_way(self) -> Self:
        if bool(self.command) == (self.url is not None):
            raise ValueError("give either `command` or `url`.")
        if self.url is None:
            if self.token_env:
                raise ValueError("token_env is for a `url`. Name a command's variables in `env`.")
        elif self.readable or self.writable or self.network or self.env:
            raise ValueError("readable, writable, network and env are for a `command`. Remove them.")
        elif not re.fullmatch(r"https?://[^\s/@?#\\]+(/[^\s?#\\]*)?", self.url):
            raise ValueError("url must be http or https, with no credentials or query. Name a token in token_env.")
        elif self.token_env and self.url.startswith("http:") and not self.is_loopback:
            raise ValueError("a token would cross the network in the clear. Use an https url.")
        return self


def _server_name(name: str) -> str:
    # With no '__' in it, a tool's full name says which server it belongs to.
    if len(name) > 32 or not re.fullmatch(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", name):
        raise ValueError("a server's name is up to 32 letters and digits, with a single '-' or '_' between words.")
    return name


class ToolSettings(Settings):
    capabilities: frozenset[Capability] = frozenset(Capability)
    """Without `fs.write`, the folder is read-only for commands too."""
    approvals: Literal["on-request", "always", "never"] = "on-request"
    """`always` asks about every change, and `never` refuses instead of asking."""
    network: bool = False
    """Whether commands have the network."""
    readable: tuple[str, ...] = ()
    """More paths to read, from the workspace's root."""
    writable: tuple[str, ...] = ()
    """More paths to write."""
    hidden: tuple[str, ...] = ()
    """Files or folders that no tool may read. These are not patterns."""
    env: tuple[str, ...] = ()
    """Names of variables that commands inherit."""
    memory_mb: int = Field(default=8192, ge=16)
    """For all of a command's processes together."""
    isolated_tool_worker: bool = False
    """Whether the shell and file tools run in a child process, so that a crash costs only the call."""
    shared_tool_worker: bool = False
    """Likewise, in one child for all the agents that a process runs in this workspace. It wins over the former."""
    rules: tuple[Rule, ...] = ()
    python: dict[str, PythonToolSettings] = Field(default_factory=dict)
    mcp: dict[Annotated[str, AfterValidator(_server_name)], McpServerSettings] = Field(default_factory=dict)
