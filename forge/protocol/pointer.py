"""Says which version of a target is active, to readers that have no ledger."""

import json
from collections.abc import Callable
from typing import Any, Self

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import require_format
from forge.protocol.files import File, Files, content_hash, is_confined
from forge.protocol.records import Record

FORMAT = 1


class Pointer(Record):
    format: int = FORMAT
    target: str
    content_hash: str
    candidate_id: str | None
    released_at: str
    prompt: str | None
    observations: str | None = None
    files: dict[str, dict[str, Any]]
    """As in the version's manifest."""

    @classmethod
    def from_bytes(cls, data: bytes, place: str) -> Self:
        try:
            fields = json.loads(data)
            require_format(place, fields["format"], FORMAT)
            pointer = cls.model_validate(fields)
            if all(map(is_confined, [pointer.content_hash, *pointer.files])):
                return pointer
        except ValueError, KeyError, TypeError:
            pass
        raise ForgeError(Code.STORAGE_ERROR, f"{place} is damaged.", hint="Export or publish the target again.")

    def load(self, read: Callable[[str], bytes], place: str) -> Files:
        # Object stores and archives drop the executable bit, so it comes from the manifest.
        files = {path: File(read(path), entry.get("executable") is True) for path, entry in self.files.items()}
        if content_hash(files) != self.content_hash:
            raise ForgeError(
                Code.STORAGE_ERROR,
                f"The files of '{self.target}' in {place} do not match their hash.",
                hint="Export or publish the target again.",
            )
        return files


def exported_pointer(target: str) -> str:
    return f".forge/{target}.json"


def published_pointer(target: str) -> str:
    return f"{target}/active.json"


def published_folder(target: str, version: str) -> str:
    return f"{target}/{version}"
