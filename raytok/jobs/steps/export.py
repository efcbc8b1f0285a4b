"""Export: reads the columns that the output holds, puts the results beside them, and writes.

An output in the input's order takes one round. A ranked one takes two: each batch picks its
ranked rows, and sends them to the file that holds their query.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytok.errors import InputError
from raytok.jobs import ledger as kept
from raytok.jobs import rows as sizing
from raytok.jobs.cells import Cell, by_target, read_cells, size_of, split, write_cells
from raytok.jobs.columns import ROW, Columns
from raytok.jobs.folder import EXPORTS, Folder
from raytok.jobs.identity import digest
from raytok.jobs.inputs.schemas import conform
from raytok.jobs.ledger import Extents, KeptScores, Ledger
from raytok.jobs.location import Location
from raytok.jobs.outputs import Output, ScoredPairs
from raytok.jobs.report import Tally
from raytok.jobs.retries import retried
from raytok.jobs.rows import Numbering, Piece, Rows
from raytok.jobs.steps.rank import FIRST_ROW, RANK, Ranker, Ranks, side_by_side
from raytok.jobs.workers import Result, Workers
from raytok.jobs.writers import WRITERS, check_trec_ids

TRIAL_ROWS = 64
ID_BYTES = 64  # about, for a line of a TREC run


@dataclass(frozen=True)
class Destination:
    """Each task writes one part. Those of a text format are joined at the end."""

    folder: Folder
    format: str
    schema: pa.Schema

    def part(self, number: int) -> Location:
        if self.format == "parquet":
            return self.folder.root / f"{self.folder.prefix}{number:07}.parquet"
        return self.folder.work / "export" / f"{number:07}.{self.format}"

    def write(self, file: pa.NativeFile, tables: Iterable[pa.Table], tally: Tally) -> None:
        def counted() -> Iterator[pa.Table]:
            for table in tables:
                table = conform(table, self.schema)
                if self.format == "trec":  # a row without a score has no place in a run
                    table = table.drop_null()
                tally.rows += len(table)
                yield table

        WRITERS[self.format](file, self.schema, counted())

    def write_part(self, number: int, tables: Iterable[pa.Table], tally: Tally) -> Result:
        (self.folder.work / "export").make_folder()
        with self.folder.writing(self.part(number)) as file:
            self.write(file, tables, tally)
        return {"tally": dataclasses.asdict(tally), "size": self.part(number).info().size}


def try_first_rows(
    rows: Rows, output: Output, destination: Destination, ranker: Ranker | None, kind: pa.DataType
) -> None:
    """Rank and write the first rows with made-up scores of this `kind`, to fail early if at all."""
    if not rows.pieces:
        return
    piece = rows.pieces[0]

    def made_up(start: int, stop: int) -> pa.Table:
        scores = (
            np.zeros(stop - start, "f") if kind == pa.float32() else pa.nulls(stop - start, kind)
        )
        table = pa.table({ROW: np.arange(start, stop), kept.SCORE: scores})
        return conform(table, kept.schema_for(kind))

    try:
        table = next(output.tables(piece, made_up, Tally()))[:TRIAL_ROWS]
        if ranker:
            keys = ranker.keys(next(rows.numbering.read(piece, ranker.names))[:TRIAL_ROWS])
            ranker.rank(side_by_side(keys, made_up(piece.start, piece.start + len(keys))))
            table = table.take(np.arange(len(table)))
        destination.write(pa.BufferOutputStream(), [table], Tally())
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"the input cannot be written as {destination.format}: {error}") from error


def check_ids(workers: Workers, rows: Rows, columns: Columns) -> None:
    """Refuse any id that a TREC run cannot hold."""
    check = functools.partial(_check_ids, rows.numbering, columns)
    workers.run("staging/ids", rows.identity, check, rows.batches, rows.sizes)


def _check_ids(numbering: Numbering, columns: Columns, batch: list[Piece]) -> Result:
    assert columns.query_id and columns.document_id
    for piece in batch:
        try:
            for table in numbering.read(piece, columns.ids):
                check_trec_ids(table, columns.query_id)
                check_trec_ids(table, columns.document_id)
        except InputError:  # a row without a document needs no id, so now read the texts too
            pair = columns.pair or "input_ids"
            for table in numbering.read(piece, [*columns.ids, pair]):
                check_trec_ids(table, columns.query_id)
                is_empty = pc.and_(table[pair].is_null(), table[columns.document_id].is_null())
                check_trec_ids(table, columns.document_id, is_empty)
    return {"checked": True}


def export_in_order(
    workers: Workers,
    rows: Rows,
    output: Output,
    destination: Destination,
    ledger: Ledger | None,
    at_once: int | None = None,
) -> list[Result]:
    tasks = [
        (number, batch, ledger.extents(batch[0].start, batch[-1].stop) if ledger else {})
        for number, batch in enumerate(rows.batches)
    ]
    write = functools.partial(_write_batch, output, destination)
    identity = digest([rows.identity, [batch[0].start for batch in rows.batches]])
    results = workers.run("export/write", identity, write, tasks, rows.sizes, at_once)
    _assemble(workers, destination, identity, results)
    return results


def _write_batch(
    output: Output, destination: Destination, task: tuple[int, list[Piece], Extents]
) -> Result:
    (number, batch, extents), tally = task, Tally()
    scores = KeptScores(destination.folder, extents)
    tables = (table for piece in batch for table in output.tables(piece, scores, tally))
    return destination.write_part(number, tables, tally)


def export_ranked(
    workers: Workers,
    rows: Rows,
    output: ScoredPairs,
    destination: Destination,
    ranks: Ranks,
    rank_column: str,
) -> list[Result]:
    sizes = rows.sizes
    row_bytes = ID_BYTES if destination.format == "trec" else sum(sizes) / max(rows.count, 1)
    files = math.ceil(ranks.rows / min(sizing.TASK_ROWS, sizing.TASK_BYTES / max(row_bytes, 1)))
    bounds = ranks.first_rows[np.arange(1, files) * len(ranks.first_rows) // max(files, 1)]
    identity = digest([ranks.identity, files])
    pick = functools.partial(_pick, workers.folder, output, bounds)
    tasks = [(rows.batches[target], cells) for target, cells in ranks.cells.items()]
    picked = workers.run("export/pick", identity, pick, tasks, [sizes[t] for t in ranks.cells])

    parts = list(enumerate(by_target(picked).values()))
    write = functools.partial(_write_ranked, destination, rank_column)
    written = workers.run("export/write", identity, write, parts, [size_of(c) for _, c in parts])
    _assemble(workers, destination, identity, written)
    return picked + written


def _pick(
    folder: Folder, output: ScoredPairs, bounds: np.ndarray, task: tuple[list[Piece], list[Cell]]
) -> Result:
    ranks, tally = read_cells(folder, task[1]).sort_by(ROW), Tally()
    numbers = ranks[ROW].to_numpy()

    def picked() -> Iterator[tuple[int, pa.Table]]:
        for piece in task[0]:
            if np.diff(np.searchsorted(numbers, [piece.start, piece.stop])):
                for table in output.read(piece, tally):
                    start = table[ROW][0].as_py()
                    here = slice(*np.searchsorted(numbers, [start, start + len(table)]))
                    table = output.attach(table.take(numbers[here] - start), ranks[here], tally)
                    table = side_by_side(table, ranks[here].select([RANK, FIRST_ROW]))
                    yield from split(table, np.searchsorted(bounds, table[FIRST_ROW].to_numpy()))

    return {"cells": write_cells(folder, picked()), "tally": dataclasses.asdict(tally)}


def _write_ranked(
    destination: Destination, rank_column: str, task: tuple[int, list[Cell]]
) -> Result:
    table = read_cells(destination.folder, task[1])
    order = [(name, "ascending") for name in (FIRST_ROW, RANK, ROW)]
    table = table.take(pc.sort_indices(table.select([FIRST_ROW, RANK, ROW]), order))
    return destination.write_part(task[0], [table.rename_columns({RANK: rank_column})], Tally())


def _assemble(
    workers: Workers, destination: Destination, identity: str, written: list[Result]
) -> None:
    """Leave one text file, or these Parquet parts; for no rows, one with the schema."""
    if destination.format != "parquet":
        join = functools.partial(_join_parts, destination)
        size = sum(result["size"] for result in written)
        workers.run("export/assemble", identity, join, [len(written)], [size])
        return
    if not written:
        retried(destination.write_part)(0, [], Tally())
    # A run that was cut short may have shared the rows out among more parts.
    folder = destination.folder
    parts = {destination.part(number).name for number in range(max(len(written), 1))}
    for name in folder.root.names():
        if name.startswith(folder.prefix) and name not in parts:
            (folder.root / name).remove()


def _join_parts(destination: Destination, count: int) -> Result:
    folder = destination.folder
    with folder.writing(folder.root / EXPORTS[destination.format]) as file:
        for number in range(count):
            file.write(destination.part(number).read())
    return {"parts": count}
