"""JSON Lines, and a JSON array of objects.

Arrow parses a block under the types of a sample of its lines, since left to itself it would turn
dates into timestamps and round long numbers. What it refuses is read line by line.
"""

import codecs
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from raytok.errors import InputError
from raytok.jobs.arrays import leaf_types, map_leaves
from raytok.jobs.inputs.files import InputFile
from raytok.jobs.inputs.lines import LINE_LIMIT, BadLineError, line_end, too_long
from raytok.jobs.inputs.names import Role
from raytok.jobs.inputs.records import Converter, Spelled
from raytok.jobs.inputs.schemas import JSON, concat, conform

DECODER = json.JSONDecoder(parse_float=Spelled, strict=False)
NESTING_LIMIT = 32
TOO_DEEP = f"its lists and objects are nested deeper than the limit of {NESTING_LIMIT}"
SAMPLES = 32
BY_LINE_BYTES = 512 << 10  # a larger block that Arrow refuses is first tried in parts
BETWEEN_OBJECTS = re.compile(r"[\s,]*")


def parse_lines(roles: Sequence[Role], block: bytes, last: bool) -> tuple[pa.Table, int]:
    return _parse(Converter(roles), block), len(block)


def _parse(converter: Converter, block: bytes) -> pa.Table:
    if (table := _by_arrow(converter, block)) is not None:
        return table
    cuts = sorted({0, len(block), *(line_end(block, len(block) * i // 8) for i in range(1, 8))})
    if len(block) <= BY_LINE_BYTES or len(cuts) == 2:
        return converter.table(_records(block.splitlines()))
    tables = []
    for start, stop in itertools.pairwise(cuts):
        try:
            tables.append(_parse(converter, block[start:stop]))
        except BadLineError as error:
            error.line += len(block[:start].splitlines())
            raise
    return concat(tables)


def _by_arrow(converter: Converter, block: bytes) -> pa.Table | None:
    starts = sorted({line_end(block, len(block) * i // SAMPLES) for i in range(SAMPLES)})
    lines = [block[start : block.find(b"\n", start) + 1 or None] for start in starts]
    try:
        sample = _records(lines)
    except BadLineError:
        return None
    stored, wanted = Converter().table(sample).schema, converter.table(sample).schema
    stored_types, wanted_types = leaf_types(pa.struct(stored)), leaf_types(pa.struct(wanted))
    respelt = stored_types.count(pa.float64()) != wanted_types.count(pa.float64())
    if not sample or respelt or JSON in stored_types:
        return None
    try:
        table = arrow_json.read_json(
            pa.BufferReader(block),
            arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            arrow_json.ParseOptions(stored, unexpected_field_behavior="error"),
        )
        for column in table.columns:
            if pa.float64() in leaf_types(column.type):
                map_leaves(column.combine_chunks(), _refuse_rounded)
    except pa.ArrowException:
        return None
    return conform(table, wanted)


def _refuse_rounded(array: pa.Array) -> pa.Array:
    if array.type == pa.float64() and (pc.max(pc.abs(array)).as_py() or 0) >= 2**53:
        raise pa.ArrowInvalid("this may have been a whole number that a float cannot hold")
    return array


def _records(lines: list[bytes]) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(lines, 1):
        text = line.decode(errors="surrogateescape")
        if not text or text.isspace():
            continue
        try:
            records.append(_checked(DECODER.decode(text), text.count("{") + text.count("[")))
        except RecursionError:
            raise BadLineError(number, TOO_DEEP) from None
        except ValueError as error:
            cause = f"JSON Lines needs one object on each line ({getattr(error, 'msg', error)})"
            raise BadLineError(number, cause) from None
    return records


def _checked(record: Any, brackets: int) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise ValueError(f"it is {type(record).__name__}")
    level: list[Any] = [record] if brackets > NESTING_LIMIT else []
    for _ in range(NESTING_LIMIT):
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        level = [value for values in inner for value in values if isinstance(value, dict | list)]
        if not level:
            return record
    raise RecursionError


def read_array(
    file: InputFile, roles: Sequence[Role], encoding: str, size: int
) -> Iterator[pa.Table]:
    """The objects of a file that is one JSON array, about `size` bytes of them at a time."""
    decode = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape").decode
    with file.utf8(encoding) as read:
        before, _, text = decode(read(size)).partition("[")
        line = before.count("\n") + 1
        while True:
            fresh = decode(read(max(size, min(len(text), LINE_LIMIT - len(text)))))
            try:
                records, used = _leading_objects(text, is_all=not fresh)
            except BadLineError as error:
                raise InputError(f"{file}, line {line + error.line - 1}: {error.cause}") from None
            if records:
                yield Converter(roles).table(records)
            if not fresh:
                return
            line += text.count("\n", 0, used)
            if len(text) - used > LINE_LIMIT:
                raise too_long(file, line)
            text = text[used:] + fresh


def _leading_objects(text: str, is_all: bool) -> tuple[list[dict[str, Any]], int]:
    records: list[dict[str, Any]] = []
    used = 0
    while True:
        start = BETWEEN_OBJECTS.match(text, used).end()  # type: ignore[union-attr]
        if text.startswith("]", start) and not text[start + 1 :].strip():
            return records, start
        try:
            record, end = DECODER.raw_decode(text, start)
            brackets = text.count("{", start, end) + text.count("[", start, end)
            records.append(_checked(record, brackets))
        except RecursionError:
            raise BadLineError(text.count("\n", 0, start) + 1, TOO_DEEP) from None
        except ValueError as error:
            if isinstance(error, json.JSONDecodeError) and not is_all and _runs_out(error):
                return records, start
            cause = f"a JSON array must hold objects ({getattr(error, 'msg', error)})"
            raise BadLineError(text.count("\n", 0, start) + 1, cause) from None
        used = end


def _runs_out(error: json.JSONDecodeError) -> bool:
    """Whether more text might mend it. No literal or escape is as long as 16 characters."""
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - 16
