"""Python records to Arrow tables, a bounded number at a time."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from raytok.errors import InputError

TABLE_ROWS, TABLE_CHARACTERS = 65_536, 8 << 20
CANDIDATE_TEXT = ("document", "text", "id", "_id", "doc_id")

T = TypeVar("T")


class Decimal(float):
    """A JSON number that remembers its spelling, for where it turns out to be text."""

    spelling: str

    def __new__(cls, spelling: str) -> "Decimal":
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number


def in_groups(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Group (record, size) pairs. The last group may be empty."""
    group, total = [], 0
    for record, size in sized:
        group.append(record)
        total += size
        if len(group) == TABLE_ROWS or total > TABLE_CHARACTERS:
            yield group
            group, total = [], 0
    yield group


def text_array(values: Sequence[str | None]) -> pa.Array:
    """A surrogate stays in as invalid UTF-8, which later marks its row."""
    try:
        return pa.array(values, pa.string())
    except UnicodeError:
        raw = [value and value.encode(errors="surrogatepass") for value in values]
        return pa.array(raw, pa.binary()).view(pa.string())


def json_array(values: list[Any], name: str, is_text: bool) -> pa.Array:
    """Values of one kind keep it; mixed ones become text, as do numbers where text is meant."""
    kinds = {type(value) for value in values} - {type(None)}
    nulls = pa.array([value is None for value in values], pa.bool_())
    if kinds == {str}:
        return text_array(values)
    if kinds == {list}:
        offsets = np.cumsum([0, *(len(value or ()) for value in values)], dtype=np.int32)
        items = json_array([item for value in values for item in value or ()], name, is_text)
        return pa.ListArray.from_arrays(offsets, items, mask=nulls)
    if kinds == {dict} and any(values):
        fields = json_columns([value or {} for value in values], CANDIDATE_TEXT if is_text else ())
        return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=nulls)
    if is_text and kinds & {list, dict}:
        raise InputError(f"the column {name!r} mixes text, lists or objects")
    if not kinds or (not is_text and (kinds <= {int, Decimal, float} or kinds == {bool})):
        try:
            return pa.array(values)
        except (OverflowError, pa.ArrowInvalid):
            pass  # a number that no Arrow type holds exactly
    return text_array([_spell(value) for value in values])


def json_columns(records: list[dict[str, Any]], texts: Sequence[str | None]) -> dict[str, pa.Array]:
    names = dict.fromkeys(name for record in records for name in record)
    return {n: json_array([record.get(n) for record in records], n, n in texts) for n in names}


def _spell(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return value.spelling if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)
