"""Brings tables of differing schemas under one, in which every value fits."""

import json
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from raytok.errors import InputError
from raytok.jobs.arrays import is_list, list_lengths, make_lists

JSON = pa.json_()  # for what no Arrow type holds, or holds only as a huge, empty struct
MOST_FIELDS = 256  # of a struct made from JSON objects
MOST_COLUMNS = 4096
LONG_INTEGERS = {b"raytok.long": b""}  # marks a field whose integers a float would round


def check_width(names: Sequence[str]) -> None:
    if len(names) > MOST_COLUMNS:
        raise InputError(f"the input has more than the limit of {MOST_COLUMNS} columns")


def schema_of(table: pa.Table) -> pa.Schema:
    """The table's schema, with what `unify` must know of its values."""
    fields = list(table.schema)
    for place, column in enumerate(table.columns):
        ends = pc.min_max(column).as_py().values() if column.type == pa.int64() else ()
        if any(abs(end or 0) > 2**53 for end in ends):
            fields[place] = fields[place].with_metadata(LONG_INTEGERS)
    return pa.schema(fields)


def unify(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """All columns, each in a type that holds all its values: text or JSON, if no other does."""
    found: dict[str, list[pa.Field]] = {}
    for schema in schemas:
        if len(set(schema.names)) < len(schema.names):
            raise InputError(f"two of the columns {', '.join(schema.names)} have one name")
        for field in schema:
            found.setdefault(field.name, []).append(field)
    check_width(list(found))
    return pa.schema(map(_common_field, found.values()))


def _common_field(fields: list[pa.Field]) -> pa.Field:
    name, kind = fields[0].name, _common_type([field.type for field in fields])
    if any(field.metadata == LONG_INTEGERS for field in fields):
        return pa.field(name, pa.string() if pa.types.is_floating(kind) else kind).with_metadata(
            LONG_INTEGERS
        )
    # A field's metadata may name a type that only its writer knows, such as pandas' periods.
    return pa.field(name, kind, metadata=fields[0].metadata if fields[0].type == kind else None)


def _common_type(found: list[pa.DataType]) -> pa.DataType:
    kinds: list[pa.DataType] = []
    for kind in map(_plain_type, found):
        if kind != pa.null() and kind not in kinds:
            kinds.append(kind)
    if len(kinds) < 2:
        return kinds[0] if kinds else pa.null()
    if all(map(is_list, kinds)):
        return pa.list_(_common_type([kind.value_type for kind in kinds]))
    if all(map(pa.types.is_struct, kinds)):
        merged = unify(pa.schema(kind) for kind in kinds)
        return pa.struct(merged) if len(merged) <= MOST_FIELDS else JSON
    if JSON in kinds or any(map(pa.types.is_nested, kinds)):
        return JSON
    try:
        schemas = [pa.schema([("value", kind)]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.string()


def _plain_type(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if kind == pa.string_view():
        return pa.large_string()
    return pa.large_binary() if kind == pa.binary_view() else kind


def concat(tables: list[pa.Table]) -> pa.Table:
    schema = unify(map(schema_of, tables))
    return pa.concat_tables(conform(table, schema) for table in tables)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if not schema:
        return table.select([])
    columns, names = [], set(table.column_names)
    for field in schema:
        chunks = table[field.name].chunks if field.name in names else [pa.nulls(len(table))]
        try:
            columns.append(pa.chunked_array([_cast(c, field.type) for c in chunks], field.type))
        except pa.ArrowException as error:
            raise InputError(
                f"the column {field.name!r} has types that differ from file to file: {error}"
            ) from None
    return pa.table(columns, schema=schema)


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if array.type == pa.null():
        return pa.nulls(len(array), kind)
    if kind == JSON:
        values = array.to_pylist()
        return pa.array([None if v is None else json.dumps(v, default=str) for v in values], JSON)
    if is_list(kind):
        items = _cast(array.flatten(), kind.value_type)
        return make_lists(items, list_lengths(array), array.is_null()).cast(kind)
    if pa.types.is_struct(kind):
        held = dict(zip(array.type.names, array.flatten(), strict=True))
        fields = [_cast(held.get(f.name, pa.nulls(len(array))), f.type) for f in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=array.is_null())
    return array.cast(kind)
