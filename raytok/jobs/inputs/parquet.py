"""Parquet, with each value as the tool that wrote it would read it back."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raytok.jobs.arrays import TEXT_TYPES, cut_to_size
from raytok.jobs.inputs.files import InputFile

MOST_ROWS = 65_536  # in one table
DICTIONARY_BYTES = 4 << 20


@contextlib.contextmanager
def open_parquet(file: InputFile, **options: Any) -> Iterator[pq.ParquetFile]:
    # Spark's timestamps would overflow in nanoseconds. Far storage is best asked for much at once.
    reading = {"buffer_size": 1 << 20, "pre_buffer": not file.location.is_local}
    with file.seekable() as source:
        yield pq.ParquetFile(source, coerce_int96_timestamp_unit="us", **reading, **options)


def read_footer(file: InputFile) -> tuple[pa.Table, list[tuple[int, int]]]:
    """An empty table, and each row group's rows and bytes."""
    with open_parquet(file) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        empty = _with_index(empty_table(parquet.schema_arrow), parquet.schema_arrow, 0)
        return empty, [(group.num_rows, group.total_byte_size) for group in groups]


def empty_table(schema: pa.Schema) -> pa.Table:
    """`Schema.empty_table` fails for some extension types."""
    return pa.table([pa.nulls(0, field.type) for field in schema], schema=schema)


def read_groups(
    file: InputFile,
    groups: Sequence[int],
    size: int,
    wanted: Callable[[pa.Schema], list[str]] | None = None,
) -> Iterator[pa.Table]:
    """Yield tables of about `size` bytes. `wanted` picks column names from the file's schema."""
    with open_parquet(file) as parquet:
        metadata, schema = parquet.metadata, parquet.schema_arrow
    names = [name for name in wanted(schema) if name in schema.names] if wanted else schema.names
    repeating = _repeating_texts(metadata, groups, schema)
    start = sum(metadata.row_group(group).num_rows for group in range(groups[0]))
    with open_parquet(file, metadata=metadata, read_dictionary=repeating) as parquet:
        rows = max(1, min(size // _row_size(parquet, groups, names), MOST_ROWS))
        for batch in parquet.iter_batches(rows, groups, names, use_threads=False):
            for table in cut_to_size(pa.Table.from_batches([batch]), size):
                for name in set(repeating).intersection(names):
                    plain = table[name].cast(schema.field(name).type)
                    table = table.set_column(table.column_names.index(name), name, plain)
                yield _with_index(table, schema, start)
                start += len(table)


def _repeating_texts(
    metadata: pq.FileMetaData, groups: Sequence[int], schema: pa.Schema
) -> list[str]:
    """Columns whose footer says nothing of their size. They stay encoded until they are cut."""
    texts = {field.name for field in schema if field.type in TEXT_TYPES}
    chunks = (metadata.row_group(g).column(i) for g in groups for i in range(metadata.num_columns))
    repeating = {
        chunk.path_in_schema
        for chunk in chunks
        if chunk.has_dictionary_page
        and chunk.total_uncompressed_size < max(DICTIONARY_BYTES, 4 * chunk.num_values)
    }
    return sorted(repeating & texts)


def _row_size(parquet: pq.ParquetFile, groups: Sequence[int], names: list[str]) -> int:
    """The footer's sizes are far too low where texts repeat inside lists, so sample those."""
    group = parquet.metadata.row_group(groups[0])
    stated = max(1, group.total_byte_size // max(group.num_rows, 1))
    nested = [f.name for f in parquet.schema_arrow if f.name in names and f.type.num_fields]
    sample = next(parquet.iter_batches(32, groups, nested, use_threads=False), None)
    return max(stated, sample.nbytes // len(sample) if sample else 0)


def _with_index(table: pa.Table, schema: pa.Schema, start: int) -> pa.Table:
    """pandas stores an index of evenly spaced numbers in the metadata alone."""
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] and str(index["name"]) not in schema.names:
            values = index["start"] + index["step"] * np.arange(start, start + len(table))
            table = table.append_column(str(index["name"]), pa.array(values))
    return table


def reader_hints(source: pa.Schema, output: pa.Schema) -> dict[bytes, str]:
    """What pandas and datasets noted about the columns that reach the output unchanged.

    Without it pandas reads integers with a null as floats, and datasets loses its labels' names.
    """
    kept = {
        f.name for f in source if f.name in output.names and output.field(f.name).type == f.type
    }
    hints = {}
    if pandas := source.pandas_metadata:
        columns = [c for c in pandas["columns"] if c.get("field_name") in kept]
        columns = [c | {"name": c["field_name"]} for c in columns]
        hints[b"pandas"] = pandas | {"index_columns": [], "column_indexes": [], "columns": columns}
    if noted := (source.metadata or {}).get(b"huggingface"):
        features = json.loads(noted).get("info", {}).get("features", {})
        hints[b"huggingface"] = {
            "info": {"features": {n: features[n] for n in features if n in kept}}
        }
    return {key: json.dumps(value) for key, value in hints.items()}
