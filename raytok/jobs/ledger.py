"""The kept scores: small Parquet files whose footers say which rows they hold, as ranges.

A file appears whole or not at all, so it needs no checkpoint beside it. Ray's own way to resume
would load every finished id, read the whole input again and filter it in one more pool of actors,
for which a small machine has no CPU left. Ranges take no such memory, time or CPU.
"""

import functools
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raytok.errors import JobError
from raytok.jobs.columns import ERROR, ROW
from raytok.jobs.folder import Folder
from raytok.jobs.identity import digest
from raytok.jobs.inputs.schemas import conform
from raytok.jobs.location import IO_THREADS, Location
from raytok.jobs.report import Span, condense
from raytok.jobs.retries import retried
from raytok.jobs.rows import group
from raytok.jobs.workers import Result, Workers

SCORE = "raytok_score"
CHECKSUM = "raytok_checksum"  # of the document, to tell a repeat from another passage of it
SCHEMA = pa.schema({ROW: pa.int64(), SCORE: pa.float32(), ERROR: pa.string(), CHECKSUM: pa.int64()})
ENTRY_KEY = b"raytok.part"
MERGED_ROWS, MERGED_VALUES = 1 << 19, 1 << 23
FILE_BYTES = 4 << 10  # what reading a small file counts as

Extents = dict[str, tuple[int, int]]  # by a file's name, the rows that its own lie within


def schema_for(result: pa.DataType) -> pa.Schema:
    """An embedding job keeps a vector in each score's place."""
    return SCHEMA.set(SCHEMA.get_field_index(SCORE), pa.field(SCORE, result))


@retried
def write_scores(folder: Folder, table: pa.Table, spans: list[Span]) -> str:
    """The name follows from the rows, so a write that is repeated leaves one file."""
    schema = schema_for(table[SCORE].type)
    table = conform(table, schema).sort_by(ROW)
    rows = table[ROW].to_numpy()
    gaps = np.flatnonzero(np.diff(rows) != 1)
    ranges = np.stack([rows[[0, *gaps + 1]], rows[[*gaps, -1]] + 1], axis=1).tolist()
    name = f"scores-{rows[0]:012}-{digest(ranges)}.parquet"
    with (
        folder.writing(folder.scores / name) as file,
        pq.ParquetWriter(file, schema, use_dictionary=[ERROR]) as writer,
    ):
        writer.write_table(table, row_group_size=1 << 16)
        writer.add_key_value_metadata({ENTRY_KEY: json.dumps({"ranges": ranges, "spans": spans})})
    return name


def entry_of(metadata: pq.FileMetaData) -> dict[str, Any]:
    return json.loads(metadata.metadata[ENTRY_KEY])


class KeptScores:
    """Reads the scores of rising stretches of rows, holding only the files that it needs."""

    def __init__(self, folder: Folder, extents: Extents) -> None:
        self._folder, self._extents = folder, extents
        self._held: dict[str, pa.Table] = {}

    def __call__(self, start: int, stop: int) -> pa.Table:
        """The scores of the rows from `start` to `stop`, in their order."""
        names = [n for n, (first, end) in self._extents.items() if first < stop and start < end]
        self._held = {n: self._held[n] if n in self._held else self._read(n) for n in names}
        tables = []
        for table in self._held.values():
            tables.append(table[slice(*np.searchsorted(table[ROW].to_numpy(), [start, stop]))])
        return pa.concat_tables(tables or [SCHEMA.empty_table()]).sort_by(ROW)

    def _read(self, name: str) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader((self._folder.scores / name).read())).read()


def _merge(folder: Folder, names: list[str]) -> Result:
    """Write one file for many. The ledger then drops the many, as their rows are held twice."""
    with ThreadPoolExecutor(IO_THREADS) as pool:
        contents = pool.map(Location.read, (folder.scores / name for name in names))
    files = [pq.ParquetFile(pa.BufferReader(content)) for content in contents]
    spans = condense(span for file in files for span in entry_of(file.metadata)["spans"])
    return {"name": write_scores(folder, pa.concat_tables(file.read() for file in files), spans)}


class Ledger:
    """Which file holds which rows."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.entries: dict[str, dict[str, Any]] = {}
        folder.scores.make_folder()
        self.settle()

    def refresh(self) -> list[str]:
        """Read the footers of new files, and return the names of those that have none."""
        new = [name for name in self.folder.scores.names() if name not in self.entries]
        with ThreadPoolExecutor(IO_THREADS) as pool:
            found = dict(zip(new, pool.map(self._read_entry, new), strict=True))
        self.entries |= {name: entry for name, entry in found.items() if entry}
        return [name for name, entry in found.items() if not entry]

    def settle(self) -> None:
        """Remove uploads that were cut short, and files with a row that a larger one holds.

        A killed job's last write may land after the next run has begun to score the same rows.
        """
        dropped = self.refresh()
        done = self.done()
        if (np.diff(done.ravel()) < 0).any():
            held = np.zeros(done.max(), bool)
            for name in sorted(self.entries, key=lambda name: (-self.rows_in(name), name)):
                runs = [held[start:stop] for start, stop in self.entries[name]["ranges"]]
                if any(run.any() for run in runs):
                    dropped.append(name)
                    del self.entries[name]
                else:
                    for run in runs:
                        run[:] = True
        with ThreadPoolExecutor(IO_THREADS) as pool:
            list(pool.map(Location.remove, (self.folder.scores / name for name in dropped)))

    def compact(self, workers: Workers, values: int) -> None:
        """Leave a few large files. A row has so many `values`: one score, or a vector's."""
        rows = min(MERGED_ROWS, MERGED_VALUES // values)
        small = sorted(name for name in self.entries if self.rows_in(name) < rows)
        runs = group(small, lambda name: (self.rows_in(name),), (rows,))
        if tasks := [names for names in runs if len(names) > 1]:
            merge = functools.partial(_merge, self.folder)
            sizes = [len(names) * FILE_BYTES for names in tasks]
            workers.run("score/merge", digest(tasks), merge, tasks, sizes)
            self.settle()

    def rows_in(self, name: str) -> int:
        return sum(stop - start for start, stop in self.entries[name]["ranges"])

    @property
    def rows(self) -> int:
        return sum(map(self.rows_in, self.entries))

    @property
    def spans(self) -> list[Span]:
        return [span for entry in self.entries.values() for span in entry["spans"]]

    def dtype(self) -> str | None:
        """The one precision that the scorers reported."""
        found = sorted({span["dtype"] for span in self.spans if span["stage"] == "score"})
        if len(found) > 1:
            raise JobError(
                f"{self.folder.root} holds scores in {' and '.join(found)}, from nodes of "
                "different kinds: pass --dtype and --overwrite"
            )
        return found[0] if found else None

    def done(self) -> np.ndarray:
        """The scored rows, as sorted ranges."""
        ranges = sorted(pair for entry in self.entries.values() for pair in entry["ranges"])
        return np.array(ranges, np.int64).reshape(-1, 2)

    def extents(self, start: int, stop: int) -> Extents:
        """Of the files that may hold some of these rows."""
        spans = ((n, e["ranges"][0][0], e["ranges"][-1][1]) for n, e in self.entries.items())
        return {name: (first, end) for name, first, end in spans if first < stop and start < end}

    @retried
    def _read_entry(self, name: str) -> dict[str, Any] | None:
        location = self.folder.scores / name
        with location.filesystem.open_input_file(location.path) as file:
            try:
                return entry_of(pq.read_metadata(file))
            except pa.ArrowInvalid:
                return None
