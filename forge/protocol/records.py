"""The two kinds of model: what people write, and what Forge stores."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from forge.protocol.canonical import canonical
from forge.protocol.errors import suggest


class Settings(BaseModel):
    """Written by a person, so an unknown key is a mistake."""

    # Building a schema takes milliseconds, and one command uses few of the models it imports.
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _name_the_nearest_key(cls, data: Any) -> Any:
        if isinstance(data, dict):
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in keys:
                    raise ValueError(f"unknown key '{key}'. {suggest(str(key), keys)}")
        return data


class Record(BaseModel):
    """Stored by Forge. Unknown fields come from a newer minor version and are kept."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def to_bytes(self) -> bytes:
        return canonical(self.to_json())
