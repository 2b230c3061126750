"""Reads what people write, and says where it is wrong."""

import tomllib

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from forge.protocol.decoding import decode_exactly
from forge.protocol.errors import Code, ForgeError
from forge.protocol.json_values import MAX_DEPTH, TOO_DEEP
from forge.protocol.mistakes import mistake, pasted


def parse_toml[Model: BaseModel](model: type[Model], data: bytes, file: str) -> Model:
    text = decode_exactly(data, file)
    try:
        fields = tomllib.loads(text)
        _check_depth(fields, 0)
    except tomllib.TOMLDecodeError as error:
        raise mistake(file, str(error), pasted(text, error.lineno) or "Correct the TOML at that place.") from None
    except RecursionError:
        raise mistake(file, f"{TOO_DEEP}.", "Flatten them.") from None
    except ValueError:
        raise mistake(file, "a number has too many digits.", "Quote it if it is text.") from None
    return validate(model, fields, file)


def _check_depth(value: object, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth >= MAX_DEPTH:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)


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
    if problem["type"] == "string_unicode":
        return f"{key}: the text is not UTF-8."
    # The value itself is never echoed: it may be an API key pasted in the wrong place.
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
