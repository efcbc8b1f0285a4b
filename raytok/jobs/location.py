"""A file or folder, here or at a URI."""

import contextlib
import os
import posixpath
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from raytok.distributed.ray_internals import resolve_uri
from raytok.errors import InputError

OBJECT_STORES = {"s3": "s3://", "gcs": "gs://"}


@dataclass(frozen=True)
class Location:
    filesystem: fs.FileSystem
    path: str

    @classmethod
    def parse(cls, text: str | os.PathLike[str]) -> "Location":
        text = os.fspath(text)
        if "://" not in text:
            return cls(fs.LocalFileSystem(), str(Path(text).expanduser().resolve()))
        try:
            return cls(*resolve_uri(text))
        except (ValueError, OSError, ImportError) as error:
            raise InputError(f"{text} cannot be opened: {error}") from error

    def __truediv__(self, name: str) -> "Location":
        return Location(self.filesystem, posixpath.join(self.path, name))

    def __str__(self) -> str:
        """As the user knows it; a URL loses its query, which may hold a signature."""
        if "://" in self.path:
            return self.path.partition("?")[0]
        return OBJECT_STORES.get(self.filesystem.type_name, "") + self.path

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def is_local(self) -> bool:
        return self.filesystem.type_name == "local"

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def entries(self, recursive: bool = False) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        return sorted(self.filesystem.get_file_info(selector), key=lambda info: info.path)

    def names(self) -> list[str]:
        return [info.base_name for info in self.entries()]

    def make_folder(self) -> None:
        if self.filesystem.type_name not in OBJECT_STORES:  # they need none, and may forbid it
            self.filesystem.create_dir(self.path)

    def remove(self) -> None:
        kind = self.info().type
        if kind == fs.FileType.Directory:
            self.filesystem.delete_dir(self.path)
        elif kind == fs.FileType.File:
            self.filesystem.delete_file(self.path)

    def read(self) -> bytes:
        with self.filesystem.open_input_stream(self.path, compression=None) as file:
            return file.read()

    @contextlib.contextmanager
    def writing(self, drafts: "Location") -> Iterator[pa.NativeFile]:
        """Write a file that appears whole or not at all. A local one is drafted in `drafts`."""
        target = drafts / uuid.uuid4().hex if self.is_local else self
        try:
            with self.filesystem.open_output_stream(target.path, compression=None) as file:
                yield file
            if self.is_local:
                with open(target.path, "rb") as written:
                    os.fsync(written.fileno())
                os.replace(target.path, self.path)
        except BaseException:
            with contextlib.suppress(OSError):
                target.remove()
            raise
