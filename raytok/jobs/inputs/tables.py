"""Any input file as a stream of tables, and tables of differing schemas under one."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from raytok.errors import InputError
from raytok.jobs.inputs.delimited import read_delimited
from raytok.jobs.inputs.files import InputFile
from raytok.jobs.inputs.jsonl import read_jsonl
from raytok.jobs.inputs.names import Role
from raytok.jobs.inputs.records import TABLE_CHARACTERS, TABLE_ROWS
from raytok.jobs.job_options import InputOptions


def read_tables(
    file: InputFile, roles: Sequence[Role], options: InputOptions, fallback: Sequence[str] = ()
) -> Iterator[pa.Table]:
    """Yield at least one table, each with the required roles."""
    if file.format == "parquet":
        tables = read_parquet(file)
    elif file.format == "jsonl":
        tables = read_jsonl(file, roles, options.encoding)
    else:
        tables = read_delimited(file, roles, options, fallback)
    for table in tables:
        table = with_partitions(table, file)
        for role in roles:
            role.require(table.column_names, file)
        yield table


def read_parquet(
    file: InputFile, groups: Sequence[int] | None = None, size: int = TABLE_CHARACTERS
) -> Iterator[pa.Table]:
    """Yield an empty table, then tables of about `size` bytes."""
    with file.parquet() as parquet:
        yield parquet.schema_arrow.empty_table()
        groups = range(parquet.num_row_groups) if groups is None else groups
        if groups:
            rows = max(1, min(size // _row_size(parquet, groups), TABLE_ROWS))
            for batch in parquet.iter_batches(rows, groups, use_threads=False):
                yield pa.Table.from_batches([batch])


def _row_size(parquet: pq.ParquetFile, groups: Sequence[int]) -> int:
    """The footer's sizes are far too low where texts repeat, so take a sample too."""
    sample = next(parquet.iter_batches(32, groups, use_threads=False), None)
    group = parquet.metadata.row_group(groups[0])
    stated = group.total_byte_size // max(group.num_rows, 1)
    return max(1, stated, sample.nbytes // len(sample) if sample else 0)


def with_partitions(table: pa.Table, file: InputFile) -> pa.Table:
    for name, value in file.partitions.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(value, len(table)))
    return table


def unify(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """All columns, each in a type that holds all its values: text, if no other does."""
    kinds: dict[str, list[pa.DataType]] = {}
    for schema in schemas:
        if len(set(schema.names)) < len(schema.names):
            raise InputError(f"two of the columns {', '.join(schema.names)} have one name")
        for field in schema:
            kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
            kind = pa.large_string() if kind == pa.string_view() else kind
            if kind not in kinds.setdefault(field.name, []):
                kinds[field.name].append(kind)
    return pa.schema([(name, _common_type(name, found)) for name, found in kinds.items()])


def _common_type(name: str, kinds: list[pa.DataType]) -> pa.DataType:
    try:
        schemas = [pa.schema([(name, kind)]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        if any(map(pa.types.is_nested, kinds)):
            found = " and ".join(map(str, kinds))
            raise InputError(f"the column {name!r} is {found} in different places") from None
        return pa.string()


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = [
        table[f.name].cast(f.type) if f.name in table.column_names else pa.nulls(len(table), f.type)
        for f in schema
    ]
    return pa.table(columns, schema=schema)
