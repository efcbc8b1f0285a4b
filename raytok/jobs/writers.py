"""The output's formats. Each writes tables of one schema to a stream."""

import base64
import json
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raytok.errors import InputError
from raytok.jobs.arrays import ids_as_text, in_blocks, is_list, leaf_types, map_leaves
from raytok.jobs.columns import ROW
from raytok.jobs.inputs.schemas import JSON

GROUP_BYTES = 32 << 20
LINES_AT_ONCE = 8192

Writer = Callable[[pa.NativeFile, pa.Schema, Iterable[pa.Table]], None]


def write_parquet(file: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    # A dictionary costs more than it saves on ids, and statistics on long texts help no one.
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
    with pq.ParquetWriter(file, schema, use_dictionary=flat, write_statistics=[ROW]) as writer:
        for table in in_blocks(tables, GROUP_BYTES):
            writer.write_table(table)


def write_jsonl(file: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_spell).encode

    def line(row: dict[str, Any]) -> str:
        try:
            return encode(row)
        except ValueError:  # JSON has no NaN or infinity
            return encode(
                json.loads(json.dumps(row, default=_spell), parse_constant=lambda _: None)
            )

    for table in tables:
        for batch in table.to_batches(LINES_AT_ONCE):
            file.write("".join(f"{line(row)}\n" for row in json_rows(batch)).encode())


def json_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    columns = []
    for column in batch.columns:
        kinds = leaf_types(column.type)
        if any(map(_is_time, kinds)):
            column = map_leaves(column, _spell_times)
        values = column.to_pylist()
        columns.append([_parsed(v, column.type) for v in values] if JSON in kinds else values)
    return [dict(zip(batch.schema.names, row, strict=True)) for row in zip(*columns, strict=True)]


def _is_time(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)


def _spell_times(array: pa.Array) -> pa.Array:
    """As Python would, whose types hold neither nanoseconds nor years past 9999."""
    if not _is_time(array.type):
        return array
    text = pc.replace_substring_regex(array.cast(pa.string()), r"\.0+($|[Z+-])", r"\1")
    if getattr(array.type, "tz", None):
        text = pc.replace_substring_regex(
            pc.replace_substring(text, "Z", "+0000"), r"\d\d$", r":\0"
        )
    return text


def _parsed(value: Any, kind: pa.DataType) -> Any:
    """JSON that was kept as text goes back to what it was."""
    if value is not None and kind == JSON:
        return json.loads(value)
    if value is not None and is_list(kind):
        return [_parsed(item, kind.value_type) for item in value]
    if value is not None and pa.types.is_struct(kind):
        return {field.name: _parsed(value[field.name], field.type) for field in kind}
    return value


def _spell(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def write_trec(file: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """The columns are query, document, rank and score."""
    for table in tables:
        ids = [ids_as_text(table[place], schema.names[place]) for place in (0, 1)]
        for batch in pa.table([*ids, table[2], table[3]], list("qdrs")).to_batches(1 << 16):
            rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            lines = (f"{q} Q0 {d} {rank} {score:.9g} raytok\n" for q, d, rank, score in rows)
            file.write("".join(lines).encode())


def check_trec_ids(table: pa.Table, name: str, may_lack: Any = False) -> None:
    """A run's fields are split at white space. `may_lack` marks the rows that need no id."""
    ids = ids_as_text(table[name], name)
    unfit = pc.match_substring_regex(ids, r"^$|[\pZ\pC]").fill_null(True)
    if (place := pc.index(pc.and_not(unfit, may_lack), True).as_py()) >= 0:
        row, id = table[ROW][place], ids[place].as_py()
        raise InputError(f"row {row}: a TREC run cannot hold the {name} {id!r:.60}")


WRITERS: dict[str, Writer] = {"parquet": write_parquet, "jsonl": write_jsonl, "trec": write_trec}
