"""Parsed JSON objects to Arrow tables, with no value changed on the way."""

import enum
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raytok.errors import InputError
from raytok.jobs.arrays import make_lists
from raytok.jobs.inputs.names import Role, fold
from raytok.jobs.inputs.schemas import JSON, MOST_FIELDS, check_width

INNER_TEXTS = ("document", "text", "contents", "passage_text")
INNER_IDS = ("id", "_id", "doc_id", "docid", "pid", "qid", "query_id")


class Spelled(float):
    """A JSON number that remembers its spelling, for where it turns out to be text."""

    spelling: str

    def __new__(cls, spelling: str) -> "Spelled":
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number


class Use(enum.Enum):
    CARRIED = enum.auto()
    INSIDE = enum.auto()  # carried, in an object that also holds a text or an id
    TEXT = enum.auto()
    ID = enum.auto()


def text_array(values: Sequence[str | None]) -> pa.Array:
    """A surrogate stays in as invalid UTF-8, which later marks its row."""
    try:
        return pa.array(values, pa.string())
    except UnicodeError:
        raw = [value and value.encode(errors="surrogatepass") for value in values]
        return pa.array(raw, pa.binary()).view(pa.string())


@dataclass(frozen=True)
class Converter:
    """Values of one kind keep it; mixed ones become text, as do numbers where text is meant."""

    roles: Sequence[Role] = ()

    def table(self, records: list[dict[str, Any]]) -> pa.Table:
        names = _keys(records)
        check_width(names)
        columns = {
            _valid(name): self._array([r.get(name) for r in records], name, self._use(name))
            for name in names
        }
        return pa.table(columns) if columns else pa.table({"": pa.nulls(len(records))}).select([])

    def _use(self, name: str) -> Use:
        roles = [role for role in self.roles if role.reaches(name)]
        if not roles:
            return Use.CARRIED
        return Use.ID if all(role.is_id for role in roles) else Use.TEXT

    def _inner_use(self, name: str) -> Use:
        for role in self.roles:
            if any(fold(path).endswith(f".{fold(name)}") for path in role.names):
                return Use.ID if role.is_id else Use.TEXT
        if name in INNER_IDS:
            return Use.ID
        return Use.TEXT if name in INNER_TEXTS else Use.INSIDE

    def _array(self, values: list[Any], name: str, use: Use) -> pa.Array:
        is_text = use in (Use.TEXT, Use.ID)
        kinds = set(map(type, values)) - {type(None)}
        if float in kinds and (is_text or not kinds <= {int, Spelled, float}):
            values = [None if value != value else value for value in values]  # pandas' NaN
            kinds = set(map(type, values)) - {type(None)}
        if kinds == {str}:
            return text_array(values)
        nulls = pa.array([value is None for value in values], pa.bool_())
        if kinds == {list}:
            items = self._array([item for value in values for item in value or ()], name, use)
            return make_lists(items, np.array([len(value or ()) for value in values]), nulls)
        if kinds == {dict}:
            objects = [value or {} for value in values]
            if 0 < len(keys := _keys(objects)) <= MOST_FIELDS:
                uses = (use if use is Use.CARRIED else self._inner_use(key) for key in keys)
                fields = [
                    self._array([item.get(key) for item in objects], key, inner)
                    for key, inner in zip(keys, uses, strict=True)
                ]
                return pa.StructArray.from_arrays(fields, list(map(_valid, keys)), mask=nulls)
        if kinds & {list, dict}:
            if is_text:
                raise InputError(f"the column {name!r} mixes text, lists or objects")
            return pa.array([None if v is None else _valid(_dump(v)) for v in values], JSON)
        if not kinds or (not is_text and (kinds <= {int, Spelled, float} or kinds == {bool})):
            try:
                return pa.array(values)
            except (OverflowError, pa.ArrowInvalid):
                pass  # a number that no Arrow type holds exactly
        return text_array([_spell(value, use) for value in values])


def _keys(objects: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for item in objects for key in item))


def _valid(text: str) -> str:
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _spell(value: Any, use: Use) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if not isinstance(value, Spelled):
        return _dump(value)
    # pandas turns a column of whole numbers into floats as soon as one is missing.
    is_float_id = use is Use.ID and abs(value) < 2**53
    return value.spelling.removesuffix(".0") if is_float_id else value.spelling
