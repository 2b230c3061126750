"""Reads what people write, and says where it is wrong."""

import tomllib

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from forge.protocol.errors import Code, ForgeError


def parse_toml[Model: BaseModel](model: type[Model], data: bytes, file: str) -> Model:
    try:
        return validate(model, tomllib.loads(data.decode("utf-8-sig")), file)
    except UnicodeDecodeError as error:
        raise ForgeError(
            Code.VALIDATION, f"{file}: byte {error.start} is not UTF-8.", hint="Save it as UTF-8."
        ) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ForgeError(Code.VALIDATION, f"{file}: {error}", hint="Correct the TOML at that place.") from None


def validate[Model: BaseModel](model: type[Model], value: object, place: str) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise ForgeError(Code.VALIDATION, f"{place}: {_describe(error.errors()[0])}") from None


def _describe(problem: ErrorDetails) -> str:
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    if problem["type"] == "missing":
        return f"the key '{key}' is missing. Add it."
    if problem["type"] == "extra_forbidden":
        return f"unknown key '{key}'. Remove it."
    if problem["type"] == "tuple_type":
        return f"{key}: must be a list. Put it in [brackets]."
    # The value itself is never echoed: it may be an API key pasted in the wrong place.
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
