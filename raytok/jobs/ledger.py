"""Writes result parts under Ray's checkpointing, and knows which of them count.

Ray commits a checkpoint for a part once that is written. A part counts if it and its committed
checkpoint both exist; its footer then says which rows it holds, as ranges. Ray's own way to
resume would load every finished id, read the whole input again and filter it in one more pool of
actors, for which a small machine has no CPU left. Ranges take no such memory, time or CPU.
"""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from ray.data.checkpoint import CheckpointConfig, CheckpointManager
from ray.data.datasource import BlockBasedFileDatasink, FilenameProvider

from raytok.distributed.blocks import take_traces
from raytok.errors import JobError
from raytok.jobs.folder import Folder
from raytok.jobs.inputs.first_stage import ERROR
from raytok.jobs.location import Location
from raytok.jobs.report import count_rows
from raytok.jobs.source import IO_THREADS, ROW

ENTRY_KEY = b"raytok.part"
EXAMPLES = 20  # bad rows that a part, and the report, describe one by one


def write_part(file: pa.NativeFile, table: pa.Table, entry: dict[str, Any] | None = None) -> None:
    # A dictionary costs more than it saves on ids, and statistics on long texts help no one.
    flat = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    with pq.ParquetWriter(
        file, table.schema, use_dictionary=flat, write_statistics=[ROW]
    ) as writer:
        writer.write_table(table)
        if entry:
            writer.add_key_value_metadata({ENTRY_KEY: json.dumps(entry)})


class PartNames(FilenameProvider):
    """Parts sort by run, then by task."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = f"{prefix}{time.time_ns() // 1000:x}"

    def get_filename_for_task(self, write_uuid: str, task_index: int) -> str:
        return f"{self._prefix}-{task_index:07}.parquet"


class PartSink(BlockBasedFileDatasink):
    def __init__(
        self, folder: Folder, parts: Location, schema: pa.Schema, ids: list[str], rows: int | None
    ) -> None:
        """`ids` are the columns that say which row a bad one is; `rows` is the least in a part."""
        super().__init__(
            parts.path,
            filesystem=parts.filesystem,
            filename_provider=PartNames(folder.prefix),
            try_create_dir=False,
            min_rows_per_file=rows,
        )
        self._folder, self._parts, self._schema, self._ids = folder, parts, schema, ids

    def write_block(self, block: Any, block_index: int, ctx: Any) -> None:
        self._folder.check_shared()
        table, spans = take_traces(block.to_arrow())
        rows = np.sort(table[ROW].to_numpy())
        gaps = np.flatnonzero(np.diff(rows) != 1)
        bad = table.select([ROW, *self._ids, ERROR]).filter(table[ERROR].is_valid())
        entry = {
            "ranges": np.stack([rows[[0, *gaps + 1]], rows[[*gaps, -1]] + 1], axis=1).tolist(),
            "spans": spans,
            "problems": {c["values"]: c["counts"] for c in pc.value_counts(bad[ERROR]).to_pylist()},
            "examples": json.loads(json.dumps(bad[:EXAMPLES].to_pylist(), default=str)),
        }
        name = self.filename_provider.get_filename_for_task("", ctx.task_idx)
        with self._folder.writing(self._parts / name) as file:
            write_part(file, table.select(self._schema.names).cast(self._schema), entry)


class NothingToFilter(CheckpointManager):
    def load_checkpoint(self, *_: Any, **__: Any) -> tuple[None, int]:
        return None, 0


class Ledger:
    def __init__(self, folder: Folder, parts: Location) -> None:
        """Read what earlier runs committed, and remove what they left half done."""
        self.folder, self.parts, self._checkpoints = folder, parts, folder.work / "checkpoints"
        self.entries: dict[str, dict[str, Any]] = {}
        parts.make_folder()
        written = {name for name in parts.names() if name.startswith(folder.prefix)}
        committed = set(self._checkpoints.names())
        for name in committed - written:
            (self._checkpoints / name).remove()
        for name in written - committed:
            (parts / name).remove()
        self.refresh()

    def checkpoint_config(self) -> CheckpointConfig:
        return CheckpointConfig(
            ROW,
            self._checkpoints.path,
            delete_checkpoint_on_success=False,
            override_filesystem=self._checkpoints.filesystem,
            checkpoint_manager_cls=NothingToFilter,
        )

    def refresh(self) -> None:
        names = self._checkpoints.names()
        new = [n for n in names if n not in self.entries and not n.endswith(".pending.parquet")]
        with ThreadPoolExecutor(IO_THREADS) as pool:
            self.entries |= zip(new, pool.map(self._read_entry, new), strict=True)

    @property
    def rows(self) -> int:
        return count_rows(self.entries.values())

    def done(self) -> np.ndarray:
        """The finished rows, as sorted ranges."""
        ranges = sorted(pair for entry in self.entries.values() for pair in entry["ranges"])
        done = np.array(ranges, np.int64).reshape(-1, 2)
        if (np.diff(done.ravel()) < 0).any():
            raise JobError(
                f"{self.folder.root} holds a row twice, as after two jobs at once: remove it"
            )
        return done

    def files(self) -> list[Location]:
        """The parts, in the order of their first rows."""
        return [
            self.parts / n for n in sorted(self.entries, key=lambda n: self.entries[n]["ranges"])
        ]

    def tables(self) -> Iterator[pa.Table]:
        for part in self.files():
            with part.filesystem.open_input_file(part.path) as file:
                yield pq.ParquetFile(file).read()

    def _read_entry(self, name: str) -> dict[str, Any]:
        with self.parts.filesystem.open_input_file((self.parts / name).path) as file:
            return json.loads(pq.read_metadata(file).metadata[ENTRY_KEY])
