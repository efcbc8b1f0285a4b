"""Join: gives each line of a first-stage run its query and its document.

For the queries, and again for the corpus, in three rounds. Until the last, only ids move:

    spread   the ids that each piece of the run names, and those of the texts, by their checksum
    match    join the two within each bucket, which says what piece wants which text
    fetch    send each wanted text to those pieces
"""

import dataclasses
import functools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytok.errors import InputError
from raytok.jobs.arrays import checksums
from raytok.jobs.cells import Cell, by_target, read_cells, size_of, split, write_cells
from raytok.jobs.columns import ERROR, ROW, Columns
from raytok.jobs.folder import Folder
from raytok.jobs.identity import digest
from raytok.jobs.inputs import runs
from raytok.jobs.inputs.runs import DOC_ID, QUERY_ID, RANK, SCORE
from raytok.jobs.rows import Numbering, Piece, Reader, Rows, ranges_of
from raytok.jobs.workers import Result, Workers

COLUMNS = Columns("query", "document", QUERY_ID, DOC_ID)
SCHEMA = pa.schema([*runs.SCHEMA, ("query", "string"), ("document", "string"), (ERROR, "string")])
# By the column of texts: the run's column of their ids, and the flag of their files.
SIDES = {"query": (QUERY_ID, "queries"), "document": (DOC_ID, "corpus")}
BUCKET_ROWS = 1 << 20
ID_BYTES = 32  # about


class LineShape:
    """A run's lines are rows as they are."""

    def __call__(self, table: pa.Table, first_row: int) -> Iterator[pa.Table]:
        yield table.select(runs.SCHEMA.names)

    def require(self, table: pa.Table, source: object) -> None:
        """Its reader has checked each line."""

    def sources(self, wanted: Collection[str], schema: pa.Schema) -> list[str]:
        return schema.names

    def changes_rows(self, schema: pa.Schema) -> bool:
        return False


@dataclass(frozen=True)
class JoinedReader:
    folder: Folder

    def tables(self, piece: Piece, wanted: Collection[str] | None) -> Iterator[pa.Table]:
        table = read_cells(self.folder, piece.cells["rows"])
        if ROW in table.column_names:  # cut to a depth, and so out of order
            table = table.sort_by(ROW)
        table = table.select(runs.SCHEMA.names)
        sides = [side for side in SIDES if side in piece.cells and (not wanted or side in wanted)]
        texts = {side: self._texts(piece.cells[side]) for side in sides}
        # A slice at a time, since every line gets a copy of its texts.
        step = max(1, len(table) * (16 << 20) // max(piece.size, 1))
        places = {
            side: pc.index_in(table[SIDES[side][0]].cast(pa.large_string()), ids)
            for side, (ids, _) in texts.items()
        }
        for start in range(0, len(table), step):
            lines = table[start : start + step]
            errors = pa.nulls(len(lines), pa.string())
            for side in sides:
                found, (ids, flag) = places[side][start : start + step], SIDES[side]
                lines = lines.append_column(side, texts[side][1].take(found))
                reason = f"its {ids} is not in the {flag}"
                errors = pc.coalesce(errors, pc.if_else(found.is_null(), reason, None))
            yield lines.append_column(ERROR, errors)

    def _texts(self, cells: list[Cell]) -> tuple[pa.Array, pa.Array]:
        if not cells:
            return pa.array([], pa.large_string()), pa.array([], pa.large_string())
        table = read_cells(self.folder, cells)
        return table["id"].combine_chunks(), table["text"].combine_chunks()


def run_lines(workers: Workers, run: Rows, depth: int | None) -> tuple[Rows, int]:
    """The lines to score, still without texts; and how many repeats `depth` passed over."""
    folder, pieces, identity, repeats = workers.folder, run.pieces, run.identity, 0
    numbering = Numbering(JoinedReader(folder), SCHEMA, [*COLUMNS.texts, *COLUMNS.ids])
    if depth:
        identity = digest([identity, depth])
        buckets = math.ceil(run.count / BUCKET_ROWS)
        spread = functools.partial(_spread_lines, folder, buckets)
        cells = by_target(workers.run("join/lines", identity, spread, run.batches, run.sizes))
        cut = functools.partial(_cut, folder, depth, np.array([piece.start for piece in pieces]))
        tasks = list(cells.values())
        results = workers.run("join/depth", identity, cut, tasks, list(map(size_of, tasks)))
        kept = list(by_target(results).values())
        numbers = ranges_of(sum(cell.rows for cell in cells) for cells in kept)
        pieces = [
            Piece(start, stop, size_of(cells), cells={"rows": cells})
            for (start, stop), cells in zip(numbers, kept, strict=True)
        ]
        repeats = sum(result["repeats"] for result in results)
    return Rows(numbering, pieces, identity), repeats


def _spread_lines(folder: Folder, buckets: int, batch: list[Piece]) -> Result:
    lines = read_cells(folder, (cell for piece in batch for cell in piece.cells["rows"]))
    lines = lines.append_column(ROW, pa.array(np.arange(batch[0].start, batch[-1].stop)))
    return {"cells": write_cells(folder, _by_id(lines, QUERY_ID, buckets))}


def _cut(folder: Folder, depth: int, starts: np.ndarray, cells: list[Cell]) -> Result:
    order = [(QUERY_ID, "ascending"), (RANK, "ascending"), (SCORE, "descending")]
    lines = read_cells(folder, cells).sort_by([*order, (ROW, "ascending")])
    queries, documents = (
        lines[name].combine_chunks().dictionary_encode().indices.to_numpy().astype(np.int64)
        for name in (QUERY_ID, DOC_ID)
    )
    firsts = np.sort(np.unique(queries * len(lines) + documents, return_index=True)[1])
    places = np.arange(len(firsts)) - np.searchsorted(queries[firsts], queries[firsts])
    kept = lines.take(firsts[places < depth])
    targets = np.searchsorted(starts, kept[ROW].to_numpy(), "right") - 1
    return {"cells": write_cells(folder, split(kept, targets)), "repeats": len(lines) - len(firsts)}


def add_texts(workers: Workers, lines: Rows, side: str, texts: Rows) -> Rows:
    """`side` is the column to fill, and `texts` the staged queries or corpus."""
    folder, (ids, flag) = workers.folder, SIDES[side]
    identity = digest([lines.identity, texts.identity])
    buckets = math.ceil((lines.count + texts.count) / BUCKET_ROWS)
    reader = texts.numbering.reader

    spread = functools.partial(_spread_wanted, folder, ids, buckets)
    sizes = [ID_BYTES * (batch[-1].stop - batch[0].start) for batch in lines.batches]
    wanted = by_target(workers.run(f"join/run's {ids}", identity, spread, lines.batches, sizes))
    spread = functools.partial(_spread_held, folder, reader, buckets)
    held = by_target(workers.run(f"join/{flag} ids", identity, spread, texts.batches, texts.sizes))

    starts = np.array([batch[0].start for batch in texts.batches])
    match = functools.partial(_match, folder, flag, starts)
    pairs = [(wanted.get(bucket, []), cells) for bucket, cells in held.items()]
    sizes = [size_of([*first, *second]) for first, second in pairs]
    requests = by_target(workers.run(f"join/{flag} matches", identity, match, pairs, sizes))

    fetch = functools.partial(_fetch, folder, reader)
    tasks = [(texts.batches[target], cells) for target, cells in requests.items()]
    all_sizes = texts.sizes
    sizes = [all_sizes[target] for target in requests]
    sent = by_target(workers.run(f"join/{flag} texts", identity, fetch, tasks, sizes))

    pieces = []
    for piece in lines.pieces:
        cells = sent.get(piece.start, [])
        mean = size_of(cells) // max(1, sum(cell.rows for cell in cells))
        size = piece.size + mean * (piece.stop - piece.start)
        pieces.append(dataclasses.replace(piece, size=size, cells=piece.cells | {side: cells}))
    return Rows(lines.numbering, pieces, identity)


def _by_id(table: pa.Table, name: str, buckets: int) -> Iterator[tuple[int, pa.Table]]:
    return split(table, checksums(table[name]) % buckets) if buckets > 1 else iter([(0, table)])


def _spread_wanted(folder: Folder, name: str, buckets: int, batch: list[Piece]) -> Result:
    tables = []
    for piece in batch:
        ids = read_cells(folder, piece.cells["rows"])[name].unique().cast(pa.large_string())
        tables.append(pa.table({"id": ids, "piece": np.full(len(ids), piece.start)}))
    return {"cells": write_cells(folder, _by_id(pa.concat_tables(tables), "id", buckets))}


def _numbered_texts(reader: Reader, batch: list[Piece]) -> Iterator[tuple[int, pa.Table]]:
    """Invalid UTF-8 stays in, to spoil the pairs that it ends up in."""
    start = batch[0].start
    for piece in batch:
        for table in reader.tables(piece, ("id", "text")):
            yield start, table
            start += len(table)


def _spread_held(folder: Folder, reader: Reader, buckets: int, batch: list[Piece]) -> Result:
    table = pa.concat_tables(
        pa.table(
            {
                "id": table["id"],
                "row": np.arange(start, start + len(table)),
                "checksum": pa.array(
                    checksums(table["text"]), mask=table["text"].is_null().to_numpy()
                ),
            }
        )
        for start, table in _numbered_texts(reader, batch)
    )
    return {"cells": write_cells(folder, _by_id(table, "id", buckets))}


def _match(
    folder: Folder, flag: str, starts: np.ndarray, cells: tuple[list[Cell], list[Cell]]
) -> Result:
    held = read_cells(folder, cells[1])
    if pc.count_distinct(held["id"]).as_py() < len(held):
        held = held.sort_by([("checksum", "ascending"), ("row", "ascending")])  # null texts last
        totals = [("row", "first"), ("checksum", "count_distinct")]
        held = held.group_by("id", use_threads=False).aggregate(totals)
        if clashes := held.filter(pc.greater(held["checksum_count_distinct"], 1)):
            id = clashes["id"].cast(pa.large_binary())[0].as_py().decode(errors="replace")
            raise InputError(f"--{flag} gives the id {id!r} two different texts")
        held = held.rename_columns({"row_first": "row"})
    if not cells[0]:
        return {"cells": []}
    wanted = read_cells(folder, cells[0])
    requests = wanted.join(held.select(["id", "row"]), "id", join_type="inner", use_threads=False)
    requests = requests.select(["row", "piece"])
    targets = np.searchsorted(starts, requests["row"].to_numpy(), "right") - 1
    return {"cells": write_cells(folder, split(requests, targets))}


def _fetch(folder: Folder, reader: Reader, task: tuple[list[Piece], list[Cell]]) -> Result:
    batch, requests = task[0], read_cells(folder, task[1])
    named, places = np.unique(requests["row"].to_numpy(), return_inverse=True)
    texts = pa.concat_tables(
        table.take(named[slice(*np.searchsorted(named, [start, start + len(table)]))] - start)
        for start, table in _numbered_texts(reader, batch)
    ).combine_chunks()
    by_piece = split(pa.table({"place": places}), requests["piece"].to_numpy())
    return {"cells": write_cells(folder, ((p, texts.take(t["place"])) for p, t in by_piece))}
