"""Reads an application from YAML or Python, and finds its services' classes. This runs the application's code."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from forge.cluster.app_spec import VERSION, ActorSpec, Application, ApplicationSpec
from forge.protocol.canonical import digest
from forge.protocol.decoding import decode_data
from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.events import require_format
from forge.protocol.yaml_values import Document
from forge.workspace.settings import validate

MAX_BYTES = 2**20


def read_application(file: Path) -> ApplicationSpec:
    if not file.is_file():
        raise ForgeError(Code.VALIDATION, f"{file} is not a file.", hint="Name an application's .yaml or .py file.")
    if file.suffix == ".py":
        found = {one for one in vars(_module(file.resolve())).values() if isinstance(one, Application)}
        if len(found) != 1:
            hint = 'It needs exactly one, such as app = Application("shop").'
            raise ForgeError(Code.VALIDATION, f"{file} defines {len(found)} applications.", hint=hint)
        return found.pop().spec(str(file))
    fields = _yaml(file)
    # First, because a later version may not fit the model at all.
    if type(version := fields.get("version")) is int:
        require_format(str(file), version, VERSION)
    return validate(ApplicationSpec, fields, str(file))


def service_class(actor: ActorSpec, file: Path) -> Callable[..., Any]:
    """Checked, so that no actor starts unless all can."""
    path, _, name = actor.source.rpartition(":")

    def mistake(what: str, cure: str) -> ForgeError:
        return ForgeError(Code.VALIDATION, f"{file}: the service '{actor.name.rpartition('/')[2]}' {what}.", hint=cure)

    if not (source := (file.parent / path).resolve()).is_file():
        raise mistake(f"names {path}, which does not exist", f"Give its path from the folder of {file.name}.")
    classes = {key: value for key, value in vars(_module(source)).items() if inspect.isclass(value)}
    if name not in classes:
        raise mistake(f"names {name}, which is not a class in {path}", suggest(name, classes))
    if not inspect.iscoroutinefunction(getattr(classes[name], "receive", None)):
        raise mistake("has no `async def receive(self, message)`", f"Add it to {name}.")
    try:
        inspect.signature(classes[name]).bind(None, **actor.args)
    except TypeError as error:
        raise mistake(f"cannot be made: {error}", f"{name} is given the context, then the service's args.") from None
    return classes[name]


@contextmanager
def users_code(what: str) -> Iterator[None]:
    try:
        yield
    except ForgeError:
        raise
    except (Exception, SystemExit) as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if isinstance(error, SyntaxError) else f" ({Path(last.filename).name}, line {last.lineno})"
        message = f"{what} failed: {type(error).__name__}: {error}{place}"
        raise ForgeError(Code.VALIDATION, message, hint="Correct its code.", origin="application") from None


@cache
def _module(file: Path) -> ModuleType:
    spec = spec_from_file_location(f"forge_application_{digest(bytes(file))[:12]}", file)
    assert spec and spec.loader
    sys.modules[spec.name] = module = module_from_spec(spec)
    # Last, so that the files beside it can be imported and none can stand in for a library.
    sys.path.append(str(file.parent))
    with users_code(f"Loading {file.name}"):
        spec.loader.exec_module(module)
    return module


def _yaml(file: Path) -> dict[str, Any]:
    if file.stat().st_size > MAX_BYTES:
        raise ForgeError(Code.VALIDATION, f"{file} is over {MAX_BYTES >> 20} MiB.", hint="Keep data in other files.")
    fields = Document(decode_data(file.read_bytes(), str(file)), str(file), most_aliased=MAX_BYTES).value()
    if not isinstance(fields, dict):
        raise ForgeError(Code.VALIDATION, f"{file} holds no application.", hint="Give it version, name and services.")
    return fields
