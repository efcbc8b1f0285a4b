"""Operations on Arrow columns and tables that several steps need."""

import zlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raytok.errors import InputError
from raytok.tokenizing.token_rows import fill_budget

TEXT_TYPES = (pa.string(), pa.large_string())
EXACT_BELOW = {pa.float16(): 2**11, pa.float32(): 2**24, pa.float64(): 2**53}  # for whole numbers


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def list_lengths(lists: pa.Array | pa.ChunkedArray) -> NDArray[np.integer]:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def make_lists(items: pa.Array, lengths: NDArray[np.integer], nulls: pa.Array | None) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items, mask=nulls)


def leaf_types(kind: pa.DataType) -> list[pa.DataType]:
    if not kind.num_fields:
        return [kind]
    return [leaf for i in range(kind.num_fields) for leaf in leaf_types(kind.field(i).type)]


def map_leaves(array: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply `change` to the values inside any lists and structs."""
    if is_list(array.type):
        return make_lists(map_leaves(array.flatten(), change), list_lengths(array), array.is_null())
    if pa.types.is_struct(array.type) and array.type.num_fields:
        fields = [map_leaves(field, change) for field in array.flatten()]
        return pa.StructArray.from_arrays(fields, array.type.names, mask=array.is_null())
    return change(array)


def repair(column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, NDArray[np.bool_] | None]:
    """Put U+FFFD for invalid UTF-8. If there was any, also say in which rows."""
    if not set(leaf_types(column.type)).intersection(TEXT_TYPES) or _is_valid(column):
        return column, None
    changed = np.array([not _is_valid(column[row : row + 1]) for row in range(len(column))])
    if not changed.any():  # the bytes lay outside this slice
        return column, None
    repaired = map_leaves(column.combine_chunks(), _repair_texts).cast(column.type)
    return pa.chunked_array([repaired]), changed


def _is_valid(column: pa.ChunkedArray) -> bool:
    if pa.types.is_nested(column.type):  # a slice is validated with all of its parent's values
        column = column.take(np.arange(len(column)))
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _repair_texts(array: pa.Array) -> pa.Array:
    if array.type not in TEXT_TYPES:
        return array
    raw = array.cast(pa.large_binary()).to_pylist()
    return pa.array([v if v is None else v.decode(errors="replace") for v in raw], array.type)


def without_nan(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """pandas marks any missing value with NaN."""
    if not pa.types.is_floating(column.type):
        return column
    return pc.if_else(pc.is_nan(column), None, column)


def ids_as_text(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Spell ids as a run or a corpus does: 11 for the float 11.0, and a UUID with its dashes."""
    if column.type == pa.uuid():
        values = (value and str(value) for value in column.to_pylist())
        return pa.chunked_array([pa.array(values, pa.large_string())])
    if column.type in EXACT_BELOW:
        limit, column = EXACT_BELOW[column.type], without_nan(column.cast(pa.float64()))
        fits = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), limit))
        if unfit := column.filter(pc.invert(fits))[:1].to_pylist():
            raise InputError(
                f"the {name} {unfit[0]!r} is a float that is not whole, or too large to be exact: "
                "store the ids as integers or text"
            )
        column = column.cast(pa.int64())
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException:
        raise InputError(f"the column {name!r} is {column.type}, which spells no id") from None


def as_bytes(column: pa.ChunkedArray, name: str) -> pa.Array:
    """Equal values give equal bytes, whatever their type."""
    column = without_nan(column)
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([c.storage for c in column.chunks], column.type.storage_type)
    if pa.types.is_nested(column.type):
        raise InputError(f"the column {name!r} is {column.type}; an id must be a single value")
    if not (pa.types.is_fixed_size_binary(column.type) or "binary" in str(column.type)):
        column = column.cast(pa.large_string())
    return column.cast(pa.large_binary()).combine_chunks()


def checksums(column: pa.ChunkedArray) -> NDArray[np.int64]:
    """A CRC of each text or list of ids: the same in every process. A null has 0."""
    if is_list(column.type):
        items = pc.list_flatten(column).to_numpy()
        values = [row.tobytes() for row in np.split(items, np.cumsum(list_lengths(column)))[:-1]]
    else:
        values = column.cast(pa.large_binary()).fill_null(b"").to_pylist()
    return np.fromiter(map(zlib.crc32, values), np.int64, len(column))


def in_blocks(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Join and cut tables of one schema to about `size` bytes each."""
    waiting: list[pa.Table] = []
    held = 0
    for table in tables:
        for part in cut_to_size(table, size):
            waiting.append(part)
            held += part.nbytes
            if held >= size // 2:
                yield pa.concat_tables(waiting)
                waiting, held = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def cut_to_size(table: pa.Table, size: int) -> Iterator[pa.Table]:
    """Slices of about `size` bytes, counting a dictionary's texts once for each use."""
    sizes = np.zeros(len(table), np.int64)
    for column in table.columns:
        if pa.types.is_dictionary(column.type) and column.type.value_type in TEXT_TYPES:
            parts = [pc.binary_length(c.dictionary).take(c.indices) for c in column.chunks]
            sizes += pa.chunked_array(parts).fill_null(0).to_numpy() if parts else 0
        elif column.type in TEXT_TYPES:
            sizes += pc.binary_length(column).fill_null(0).to_numpy()
        else:
            sizes += column.nbytes // max(len(table), 1)
    return (table[run] for run in fill_budget(sizes + 1, size, False))
