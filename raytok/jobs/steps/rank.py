"""Rank: finds each query's best rows, from keys, scores and row numbers alone.

spread   each batch drops the rows that cannot be among the best, and sends on the others
rank     each bucket ranks its queries, and sends the ranks back to the rows' batches
"""

import functools
import hashlib
import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytok.distributed.top_k import Ranking
from raytok.jobs.arrays import as_bytes
from raytok.jobs.cells import Cell, by_target, read_cells, size_of, split, write_cells
from raytok.jobs.columns import ERROR, ROW, Columns
from raytok.jobs.folder import Folder
from raytok.jobs.identity import digest
from raytok.jobs.ledger import CHECKSUM, SCORE, Extents, KeptScores, Ledger
from raytok.jobs.rows import Numbering, Piece, Rows, with_column
from raytok.jobs.workers import Result, Workers

RANK = "raytok_rank"
FIRST_ROW = "raytok_first_row"  # of the row's query; the output has the queries in this order
KEY, DOCUMENT = "key", "document"
BUCKET_ROWS = 1 << 19
KEY_BYTES = 64  # about, for a row
SAMPLES = 256


@dataclass(frozen=True)
class Ranks:
    cells: dict[int, list[Cell]]  # by batch
    rows: int
    first_rows: np.ndarray  # an even, sorted sample of the column FIRST_ROW
    repeats: int
    identity: str


@dataclass(frozen=True)
class Ranker:
    """A document counts once for a query. Unless `by_id_alone`, so does each passage of it."""

    columns: Columns
    top_k: int | None
    by_id_alone: bool

    @property
    def names(self) -> list[str]:
        return [name for name in (self.columns.query_key, self.columns.document_id) if name]

    def keys(self, table: pa.Table) -> pa.Table:
        """A query becomes 16 bytes, so that its text need not travel."""
        query, document = self.columns.query_key, self.columns.document_id
        assert query
        queries = as_bytes(table[query], query).dictionary_encode()
        hashes = [
            hashlib.blake2b(q, digest_size=16).digest() for q in queries.dictionary.to_pylist()
        ]
        documents = pa.nulls(len(table), pa.large_binary())
        if document and not pa.types.is_nested(table[document].type):
            documents = as_bytes(table[document], document)
        keys = pa.array(hashes, pa.binary(16)).take(queries.indices)
        return pa.table({KEY: keys, DOCUMENT: documents, FIRST_ROW: table[ROW]})

    def rank(self, table: pa.Table) -> tuple[pa.Table, int]:
        """The best of the rows with keys and scores; and the number of repeats among them."""
        queries = _numbered(table[KEY])
        firsts = np.full(queries.max() + 1, np.iinfo(np.int64).max)
        np.minimum.at(firsts, queries, table[FIRST_ROW].to_numpy())
        table = with_column(table, FIRST_ROW, pa.array(firsts[queries]))
        repeats = self._repeats(table, queries)
        ranking = Ranking(self.top_k, (KEY,), (ROW,), SCORE, RANK)
        return ranking.rank(table.filter(~repeats)), int(repeats.sum())

    def _repeats(self, table: pa.Table, queries: np.ndarray) -> np.ndarray:
        """The rows whose query has the same document with a better score, or earlier."""
        needed = [KEY, DOCUMENT, SCORE] + ([] if self.by_id_alone else [CHECKSUM])
        known = np.logical_and.reduce([table[name].is_valid().to_numpy() for name in needed])
        pairs = np.where(known, queries * (len(table) + 1) + _numbered(table[DOCUMENT]), -1)
        repeats = np.zeros(len(table), bool)
        if pc.count_distinct(pairs[known]).as_py() < known.sum():
            passages = table[CHECKSUM].fill_null(0).to_numpy() * (not self.by_id_alone)
            order = np.lexsort([table[ROW].to_numpy(), -table[SCORE].to_numpy(), passages, pairs])
            same = (np.diff(pairs[order]) == 0) & (np.diff(passages[order]) == 0)
            repeats[order[1:][same]] = True
        return repeats & known


def _numbered(column: pa.ChunkedArray) -> np.ndarray:
    """Equal values get equal numbers."""
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy().astype(np.int64)


def side_by_side(first: pa.Table, second: pa.Table) -> pa.Table:
    for name in second.column_names:
        first = with_column(first, name, second[name])
    return first


def rank_rows(workers: Workers, rows: Rows, ledger: Ledger, ranker: Ranker) -> Ranks:
    folder, buckets = workers.folder, math.ceil(rows.count / BUCKET_ROWS)
    identity = digest([rows.identity, ranker.top_k, ranker.by_id_alone, buckets])
    spread = functools.partial(_spread, folder, rows.numbering, ranker, buckets)
    tasks = [(b, ledger.extents(b[0].start, b[-1].stop)) for b in rows.batches]
    sizes = [KEY_BYTES * (batch[-1].stop - batch[0].start) for batch in rows.batches]
    sizes = list(map(max, sizes, rows.sizes))
    spread_out = workers.run("rank/spread", identity, spread, tasks, sizes)

    starts = np.array([batch[0].start for batch in rows.batches])
    cells = list(by_target(spread_out).values())
    kept = sum(cell.rows for bucket in cells for cell in bucket)
    rank = functools.partial(
        _rank, folder, ranker, starts, max(1, kept // (SAMPLES * max(buckets, 1)))
    )
    ranked = workers.run("rank/rank", identity, rank, cells, list(map(size_of, cells)))
    return Ranks(
        by_target(ranked),
        sum(result["rows"] for result in ranked),
        np.sort([row for result in ranked for row in result["first_rows"]]),
        sum(result["repeats"] for result in spread_out + ranked),
        identity,
    )


def _spread(
    folder: Folder,
    numbering: Numbering,
    ranker: Ranker,
    buckets: int,
    task: tuple[list[Piece], Extents],
) -> Result:
    batch, extents = task
    tables = (table for piece in batch for table in numbering.read(piece, ranker.names))
    scores = KeptScores(folder, extents)(batch[0].start, batch[-1].stop)
    best, repeats = ranker.rank(side_by_side(pa.concat_tables(map(ranker.keys, tables)), scores))
    queries = best[KEY].combine_chunks().dictionary_encode()
    homes = [int.from_bytes(key[:4]) % buckets for key in queries.dictionary.to_pylist()]
    targets = pa.array(homes, pa.int64()).take(queries.indices).fill_null(0).to_numpy()
    return {
        "cells": write_cells(folder, split(best.drop_columns(RANK), targets)),
        "repeats": repeats,
    }


def _rank(
    folder: Folder, ranker: Ranker, starts: np.ndarray, step: int, cells: list[Cell]
) -> Result:
    best, repeats = ranker.rank(read_cells(folder, cells))
    best = best.select([ROW, ERROR, SCORE, RANK, FIRST_ROW])
    targets = np.searchsorted(starts, best[ROW].to_numpy(), "right") - 1
    return {
        "cells": write_cells(folder, split(best, targets)),
        "rows": len(best),
        "first_rows": np.sort(best[FIRST_ROW].to_numpy())[::step].tolist(),
        "repeats": repeats,
    }
