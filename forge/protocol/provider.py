"""How to reach one model: a `[providers.<name>]` table."""

import re
from itertools import chain
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, field_validator, model_validator

from forge.protocol.canonical import canonical
from forge.protocol.files import workspace_path
from forge.protocol.records import Settings

_VENDORS = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
}
_PYTHON_KEYS = ("function", "files", "python", "env", "hosts", "memory_mb")
_KEYS_BY_API = {
    **dict.fromkeys(_VENDORS, ("base_url", "api_key_env", "prices")),
    "python": (*_PYTHON_KEYS, "prices"),
    "replay": ("recording", "record"),
}

# A gateway such as LiteLLM takes `api_base` or `extra_headers` from a request's body, and a vendor fetches what
# `mcp_servers` names. Only .pulsing/forge.toml may set a parameter with such a name.
REACHING = re.compile(
    r"url|uri|host|base|endpoint|server|proxy|header|key|secret|auth|credential|fallback|extra|tools|plugin|container"
    r"|web|search|models|model_list|user_config",
    re.IGNORECASE,
)
NO_TEMPERATURE = re.compile(r"(^|[/:])(o[134]|gpt-[5-9])|claude-(opus-4-[7-9]|([a-z]+-)?[5-9]\b|mythos)")
"""The models that refuse a request which sets one."""

VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Prices(Settings):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    """US dollars per million tokens read."""
    output: float = Field(ge=0)
    """US dollars per million tokens written."""


class ProviderConfig(Settings):
    model_config = ConfigDict(hide_input_in_errors=True)

    api: Literal["openai", "anthropic", "python", "replay"] = "openai"
    """`openai` is Chat Completions, on any compatible server, and `anthropic` is Messages."""
    base_url: str | None = None
    """Left out, the vendor's. It usually ends in `/v1`. Redirects are not followed."""
    model: str = ""
    """Required, except for `python` and `replay`."""
    api_key_env: str | None = None
    """The variable that holds the key. A vendor's usual variable is read only for that vendor's own URL."""
    concurrency: int = Field(default=16, ge=1, le=1024)
    """The most requests at once. Forge lowers it while the server is overloaded."""
    params: dict[str, Any] = Field(default_factory=dict)
    """Added to every request. For `anthropic`, `max_tokens` defaults to 4,096."""
    timeout: float = Field(default=300, gt=0, le=86_400)
    """Seconds for one attempt. In an agent's conversation with a server, seconds of silence."""
    retries: int = Field(default=6, ge=0, le=20)
    """Further attempts after a failure that may pass."""
    prices: Prices | None = None
    recording: str | None = None
    """The workspace's file of replies that `replay` answers from."""
    record: str | None = None
    """The provider that `replay` asks instead, adding its replies to the recording."""
    context_window: int | None = Field(default=None, ge=1)
    """In tokens. Left out, it is looked up as prices are."""
    function: str | None = None
    """For `python`, as `path/file.py:name` from the workspace's root."""
    files: tuple[str, ...] = ()
    """More files, folders or globs, which the function imports or reads. The suite's cases are left out."""
    python: str | None = None
    """An interpreter with the function's packages. Left out, Forge's own."""
    env: tuple[VariableName, ...] = ()
    """Variables for the function. Values of 8 or more characters are blotted out of errors and results."""
    hosts: tuple[str, ...] = ()
    """Hosts that the function may reach, through `HTTP_PROXY` and `HTTPS_PROXY`."""
    memory_mb: int = Field(default=2048, ge=64)
    """For each of the function's processes."""

    @property
    def code(self) -> tuple[str, ...]:
        """The workspace paths of a Python provider, its function's file first."""
        return (self.function.rpartition(":")[0], *self.files) if self.function else ()

    @property
    def access(self) -> set[str]:
        """All that a Python provider asks of the machine that it runs on."""
        return {*self.hosts, *self.env, *filter(None, [self.python])}

    @property
    def variables(self) -> tuple[str, ...]:
        """Those that must be set for it to work."""
        return (self.key_variable,) if self.key_variable else self.env

    @property
    def url(self) -> str | None:
        """What an API's paths are appended to. Only a server has one."""
        if self.api not in _VENDORS:
            return None
        url = self.base_url or _VENDORS[self.api][0]
        # Anthropic's SDK takes a base URL without the version and OpenAI's with it, so people write both.
        return f"{url.removesuffix('/v1')}/v1" if self.api == "anthropic" else url

    @property
    def key_variable(self) -> str | None:
        """A vendor's usual variable is read only for the vendor's own URL, so no other server gets it by default."""
        url, variable = _VENDORS.get(self.api, (None, None))
        return self.api_key_env or (variable if self.url == url else None)

    @property
    def deterministic(self) -> bool:
        return (self.api == "replay" and self.record is None) or self.params.get("temperature") == 0

    def identity(self) -> dict[str, Any]:
        """The settings that can change a reply."""
        source: dict[str, Any] = {"url": self.url}
        if self.api == "replay":
            source = {"recording": self.recording, "record": self.record}
        elif self.api == "python":
            source = self.model_dump(mode="json", include=set(_PYTHON_KEYS) - {"memory_mb"})
        return {"api": self.api, "model": self.model, "params": self.params, **source}

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if re.search("[@?#]", url):
            raise ValueError("must hold no credentials or query. Put a key in a variable and name it in api_key_env.")
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or re.search(r"[\x00-\x20\\]", url):
            raise ValueError("must be an http or https URL, such as http://127.0.0.1:8000/v1.")
        url = url.rstrip("/")
        if ending := re.search("/(chat/completions|messages|responses)$", parts.path.rstrip("/")):
            raise ValueError(f"remove '{ending[0]}' from its end; Forge adds that.")
        return url

    @field_validator("api_key_env")
    @classmethod
    def _name_not_key(cls, name: str | None) -> str | None:
        # Many keys are valid identifiers, but they have small letters or one long run of characters.
        if name is not None and (not re.fullmatch("[A-Z_][A-Z0-9_]*", name) or re.search("[^_]{20}", name)):
            raise ValueError("must be the name of a variable in capitals, such as OPENAI_API_KEY, and never the key.")
        return name

    @field_validator("params")
    @classmethod
    def _request_params(cls, params: dict[str, Any]) -> dict[str, Any]:
        for name in ("model", "messages", "stream", "stream_options", "api_key"):
            if name in params:
                raise ValueError(f"remove '{name}'; Forge sets that part of a request itself.")
        try:
            canonical(params)
        except TypeError, ValueError:
            raise ValueError("must hold only JSON values: no dates, inf or nan.") from None
        return params

    @field_validator("recording")
    @classmethod
    def _inside_the_workspace(cls, path: str | None) -> str | None:
        if path is not None and (path.startswith("/") or ".." in path.split("/") or not path.endswith(".jsonl")):
            raise ValueError("must be a .jsonl path inside the workspace, such as suites/triage/replies.jsonl.")
        return path and str(PurePosixPath(path))

    @field_validator("function")
    @classmethod
    def _file_and_name(cls, spec: str | None) -> str | None:
        if spec is None:
            return None
        file, _, name = spec.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise ValueError('must be written as "path/file.py:function".')
        return f"{workspace_path(file)}:{name}"

    @field_validator("files")
    @classmethod
    def _workspace_paths(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(workspace_path, paths))

    @model_validator(mode="after")
    def _keys_fit_the_api(self) -> Self:
        own = _KEYS_BY_API[self.api]
        needed = "model" if self.api in _VENDORS else own[0]
        if not getattr(self, needed):
            raise ValueError(f"the key '{needed}' is missing. Add it.")
        for key in chain(*_KEYS_BY_API.values()):
            if key not in own and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"'{key}' has no meaning with api = \"{self.api}\". Remove it.")
        return self
