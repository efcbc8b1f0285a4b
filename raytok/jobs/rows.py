"""The rows that steps work on, each with a number that is the same in every run."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytok._kernels import codes
from raytok.errors import JobError
from raytok.jobs.arrays import repair
from raytok.jobs.cells import Cell, read_cells
from raytok.jobs.columns import ERROR, ROW
from raytok.jobs.folder import Folder
from raytok.jobs.inputs.files import InputFile
from raytok.jobs.inputs.parquet import empty_table
from raytok.jobs.inputs.reading import Reading
from raytok.jobs.inputs.schemas import conform
from raytok.tokenizing.batch import PROBLEMS

TASK_BYTES, TASK_ROWS, TASK_FILES = 64 << 20, 1 << 18, 256  # unless one row group is more

T = TypeVar("T")


class Shape(Protocol):
    """Makes a step's rows of a file's."""

    def __call__(self, table: pa.Table, first_row: int) -> Iterator[pa.Table]: ...

    def require(self, table: pa.Table, source: object) -> None:
        """Refuse a file whose first rows lack a column."""

    def sources(self, wanted: Collection[str], schema: pa.Schema) -> list[str]:
        """The file's columns that are needed for the `wanted` ones."""

    def changes_rows(self, schema: pa.Schema) -> bool:
        """Whether the file must be read to count its rows."""


@dataclass(frozen=True)
class Piece:
    """Rows that are read together: an extent of a file, or cells."""

    start: int
    stop: int
    size: int  # about this many bytes
    file: InputFile | None = None
    extent: dict[str, Any] | None = None
    input_start: int = 0  # among the files' own rows
    cells: dict[str, list[Cell]] = field(default_factory=dict)


class Reader(Protocol):
    def tables(self, piece: Piece, wanted: Collection[str] | None) -> Iterator[pa.Table]:
        """A piece's rows, with at least those of the `wanted` columns that they have."""


@dataclass(frozen=True)
class FileReader:
    folder: Folder
    reading: Reading
    shape: Shape

    def input_tables(self, piece: Piece, wanted: Collection[str] | None) -> Iterator[pa.Table]:
        """The file's own rows."""
        if piece.cells:
            return iter([read_cells(self.folder, piece.cells["rows"])])
        assert piece.file and piece.extent
        piece.file.check_unchanged()
        pick = None if wanted is None else functools.partial(self.shape.sources, wanted)
        return self.reading.read(piece.file, piece.extent, pick)

    def tables(self, piece: Piece, wanted: Collection[str] | None) -> Iterator[pa.Table]:
        start = piece.input_start
        for table in self.input_tables(piece, wanted):
            yield from self.shape(table, start)
            start += len(table)


@dataclass(frozen=True)
class Numbering:
    """Reads pieces under one schema, with the columns ROW and ERROR and only valid UTF-8."""

    reader: Reader
    stored: pa.Schema
    vital: Sequence[str] = ()  # the columns in which invalid UTF-8 spoils the row

    @property
    def schema(self) -> pa.Schema:
        return number_rows(empty_table(self.stored), 0).schema

    def read(
        self, piece: Piece, names: Collection[str] | None = None, repaired: Callable | None = None
    ) -> Iterator[pa.Table]:
        """`repaired` is told how many values were mended, outside the vital columns."""
        wanted = None if names is None else {*names, ERROR}
        if wanted and ROW in self.stored.names:  # an earlier job's, which is to be renamed
            wanted |= {name for name in self.stored.names if name.endswith(ROW)}
        fields = [field for field in self.stored if wanted is None or field.name in wanted]
        start = piece.start
        for table in self.reader.tables(piece, wanted):
            if len(table):
                table = number_rows(conform(table, pa.schema(fields)), start)
                yield repair_table(table, self.vital, repaired)
                start += len(table)
        if start != piece.stop:
            raise JobError(f"the input {piece.file} changed while the job ran")


@dataclass(frozen=True)
class Rows:
    numbering: Numbering
    pieces: list[Piece]
    identity: str  # stands for the rows and their values
    input_schema: pa.Schema | None = None  # of the files' own rows

    @property
    def count(self) -> int:
        return self.pieces[-1].stop if self.pieces else 0

    @functools.cached_property
    def batches(self) -> list[list[Piece]]:
        """The pieces, grouped into what one task takes."""
        limits = (TASK_BYTES, TASK_ROWS, TASK_FILES)
        return list(group(self.pieces, lambda p: (p.size, p.stop - p.start, 1), limits))

    @property
    def sizes(self) -> list[int]:
        return [sum(piece.size for piece in batch) for batch in self.batches]


def group(
    items: Iterable[T], weigh: Callable[[T], tuple[int, ...]], limits: tuple[int, ...]
) -> Iterator[list[T]]:
    """Runs of items; each ends with the one that takes it to any of the limits."""
    waiting: list[T] = []
    totals = [0] * len(limits)
    for item in items:
        waiting.append(item)
        totals = [total + weight for total, weight in zip(totals, weigh(item), strict=True)]
        if any(total >= limit for total, limit in zip(totals, limits, strict=True)):
            yield waiting
            waiting, totals = [], [0] * len(limits)
    if waiting:
        yield waiting


def ranges_of(counts: Iterable[int]) -> Iterator[tuple[int, int]]:
    return itertools.pairwise(itertools.accumulate(counts, initial=0))


def number_rows(table: pa.Table, start: int) -> pa.Table:
    """Add the row numbers and the error column. Those of an earlier job are kept, renamed."""
    if ROW in table.column_names:
        kept = f"source_{ROW}"
        while kept in table.column_names:
            kept = f"source_{kept}"
        table = table.rename_columns({ROW: kept})
    errors = table[ERROR] if ERROR in table.column_names else pa.nulls(len(table))
    table = table.append_column(ROW, pa.array(np.arange(start, start + len(table))))
    return with_column(table, ERROR, errors.cast(pa.string()))


def with_column(table: pa.Table, name: str, column: Any) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, column)
    return table.append_column(name, column)


def repair_table(table: pa.Table, vital: Sequence[str], repaired: Callable | None) -> pa.Table:
    for name in table.column_names:
        column, changed = repair(table[name])
        if changed is None:
            continue
        table = with_column(table, name, column)
        if name in vital:
            reason = PROBLEMS[codes.NOT_UTF8].replace("the text", f"the column {name!r}")
            errors = pc.coalesce(table[ERROR], pc.if_else(changed, reason, None))
            table = with_column(table, ERROR, errors)
        elif repaired:
            repaired(int(changed.sum()))
    return table
