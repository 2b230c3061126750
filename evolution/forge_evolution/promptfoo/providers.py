"""promptfoo's providers as [providers] tables. A key's value is never carried, only the name of its variable."""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import Field

from forge.protocol.mistakes import mistake
from forge.protocol.provider import NO_TEMPERATURE, ProviderConfig
from forge.workspace.settings import validate
from forge_evolution.promptfoo.choice import choose
from forge_evolution.promptfoo.gaps import Findings, Untranslatable
from forge_evolution.promptfoo.project import Project, listed, parse_data
from forge_evolution.promptfoo.templates import MARKUP
from forge_evolution.promptfoo.tests import Written

SECRET = re.compile(r"(?i)(api.?key|_key|secret|token|password|authorization)$")

_ID = re.compile(
    r"(openai):(?:(chat|responses):)?((?:ft:)?[^:]+|(?<=:chat:).+|(?<=:responses:).+|ft:.+)"
    r"|(anthropic):(?:(messages):|(?=claude-))(.+)"
)
_NOT_MODELS = re.compile(r"chat|responses|completion|embeddings?|assistant|image|moderation|realtime|.*-instruct")
_ENV = re.compile(r"\{\{\s*env\.(\w+)\s*\}\}")
_PARAMS = {
    "openai": {"frequency_penalty", "max_completion_tokens", "presence_penalty", "reasoning_effort", "response_format"}
    | {"seed", "stop", "store", "user", "verbosity"},
    "anthropic": {"stop_sequences", "thinking", "top_k"},
}
_SHARED_PARAMS = {"max_tokens", "metadata", "service_tier", "temperature", "top_p"}
_CONNECTION = {"apiBaseUrl", "apiHost", "apiKey", "apiKeyEnvar", "apiKeyRequired", "useDefaultApiKey"}
_SWITCHES = {"omitDefaults", "showThinking"}
_NO_EFFECT = {"maxRetries", "stream"}
_SCHEDULING = {"delay", "prompts"}


class _Entry(Written):
    id: str
    label: str = ""
    config: dict[str, Any] = Field(default={})
    env: dict[str, Any] = Field(default={})


class Provider(NamedTuple):
    entry: _Entry
    where: str

    @property
    def names(self) -> list[str]:
        # The id of an HTTP provider is a URL, which may hold a key.
        return [name for name in (self.entry.label, re.sub(r"(?<=//)[^/]*@|\?.*", "", self.entry.id)) if name]


def read_provider(project: Project, written: Any, where: str) -> Iterator[Provider]:
    for entry in listed(project.load(written, where)):
        if isinstance(entry, str):
            entry = {"id": entry}
        elif isinstance(entry, dict) and "id" not in entry and len(entry) == 1:
            ((name, body),) = entry.items()
            entry = {**(body if isinstance(body, dict) else {}), "id": name}
        yield Provider(validate(_Entry, entry, where), where)


def choose_provider(project: Project, wanted: str | None) -> Provider:
    """An id that the config lacks stands for itself, as it does on promptfoo's command line."""
    entries = enumerate(listed(project.config.get("providers") or project.config.get("targets")), 1)
    options = [one for n, entry in entries for one in read_provider(project, entry, f"{project.file}, provider {n}")]
    if wanted and _ID.fullmatch(wanted) and not any(wanted in option.names for option in options):
        return Provider(_Entry(id=wanted), "--provider")
    return choose(options, wanted, "provider", project.file)


def translate(project: Project, findings: Findings, provider: Provider, overrides: dict[str, Any]) -> dict[str, Any]:
    entry, where = provider
    shared = validate(_Entry, {"id": "", "env": project.config.get("env")}, project.file).env
    env = {name: str(value) for name, value in {**os.environ, **shared, **entry.env}.items() if value is not None}
    found = _ID.fullmatch(_from_env(entry.id, env, where))
    api, route, model = (found.groups()[:3] if found[1] else found.groups()[3:]) if found else (None, None, "")
    if not api or (not route and _NOT_MODELS.fullmatch(model)):
        raise Untranslatable("provider", f"Forge has no provider like {provider.names[-1]}.")
    if route == "responses":
        findings.gap("responses", where, "Forge calls Chat Completions in place of the Responses API.")
    findings.unknown(entry.unknown - _SCHEDULING, where)
    findings.ignore(entry.unknown & _SCHEDULING, "providers")
    if written := sorted({*shared, *entry.env}):
        findings.note(f"Only the model's name, address and parameters were taken from 'env': {', '.join(written)}.")
    config = {key: value for key, value in {**entry.config, **overrides}.items() if value is not None}
    table: dict[str, Any] = {"api": api, "model": model}
    if url := _url(api, config, env, where):
        table["base_url"] = url
    if variable := _key_variable(findings, validate(ProviderConfig, table, where), config, where):
        table["api_key_env"] = variable
    table["params"] = _params(project, findings, api, model, config, env, where)
    if "thinking" in table["params"] and config.get("showThinking") is not False:
        findings.gap("thinking", where, "promptfoo checks the model's thinking too. Forge checks only its answer.")
    validate(ProviderConfig, table, where)
    return table


def _from_env(text: str, env: dict[str, str], where: str) -> str:
    for name in _ENV.findall(text):
        if name not in env or SECRET.search(name):
            raise mistake(where, f"{name} is not set, or is a secret.", "Set it, or write the value in the config.")
    return _ENV.sub(lambda found: env[found[1]], text)


def _url(api: str, config: dict[str, Any], env: dict[str, str], where: str) -> str | None:
    if api == "anthropic":
        candidates = [(config.get("apiBaseUrl"), "{}"), (env.get("ANTHROPIC_BASE_URL"), "{}")]
    else:
        candidates = [(config.get("apiHost"), "https://{}/v1"), (config.get("apiBaseUrl"), "{}")]
        candidates += [(env.get("OPENAI_API_HOST"), "https://{}/v1")]
        candidates += [(env.get(name), "{}") for name in ("OPENAI_API_BASE_URL", "OPENAI_BASE_URL")]
    return next((form.format(_from_env(str(value), env, where)) for value, form in candidates if value), None)


def _key_variable(findings: Findings, server: ProviderConfig, config: dict[str, Any], where: str) -> str | None:
    if named := _ENV.fullmatch(str(config.get("apiKey"))):
        return named[1]
    if config.get("apiKey"):
        # Not the vendor's variable for another server, which promptfoo never sent that key to.
        words = re.findall(r"[A-Z0-9]{1,19}", (urlsplit(server.url or "").hostname or "").upper())
        variable = server.key_variable or "_".join(["API_KEY", *words])
        findings.note(f"The key at {where} was not copied. Put it in the variable {variable}.")
        return variable
    if config.get("apiKeyEnvar"):
        return str(config["apiKeyEnvar"])
    if server.key_variable or False in (config.get("apiKeyRequired"), config.get("useDefaultApiKey")):
        return None
    return f"{server.api.upper()}_API_KEY"


def _params(
    project: Project, findings: Findings, api: str, model: str, config: dict[str, Any], env: dict[str, str], where: str
) -> dict[str, Any]:
    known, extra = _PARAMS[api] | _SHARED_PARAMS, "passthrough" if api == "openai" else "extra_body"
    findings.unknown(config.keys() - known - _CONNECTION - _SWITCHES - _NO_EFFECT - {extra}, where)
    findings.ignore(config.keys() & _NO_EFFECT, "providers.config")
    params: dict[str, Any] = {}
    if not config.get("omitDefaults"):
        params["max_tokens"] = 2048 if "thinking" in config else 1024
        if api == "openai" or not config.keys() & {"thinking", "top_p"}:
            params["temperature"] = 0
    for key in ("frequency_penalty", "max_completion_tokens", "max_tokens", "presence_penalty", "temperature", "top_p"):
        if key in known and (value := env.get(variable := f"{api}_{key}".upper())):
            params[key] = parse_data(value, variable)
    params |= {key: project.load_within(value, where) for key, value in config.items() if key in known}
    if NO_TEMPERATURE.search(model):
        for key in ("temperature", "max_tokens") if api == "openai" else ("temperature", "top_p", "top_k"):
            params.pop(key, None)
    else:
        params.pop("max_completion_tokens", None)
    params |= validate(Written, config.get(extra, {}), f"{where}, {extra}").model_extra or {}
    for key, value in list(params.items()):
        if key in ("tools", "functions") or not _is_plain({key: value}):
            findings.gap(key, where, f"'{key}' holds a tool, a secret, a template or a null. Forge runs without it.")
            del params[key]
    return params


def _is_plain(value: Any) -> bool:
    """Whether it can go into forge.toml as it is."""
    if isinstance(value, dict):
        secret = any(SECRET.search(key) and isinstance(item, str) for key, item in value.items())
        return not secret and all(map(_is_plain, value.values()))
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return value is not None and not (isinstance(value, str) and MARKUP.search(value))
