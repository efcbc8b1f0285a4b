"""Any input file as extents: stretches of it that can be read again, each on its own."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raytok.jobs.inputs import delimited, jsonl, parquet, runs
from raytok.jobs.inputs.files import InputFile
from raytok.jobs.inputs.lines import HEAD_BYTES, Parse, next_line, parse_blocks, read_head
from raytok.jobs.inputs.names import Role
from raytok.jobs.job_options import InputOptions

BLOCK_BYTES = 16 << 20
RUN_BLOCK_BYTES = 1 << 20  # each line of a run grows by a document

# As JSON: {"groups": [...], "rows": [start, stop]} of Parquet, with the rows counted within those
# groups; or {"bytes": [start, stop], "dialect": ...} of text.
Extent = dict[str, Any]


@dataclass(frozen=True)
class Reading:
    """How to read one kind of file: pairs, queries, a corpus or a run."""

    roles: Sequence[Role]
    options: InputOptions
    fallback: Sequence[str] = ()  # the columns of a CSV or TSV without a header

    def can_split(self, file: InputFile) -> bool:
        """Whether a row starts after any line break. In a CSV that may lie inside a cell."""
        return file.format in ("jsonl", "run") and file.can_seek(self.options.encoding)

    def peek(self, file: InputFile) -> pa.Table:
        """The file's first rows, or none, under its columns."""
        if file.format == "parquet":
            empty, groups = parquet.read_footer(file)
            if not any(field.type.num_fields for field in empty.schema) or not groups:
                return file.with_partitions(empty)
            first = next(parquet.read_groups(file, [0], HEAD_BYTES), empty)
            return file.with_partitions(first.replace_schema_metadata(empty.schema.metadata))
        if file.format in ("csv", "tsv"):
            names = delimited.find_dialect(file, self.roles, self.options, self.fallback).names
            return file.with_partitions(pa.schema((n, pa.string()) for n in names).empty_table())
        tables = (table for _, table in self.scan(file, 0, None, HEAD_BYTES) if len(table))
        return next(tables, runs.SCHEMA.empty_table() if file.format == "run" else pa.table({}))

    def scan(
        self, file: InputFile, start: int, stop: int | None, size: int | None = None
    ) -> Iterator[tuple[Extent | None, pa.Table]]:
        """Parse the lines of a text file that begin from `start` to `stop`.

        The extent is None for rows that cannot be found again, or only slowly.
        """
        encoding, size, noted = self.options.encoding, size or BLOCK_BYTES, {}
        again = file.can_seek(encoding)
        parse: Parse
        if file.format == "run":
            run_format = runs.find_run_format(file, encoding)
            parse, first, size = run_format.parse, run_format.start, min(size, RUN_BLOCK_BYTES)
            again = False
        elif file.format == "jsonl":
            first, head = read_head(file, encoding)
            if head.lstrip().startswith(b"["):
                tables = () if start else jsonl.read_array(file, self.roles, encoding, size)
                yield from ((None, file.with_partitions(table)) for table in tables)
                return
            parse = functools.partial(jsonl.parse_lines, self.roles)
        else:
            dialect = delimited.find_dialect(file, self.roles, self.options, self.fallback)
            dialect = delimited.settle_quoting(file, encoding, dialect)
            parse, first, noted = dialect.parse, dialect.start, dataclasses.asdict(dialect)
        start = max(first, start and next_line(file, encoding, start))
        stop = stop and max(start, next_line(file, encoding, stop))
        for begin, end, table in parse_blocks(file, encoding, parse, start, stop, size):
            extent = {"bytes": [begin, end], "dialect": noted} if again else None
            yield extent, file.with_partitions(table)

    def read(
        self,
        file: InputFile,
        extent: Extent,
        wanted: Callable[[pa.Schema], list[str]] | None = None,
    ) -> Iterator[pa.Table]:
        """Where the format allows, only the columns that `wanted` picks are read."""
        if "groups" in extent:
            tables = parquet.read_groups(file, extent["groups"], BLOCK_BYTES, wanted)
            return map(file.with_partitions, _between(tables, *extent["rows"]))
        parse: Parse = functools.partial(jsonl.parse_lines, self.roles)
        if extent["dialect"]:
            parse = delimited.Dialect(**extent["dialect"]).parse
        start, stop = extent["bytes"]
        blocks = parse_blocks(file, self.options.encoding, parse, start, stop, stop - start)
        return (file.with_partitions(table) for _, _, table in blocks)


def _between(tables: Iterator[pa.Table], start: int, stop: int) -> Iterator[pa.Table]:
    for table in tables:
        if start < len(table):
            yield table[max(start, 0) : stop]
        start, stop = start - len(table), stop - len(table)
        if stop <= 0:
            return
