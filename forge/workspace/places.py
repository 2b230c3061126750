"""A folder at any fsspec URL."""

import os
import posixpath
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

lazy from fsspec.core import url_to_fs

from forge.protocol.errors import Code, ForgeError
from forge.store.disk import sync_folder


class Place:
    def __init__(self, url: str, root: Path | None = None) -> None:
        """A plain path is relative to `root`."""
        self.url = url if "://" in url else str(((root or Path()) / Path(url).expanduser()).resolve())
        self.is_local = "://" not in url or url.startswith("file://")

    def read(self, path: str) -> bytes | None:
        with self._errors("read"):
            files, top = self._opened
            try:
                return bytes(files.cat_file(f"{top}/{path}"))
            except FileNotFoundError:
                return None

    def write(self, path: str, data: bytes) -> None:
        """A reader sees the old file or the new one, never part of either."""
        with self._errors("write to"):
            files, top = self._opened
            folder = posixpath.dirname(f"{top}/{path}")
            partial = f"{folder}/.{secrets.token_hex(8)}.partial"
            files.makedirs(folder, exist_ok=True)
            with files.open(partial, "wb") as file:
                file.write(data)
                if self.is_local:
                    file.flush()
                    os.fsync(file.fileno())
            files.mv(partial, f"{top}/{path}")
            if self.is_local:
                sync_folder(Path(folder))

    def names(self, folder: str) -> list[str]:
        with self._errors("list"):
            files, top = self._opened
            files.invalidate_cache()
            try:
                return sorted(map(posixpath.basename, files.ls(f"{top}/{folder}", detail=False)))
            except FileNotFoundError:
                return []

    def open(self) -> None:
        """Loads the backend now. Python refuses the imports and threads that this takes once it is exiting."""
        with self._errors("open"):
            _ = self._opened

    @cached_property
    def _opened(self) -> tuple[Any, str]:

        files, top = url_to_fs(self.url)
        return files, top.rstrip("/")

    @contextmanager
    def _errors(self, doing: str) -> Iterator[None]:
        # Each of fsspec's backends raises its own library's errors.
        try:
            yield
        except Exception as error:
            raise ForgeError(
                Code.STORAGE_ERROR,
                f"Could not {doing} {self.url}: {error or type(error).__name__}",
                hint="Check the URL, its credentials, and that its fsspec package (such as s3fs) is installed.",
                details={"url": self.url},
            ) from None
