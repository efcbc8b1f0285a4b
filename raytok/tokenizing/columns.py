"""Takes text in the containers that users have, and hands it to the kernel without copying."""

import sys
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from raytok._kernels import codes, encoder
from raytok.errors import InputError, InputTypeError


@dataclass(frozen=True)
class Texts:
    """One side of a batch. If it `repeats`, its one value stands for every row."""

    name: str  # what the user calls this argument or column
    values: Any  # a tuple of str and None, or an Arrow string or large_string array
    repeats: bool
    column: encoder.Column

    def to_list(self) -> list[str | bytes | None]:
        if isinstance(self.values, tuple):
            return list(self.values)
        return self.values.cast("large_binary").to_pylist()


def as_texts(values: Any, name: str) -> Texts:
    if isinstance(values, str):
        return _from_python((values,), name, repeats=True)
    if isinstance(values, list | tuple):
        return _from_python(tuple(values), name)
    if getattr(values, "ndim", 1) != 1:
        raise InputTypeError(f"{name} has {values.ndim} dimensions; it must be one column of text")
    pa = sys.modules.get("pyarrow")
    if pa and isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(values, name)
    if hasattr(getattr(values, "array", None), "__arrow_array__"):  # pandas, held in Arrow
        import pyarrow

        return _from_arrow(pyarrow.array(values), name)
    if isinstance(values, bytes | Mapping | Set) or not hasattr(values, "__iter__"):
        raise InputTypeError(f"{name} must be a column of text, not {type(values).__name__}")
    return _from_python(tuple(values.tolist() if hasattr(values, "tolist") else values), name)


def is_text_type(kind: Any) -> bool:
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def _from_python(values: tuple[Any, ...], name: str, repeats: bool = False) -> Texts:
    try:
        return Texts(name, values, repeats, encoder.Column.from_strings(values, repeats))
    except TypeError as error:
        row = error.args[0]
    if not _is_missing(values[row]):
        kind = type(values[row]).__name__
        raise InputTypeError(f"{name}, row {row}: {values[row]!r:.60} is {kind}, not str")
    return _from_python(tuple(None if _is_missing(v) else v for v in values), name)


def _is_missing(value: Any) -> bool:
    """pandas marks a missing text with NaN or NA."""
    return (isinstance(value, float) and value != value) or type(value).__name__ == "NAType"


def _from_arrow(array: Any, name: str) -> Texts:
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray) and array.num_chunks == 1:
        array = array.chunk(0)
    if not isinstance(array, pa.StringArray | pa.LargeStringArray):
        if not is_text_type(array.type):
            raise InputTypeError(f"{name} has the type {array.type}; it must be text")
        if pa.types.is_dictionary(array.type):  # wide offsets first: the copies may pass 2 GB
            array = array.cast(pa.dictionary(array.type.index_type, pa.large_string()))
        array = array.cast(pa.large_string())
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if not len(array):
        return _from_python((), name)
    _, offsets, data = array.buffers()
    width = np.int32 if isinstance(array, pa.StringArray) else np.int64
    offsets = np.frombuffer(offsets, width, array.offset + len(array) + 1)[array.offset :]
    statuses = None
    if array.null_count:
        statuses = array.is_null().to_numpy(zero_copy_only=False) * np.uint8(codes.MISSING)
    try:
        column = encoder.Column.from_buffers(
            np.frombuffer(data or b"", np.uint8), offsets.astype(np.int64), statuses, False
        )
    except ValueError as error:
        raise InputError(f"{name}, row {error}: its Arrow offsets lie outside the data") from None
    return Texts(name, array, False, column)
