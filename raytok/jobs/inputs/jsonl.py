"""JSON Lines: one object a line."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from raytok.errors import InputError
from raytok.jobs.inputs.files import InputFile
from raytok.jobs.inputs.names import Role
from raytok.jobs.inputs.records import Decimal, in_groups, json_columns, text_array

DECODER = json.JSONDecoder(parse_float=Decimal, strict=False)


def read_jsonl(file: InputFile, roles: Sequence[Role], encoding: str) -> Iterator[pa.Table]:
    """Yield at least one table. A key that a line lacks is null there."""
    found: dict[Role, str | None] = {}
    with file.text(encoding) as lines:
        lines.reconfigure(newline=None)
        for records in in_groups(_parse(file, lines)):
            keys = list(dict.fromkeys(key for record in records for key in record))
            for role in roles:
                default = role.names[0] if role.required and not records else None
                found[role] = found.get(role) or role.find(keys) or default
            columns = json_columns(records, list(found.values()))
            for name in found.values():
                if name and name not in columns:
                    columns[name] = text_array([None] * len(records))
            yield pa.table(columns)


def _parse(file: InputFile, lines: Iterable[str]) -> Iterator[tuple[dict[str, Any], int]]:
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            record = DECODER.decode(line)
            if not isinstance(record, dict):
                raise ValueError(f"it is {type(record).__name__}")
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else error
            hint = "; the file looks like UTF-16: pass --encoding utf-16" if "\0" in line else ""
            raise InputError(
                f"{file}, line {number}: JSON Lines needs one object on each line ({cause}){hint}"
            ) from None
        yield record, len(line)
