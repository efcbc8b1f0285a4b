"""Finds the files behind a path, folder, glob or URI, and opens them."""

import codecs
import contextlib
import glob
import io
import logging
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
from fsspec.utils import glob_translate
from pyarrow import fs

from raytok.errors import InputError, JobError
from raytok.jobs.folder import could_be_result, refuse_unfinished
from raytok.jobs.location import Location
from raytok.jobs.retries import is_passing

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
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Tables whose folders also hold deleted and overwritten rows, by an entry that gives them away.
TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
ICEBERG_LOG = re.compile(r"\.metadata\.json(\.gz)?$")


@dataclass(frozen=True)
class InputFile:
    location: Location
    format: str
    size: int | None
    changed: int | None  # when, in nanoseconds
    partitions: dict[str, str | None] = field(default_factory=dict)  # from folders named key=value

    def __str__(self) -> str:
        return str(self.location)

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(PurePosixPath(str(self)).suffix.lower())

    def can_seek(self, encoding: str) -> bool:
        """Whether `utf8` can start in the middle."""
        is_http = "://" in self.location.path
        return _is_utf8(encoding) and not self.compression and not is_http

    @contextlib.contextmanager
    def utf8(self, encoding: str, start: int = 0) -> Iterator[Callable[[int], bytes]]:
        """Give a function that reads the text as UTF-8, and less than asked only at its end.

        Bytes that are invalid in the encoding stay invalid, and so mark their row alone.
        """
        with contextlib.ExitStack() as stack:
            if start and self.can_seek(encoding):
                file = stack.enter_context(self.seekable())
                file.seek(start)
                yield file.read
                return
            stack.enter_context(self._reading())
            filesystem, path = self.location.filesystem, self.location.path
            stream = stack.enter_context(filesystem.open_input_stream(path, self.compression))
            read = stream.read
            if not _is_utf8(encoding):
                text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
                read = lambda size: text.read(size).encode(errors="surrogatepass")  # noqa: E731
            while start > 0 and (skipped := read(max(1, start // 4))):  # never past `start`
                start -= len(skipped)
            yield read

    @contextlib.contextmanager
    def seekable(self) -> Iterator[pa.NativeFile]:
        with self._reading(), self.location.filesystem.open_input_file(self.location.path) as file:
            yield file

    def check_unchanged(self) -> None:
        info = self.location.info()
        if not info.is_file:
            raise JobError(f"a worker does not see the input {self}: put it on shared storage")
        if self.size not in (None, info.size):
            raise JobError(f"the input {self} changed while the job ran")

    def with_partitions(self, table: pa.Table) -> pa.Table:
        for name, value in self.partitions.items():
            if name not in table.column_names:
                table = table.append_column(name, pa.repeat(pa.scalar(value, "string"), len(table)))
        return table

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, OSError, UnicodeError) as error:
            if is_passing(error):
                raise
            raise InputError(f"{self} cannot be read as {self.format}: {error}") from error


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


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
        return [InputFile(root, format, info.size, info.mtime_ns)]
    if info.type == fs.FileType.NotFound:
        if not glob.has_magic(root.path):
            raise InputError(f"{pattern} does not exist")
        top = posixpath.dirname(re.split(r"[*?[]", root.path)[0])
        root, wanted = Location(root.filesystem, top), root.path[len(top) :].strip("/")
    # A folder that matches brings all that it holds.
    patterns = [re.compile(glob_translate(wanted + end)) for end in ("", "/**")] if wanted else []
    files, ignored = [], []
    for info in root.entries(recursive=not wanted or "/" in wanted or wanted == "**"):
        relative = PurePosixPath(info.path).relative_to(root.path)
        if (
            not info.is_file
            or _is_hidden(relative)
            or info.path.startswith(output.path + "/")
            or (patterns and not any(pattern.match(str(relative)) for pattern in patterns))
        ):
            continue
        if not (found := format or _format(info.path)):
            ignored.append(info.base_name)
            continue
        location = Location(root.filesystem, info.path)
        files.append(InputFile(location, found, info.size, info.mtime_ns, _partitions(relative)))
    for folder in {root.path, *(posixpath.dirname(file.location.path) for file in files)}:
        refuse_unfinished(Location(root.filesystem, folder))
    _refuse_logged_tables(root, files)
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


def _is_hidden(path: PurePosixPath) -> bool:
    folders = (name for name in path.parts[:-1] if "=" not in name)  # a key may start with _
    return any(name.startswith((".", "_")) for name in (*folders, path.name))


def _partitions(path: PurePosixPath) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in path.parts[:-1] if "=" in name)
    return {unquote(k): None if value == NULL_PARTITION else unquote(value) for k, value in pairs}


def _refuse_logged_tables(root: Location, files: list[InputFile]) -> None:
    """Look for a table's log in each folder above a file, other than a partition's."""
    paths = {PurePosixPath(file.location.path).parent for file in files} | {
        PurePosixPath(root.path)
    }
    for path in {above for inner in paths for above in (inner, *inner.parents)}:
        if "=" in path.name or not path.name:
            continue
        folder, kinds = Location(root.filesystem, str(path)), []
        with contextlib.suppress(OSError):  # a policy may hide what lies above the input
            kinds += [kind for name, kind in TABLE_LOGS.items() if (folder / name).exists()]
            if any(map(ICEBERG_LOG.search, (folder / "metadata").names())):
                kinds.append("Iceberg")
        if kinds:
            raise InputError(
                f"{folder} is a table in the {kinds[0]} format, whose files also hold deleted "
                "rows: export its live rows to plain Parquet first"
            )
