"""Finds the files behind a path, folder, glob or URI, and opens them."""

import contextlib
import glob
import io
import logging
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from raytok.errors import InputError
from raytok.jobs.folder import could_be_result, refuse_unfinished
from raytok.jobs.location import Location

log = logging.getLogger("raytok")

FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


@dataclass(frozen=True)
class InputFile:
    location: Location
    format: str
    stamp: tuple[int | None, int | None] = (None, None)  # size, and time of the last change
    partitions: dict[str, str] = field(default_factory=dict)  # from folders named key=value

    def __str__(self) -> str:
        return str(self.location)

    @contextlib.contextmanager
    def text(self, encoding: str) -> Iterator[io.TextIOWrapper]:
        """Bytes that are invalid in the encoding become surrogates, and so mark their row alone."""
        filesystem, path = self.location.filesystem, self.location.path
        compression = COMPRESSIONS.get(PurePosixPath(str(self)).suffix.lower())
        with self._reading(), filesystem.open_input_stream(path, compression) as stream:
            yield io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")

    @contextlib.contextmanager
    def parquet(self) -> Iterator[pq.ParquetFile]:
        with self._reading(), self.location.filesystem.open_input_file(self.location.path) as file:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, OSError, UnicodeError) as error:
            raise InputError(f"{self} cannot be read as {self.format}: {error}") from error


def find_files(pattern: str, format: str | None, output: Location) -> list[InputFile]:
    """List in order of name. Hidden files, and those in `output`, are no input."""
    root = Location.parse(pattern)
    info, wanted = root.info(), None
    if info.type == fs.FileType.File:
        if posixpath.dirname(root.path) == output.path and could_be_result(root.name):
            raise InputError(f"{pattern} lies in the output folder, where it could be overwritten")
        format = format or _format(str(root))
        if not format:
            raise InputError(f"{pattern}: its ending names no format; pass --input-format")
        return [InputFile(root, format, (info.size, info.mtime_ns))]
    if info.type == fs.FileType.NotFound:
        if not glob.has_magic(root.path):
            raise InputError(f"{pattern} does not exist")
        top = posixpath.dirname(re.split(r"[*?[]", root.path)[0])
        root, wanted = Location(root.filesystem, top), root.path[len(top) :].strip("/").split("/")
    files, ignored = [], []
    for info in root.entries(recursive=not wanted or len(wanted) > 1 or wanted == ["**"]):
        parts = PurePosixPath(info.path).relative_to(root.path).parts
        if (
            not info.is_file
            or any(part.startswith((".", "_")) for part in parts)
            or info.path.startswith(output.path + "/")
            or (wanted and not _matches(parts, wanted))
        ):
            continue
        if not (found := format or _format(info.path)):
            ignored.append(info.base_name)
            continue
        partitions = dict(unquote(part).split("=", 1) for part in parts[:-1] if "=" in part)
        location = Location(root.filesystem, info.path)
        files.append(InputFile(location, found, (info.size, info.mtime_ns), partitions))
    for folder in {root.path, *(posixpath.dirname(file.location.path) for file in files)}:
        refuse_unfinished(Location(root.filesystem, folder))
    if not files:
        hint = f"; {ignored[0]} needs --input-format" if ignored else ""
        raise InputError(f"{pattern} holds no Parquet, JSON Lines, CSV or TSV file{hint}")
    if ignored:
        log.warning(
            "Leaving out %d files of no known format, such as %s.", len(ignored), ignored[0]
        )
    return files


def _format(path: str) -> str | None:
    name = PurePosixPath(path.lower())
    return FORMATS.get((name.with_suffix("") if name.suffix in COMPRESSIONS else name).suffix)


def _matches(parts: tuple[str, ...], patterns: list[str]) -> bool:
    if not patterns or not parts:
        return not patterns  # a folder that matches brings all that it holds
    if patterns[0] == "**":
        return _matches(parts, patterns[1:]) or _matches(parts[1:], patterns)
    return fnmatchcase(parts[0], patterns[0]) and _matches(parts[1:], patterns[1:])
