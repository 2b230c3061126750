"""The App Protocol's documents: what a person writes, and the actors that follow from it."""

import inspect
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from forge.cluster.names import RESERVED
from forge.protocol.records import Settings
from forge.workspace.config import plain_name
from forge.workspace.settings import validate

VERSION = 1
MAX_SERVICES = 64

type Name = Annotated[str, AfterValidator(plain_name)]


class Resources(Settings):
    concurrency: int = Field(default=16, ge=1, le=1024)
    """Messages in hand at once. The others wait."""
    cpus: float = Field(default=0, ge=0)
    memory_mb: int = Field(default=0, ge=0)
    """With `cpus`, what the node must have for it. Neither is a limit."""


class ServiceSpec(Settings):
    name: Name
    source: str
    args: dict[str, JsonValue] = Field(default_factory=dict)
    route: str | None = None
    resources: Resources = Field(default_factory=Resources)

    @field_validator("source")
    @classmethod
    def _file_and_class(cls, source: str) -> str:
        if not re.fullmatch(r"[^\0]+\.py:\w+", source):
            raise ValueError('it names a file and a class in it, such as "agents.py:Agent".')
        return source

    @field_validator("route")
    @classmethod
    def _plain_path(cls, route: str | None) -> str | None:
        if route is not None and not re.fullmatch(r"/|(/[A-Za-z0-9_-]+)+", route):
            raise ValueError("a route is a path of letters, digits, '-' and '_', such as /agents/lead.")
        return route


class ActorSpec(NamedTuple):
    name: str
    """In the whole cluster."""
    source: str
    args: dict[str, Any]
    route: str | None
    resources: Resources


class ApplicationSpec(Settings):
    protocol: Literal["forge.app"] = "forge.app"
    version: Literal[1, "1"]
    name: Name
    workspace: bool = False
    """Whether its services work in a workspace, and share that one's tool worker."""
    services: tuple[ServiceSpec, ...]

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if not 1 <= len(self.services) <= MAX_SERVICES:
            raise ValueError(f"it has {len(self.services)} services. Give it from 1 to {MAX_SERVICES}.")
        if self.name in RESERVED:
            raise ValueError(f"the name '{self.name}' is Forge's own. Choose another.")
        for key in ("name", "route"):
            counts = Counter(filter(None, (getattr(service, key) for service in self.services)))
            if twice := [value for value, count in counts.items() if count > 1]:
                raise ValueError(f"two services have the {key} '{twice[0]}'. Change one.")
        return self

    def prefix(self, workspace: str) -> str:
        return f"{self.name}/ws/{workspace}/" if self.workspace else f"{self.name}/"

    def actors(self, workspace: str) -> list[ActorSpec]:
        prefix = self.prefix(workspace)
        return [ActorSpec(prefix + one.name, one.source, one.args, one.route, one.resources) for one in self.services]


class Application:
    """An `ApplicationSpec`, written as decorators."""

    def __init__(self, name: str, *, workspace: bool = False) -> None:
        self._fields = {"version": VERSION, "name": name, "workspace": workspace}
        self._services: list[dict[str, Any]] = []

    def service[Class: type](self, name: str, **settings: Any) -> Callable[[Class], Class]:
        """`settings` are a service's `args`, `route` and `resources`."""

        def register(service: Class) -> Class:
            source = f"{Path(inspect.getfile(service)).resolve()}:{service.__qualname__}"
            self._services.append({"name": name, "source": source, **settings})
            return service

        return register

    def spec(self, place: str = "The application") -> ApplicationSpec:
        return validate(ApplicationSpec, {**self._fields, "services": self._services}, place)
