"""Staging: goes through the input once, to check it, count its rows and find their types.

Later steps read the files again where they lie. Only rows that cannot be found again, as in a
compressed file, are copied.
"""

import base64
import functools
import itertools
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from raytok.errors import InputError
from raytok.jobs import rows
from raytok.jobs.cells import Cell, write_cells
from raytok.jobs.columns import TOKENS_KEY
from raytok.jobs.identity import as_record, digest
from raytok.jobs.inputs import parquet
from raytok.jobs.inputs.files import InputFile
from raytok.jobs.inputs.reading import Extent, Reading
from raytok.jobs.inputs.schemas import LONG_INTEGERS, schema_of, unify
from raytok.jobs.rows import FileReader, Numbering, Piece, Rows, Shape, group, ranges_of
from raytok.jobs.workers import Result, Workers

FOOTER_BYTES = 16 << 10  # what reading a Parquet footer counts as
MOST_CUTS = 4
COMPRESSION = 4  # a guess

Stretch = tuple[int, InputFile, int, int | None]  # a file's number, the file, and a range of bytes


def stage_files(
    workers: Workers,
    name: str,
    files: list[InputFile],
    reading: Reading,
    shape: Shape,
    first: pa.Table,
) -> Rows:
    """`first` has the first file's columns, for an input without rows."""
    reader = FileReader(workers.folder, reading, shape)
    tokens = (first.schema.metadata or {}).get(TOKENS_KEY)
    is_read = shape.changes_rows(first.schema)

    def size(stretch: Stretch) -> int:
        _, file, start, stop = stretch
        if file.format == "parquet" and not is_read:
            return FOOTER_BYTES
        stored = (stop or file.size or rows.TASK_BYTES * (file.size is None)) - start
        return stored * COMPRESSION if file.compression else stored

    limits = (rows.TASK_BYTES, rows.TASK_FILES)
    tasks = list(group(_stretches(files, reading), lambda s: (size(s), 1), limits))
    stamps = [(file.location.path, file.size, file.changed) for file in files]
    identity = digest([stamps, as_record(reading.options), limits])
    survey = functools.partial(_survey, reader, tokens)
    sizes = [sum(map(size, task)) for task in tasks]
    results = workers.run(f"staging/{name}", identity, survey, tasks, sizes)

    found = [piece for result in results for piece in result["pieces"]]
    numbers = ranges_of(piece["rows"] for piece in found)
    inputs = ranges_of(piece["input_rows"] for piece in found)
    pieces = []
    for piece, (start, stop), (input_start, _) in zip(found, numbers, inputs, strict=True):
        cells = {"rows": [Cell(*piece["cell"])]} if "cell" in piece else {}
        file, extent = files[piece["file"]], piece["extent"]
        pieces.append(Piece(start, stop, piece["size"], file, extent, input_start, cells))
    # A file without rows says nothing about types.
    filled = [result for result in results if result["pieces"]]
    own = [_decode(result["input_schema"]) for result in filled] or [first.schema]
    shaped = [_decode(result["schema"]) for result in filled] or [next(shape(first, 0)).schema]
    return Rows(Numbering(reader, _settled(shaped)), pieces, identity, _settled(own))


def _stretches(files: list[InputFile], reading: Reading) -> Iterator[Stretch]:
    for number, file in enumerate(files):
        step = rows.TASK_BYTES
        cuts = list(range(step, file.size or 0, step)) if reading.can_split(file) else []
        for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
            yield number, file, start, stop


def _survey(reader: FileReader, tokens: bytes | None, stretches: list[Stretch]) -> Result:
    pieces: list[dict[str, Any]] = []
    schemas = {"input_schema": pa.schema([]), "schema": pa.schema([])}

    def note(key: str, table: pa.Table) -> int:
        schemas[key] = unify([schemas[key], schema_of(table)])
        return len(table)

    def count(table: pa.Table) -> int:
        note("input_schema", table)
        return sum(note("schema", shaped) for shaped in reader.shape(table, 0))

    def add(number: int, extent: Extent | None, size: int, input_rows: int, shaped: int) -> None:
        counts = {"size": size, "input_rows": input_rows, "rows": shaped}
        pieces.append({"file": number, "extent": extent, **counts})

    def survey_parquet(number: int, file: InputFile) -> None:
        empty, groups = parquet.read_footer(file)
        _check_tokens(file, (empty.schema.metadata or {}).get(TOKENS_KEY), tokens)
        empty = file.with_partitions(empty)
        reader.shape.require(empty, file)
        for extent, size in _parquet_extents(groups):
            input_rows = extent["rows"][1] - extent["rows"][0]
            shaped = count(empty) + input_rows
            if reader.shape.changes_rows(empty.schema):
                pick = functools.partial(reader.shape.sources, ())
                shaped = sum(map(count, reader.reading.read(file, extent, pick)))
            add(number, extent, size, input_rows, shaped)

    def copies() -> Iterator[tuple[int, pa.Table]]:
        for number, file, start, stop in stretches:
            file.check_unchanged()
            if file.format == "parquet":
                survey_parquet(number, file)
                continue
            _check_tokens(file, None, tokens)
            blocks = (block for block in reader.reading.scan(file, start, stop) if len(block[1]))
            for place, (extent, table) in enumerate(blocks):
                if not start and not place:
                    reader.shape.require(table, file)
                add(number, extent, table.nbytes, len(table), count(table))
                if extent is None:
                    yield len(pieces) - 1, table

    for cell in write_cells(reader.folder, copies()):
        pieces[cell.target]["cell"] = cell
    return {"pieces": pieces} | {key: _encode(schema) for key, schema in schemas.items()}


def _parquet_extents(groups: list[tuple[int, int]]) -> Iterator[tuple[Extent, int]]:
    """Small row groups are joined. A huge one is cut, but each cut decodes all before it."""
    filled = [(index, count, size) for index, (count, size) in enumerate(groups) if count]
    for run in group(filled, lambda g: g[1:], (rows.TASK_ROWS // 2, rows.TASK_BYTES)):
        indices, counts, sizes = zip(*run, strict=True)
        cuts = max(1, min(sum(sizes) // (2 * rows.TASK_BYTES), MOST_CUTS, sum(counts)))
        for start, stop in itertools.pairwise(sum(counts) * i // cuts for i in range(cuts + 1)):
            yield {"groups": list(indices), "rows": [start, stop]}, sum(sizes) // cuts


def _check_tokens(file: InputFile, found: bytes | None, first: bytes | None) -> None:
    if json.loads(found or "0") != json.loads(first or "0"):
        raise InputError(
            f"the input mixes files that were tokenized differently, or not at all, such as {file}"
        )


def _settled(schemas: list[pa.Schema]) -> pa.Schema:
    fields = unify(schemas)
    return pa.schema(f.remove_metadata() if f.metadata == LONG_INTEGERS else f for f in fields)


def _encode(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def _decode(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
