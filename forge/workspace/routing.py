"""A `routing` target: rules that pick one of the workspace's providers, by name, for each request."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from forge.protocol.records import Settings

# As a list of one, so that a single word is not taken letter by letter.
Words = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    Field(min_length=1),
]


class Condition(Settings):
    """There are no patterns, since these run in the controller and in applications, outside any sandbox."""

    equals: Words | None = None
    contains: Words | None = None
    longer_than: Annotated[int, Field(ge=0, strict=True)] | None = None

    @model_validator(mode="after")
    def _test_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("give 'equals', 'contains' or 'longer_than'.")
        return self

    def holds(self, value: str) -> bool:
        text = value.strip().casefold()
        return (
            (self.equals is None or any(word.casefold() == text for word in self.equals))
            and (self.contains is None or any(word.casefold() in text for word in self.contains))
            and (self.longer_than is None or len(value) > self.longer_than)
        )


class Route(Settings):
    provider: str
    when: dict[str, Condition] = Field(min_length=1)
    """By column. All must hold."""


class Routing(Settings):
    default: str
    routes: tuple[Route, ...] = Field(default=(), max_length=1000)

    def provider(self, values: Mapping[str, Any]) -> str:
        """That of the first route that fits."""
        for route in self.routes:
            if all(values.get(name) is not None and test.holds(str(values[name])) for name, test in route.when.items()):
                return route.provider
        return self.default
