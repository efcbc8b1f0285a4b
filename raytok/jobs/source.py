"""The job's rows as Parquet pairs, each with a number that is the same in every run."""

import functools
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata

from raytok.errors import JobError
from raytok.jobs.folder import Folder
from raytok.jobs.inputs.files import InputFile
from raytok.jobs.inputs.first_stage import ERROR
from raytok.jobs.inputs.pairs import Pairs
from raytok.jobs.inputs.tables import conform, read_parquet, unify, with_partitions
from raytok.jobs.repair import repair_text

ROW = "raytok_row"
SHARD_BYTES, SHARD_ROWS = 64 << 20, 1 << 17  # what one read task takes, unless a row group is more
IO_THREADS = 16


@dataclass(frozen=True)
class Shard:
    file: InputFile
    groups: list[int]
    start: int
    stop: int


def stage(pairs: Pairs, folder: Folder) -> list[InputFile]:
    """Return Parquet files of pairs: the input's own, or a copy that is made once."""
    if pairs.direct:
        return pairs.files
    staged = folder.work / "staged"
    if not (staged / "files.json").exists():
        staged.remove()
        staged.make_folder()
        names: list[str] = []
        for table in pairs.tables():
            names.append(f"{len(names):06}.parquet")
            with folder.writing(staged / names[-1]) as file:
                pq.write_table(table, file, write_statistics=False)
        folder.write_json(staged / "files.json", names)
    return [
        InputFile(staged / name, "parquet") for name in json.loads((staged / "files.json").read())
    ]


class Source:
    """Reads the footers, and numbers the rows through the files in their order."""

    def __init__(self, files: list[InputFile]) -> None:
        self.shards: list[Shard] = []
        self.rows = 0
        with ThreadPoolExecutor(IO_THREADS) as pool:
            footers = list(pool.map(_read_footer, files))
        for file, (_, groups) in zip(files, footers, strict=True):
            self._add_shards(file, groups)
        # A file without rows says nothing about types.
        filled = [schema for schema, groups in footers if any(rows for rows, _ in groups)]
        self.stored = unify(filled or [schema for schema, _ in footers])

    @property
    def schema(self) -> pa.Schema:
        return number_rows(self.stored.empty_table(), 0).schema

    def tables(self) -> Iterator[pa.Table]:
        for shard in self.shards:
            yield from read_shard(shard, self.stored, np.empty((0, 2), np.int64), 8 << 20)

    def _add_shards(self, file: InputFile, groups: list[tuple[int, int]]) -> None:
        first, start, size = 0, self.rows, 0
        for number, (group_rows, group_size) in enumerate(groups, 1):
            self.rows += group_rows
            size += group_size
            full = size >= SHARD_BYTES or self.rows - start >= SHARD_ROWS
            if self.rows > start and (full or number == len(groups)):
                self.shards.append(Shard(file, list(range(first, number)), start, self.rows))
                first, start, size = number, self.rows, 0


def _read_footer(file: InputFile) -> tuple[pa.Schema, list[tuple[int, int]]]:
    with file.parquet() as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        schema = with_partitions(parquet.schema_arrow.empty_table(), file).schema
        return schema, [(group.num_rows, group.total_byte_size) for group in groups]


def number_rows(table: pa.Table, start: int) -> pa.Table:
    """Add the row numbers and the error column. Those of an earlier job are kept, renamed."""
    if ROW in table.column_names:
        kept = f"source_{ROW}"
        while kept in table.column_names:
            kept = f"source_{kept}"
        table = table.rename_columns({ROW: kept})
    table = table.append_column(ROW, pa.array(np.arange(start, start + len(table))))
    if ERROR not in table.column_names:
        return table.append_column(ERROR, pa.nulls(len(table), pa.string()))
    return table.set_column(table.column_names.index(ERROR), ERROR, table[ERROR].cast(pa.string()))


def read_shard(shard: Shard, schema: pa.Schema, done: np.ndarray, size: int) -> Iterator[pa.Table]:
    """Yield the rows outside the sorted ranges `done`, about `size` bytes at a time."""
    start = shard.start
    for table in read_parquet(shard.file, shard.groups, size):
        rows = np.arange(start, start + len(table))
        wanted = np.searchsorted(done.ravel(), rows, "right") % 2 == 0
        if wanted.any():
            table = number_rows(conform(with_partitions(table, shard.file), schema), start)
            yield repair_text(table if wanted.all() else table.filter(wanted))
        start += len(rows)


class Remaining(Datasource):
    """The rows that no earlier run finished. A shard that is done is never opened."""

    def __init__(self, source: Source, done: np.ndarray, folder: Folder, block_size: int) -> None:
        super().__init__()
        self._tasks: list[ReadTask] = []
        for shard in source.shards:
            near = done[
                np.searchsorted(done[:, 1], shard.start) : np.searchsorted(done[:, 0], shard.stop)
            ]
            rows = shard.stop - shard.start - int(np.diff(near.clip(shard.start, shard.stop)).sum())
            if rows:
                read = functools.partial(
                    _read_on_worker, folder, shard, source.stored, near, block_size
                )
                metadata = BlockMetadata(
                    num_rows=rows, size_bytes=None, input_files=None, exec_stats=None
                )
                self._tasks.append(ReadTask(read, metadata))

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ReadTask]:
        return self._tasks

    @property
    def task_count(self) -> int:
        return len(self._tasks)


def _read_on_worker(folder: Folder, shard: Shard, *arguments: Any) -> Iterator[pa.Table]:
    folder.check_shared()
    info = shard.file.location.info()
    if not info.is_file:
        raise JobError(f"a worker does not see the input {shard.file}: put it on shared storage")
    if shard.file.stamp[0] not in (None, info.size):
        raise JobError(f"the input {shard.file} changed while the job ran")
    yield from read_shard(shard, *arguments)
