"""Score: the texts, and nothing else, stream through the two stages into the kept scores."""

import dataclasses
import functools
import logging
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data import Datasink, Datasource, ReadTask
from ray.data.block import BlockMetadata

from raytok.distributed import pools
from raytok.distributed.blocks import take_traces
from raytok.distributed.datasets import Stages
from raytok.distributed.start import cluster_address, start_ray
from raytok.distributed.weights import fetch_weights
from raytok.errors import JobError
from raytok.jobs.arrays import checksums, in_blocks
from raytok.jobs.columns import ERROR, ROW, TOKEN_COLUMNS, Columns
from raytok.jobs.folder import Folder
from raytok.jobs.ledger import CHECKSUM, SCORE, Ledger, write_scores
from raytok.jobs.progress import show_progress
from raytok.jobs.retries import retried
from raytok.jobs.rows import Numbering, Piece, Rows
from raytok.jobs.workers import Workers

log = logging.getLogger("raytok")

READ_BYTES = {"cpu": 1 << 20, "cuda": pools.GPU_BLOCK_BYTES}
ROWS_PER_WRITE = {"cpu": None, "cuda": 16_384}  # a few seconds of work
BLOCKS_IN_MEMORY = 32  # for each scorer, on one machine
TEXTS = ("query", "document")


def check_fit(stages: Stages, address: str | None) -> None:
    """Refuse actors that can never fit, before the input is staged or a local Ray is started."""
    if cluster_address(address):
        start_ray(address)
    capacity = pools.read_capacity()
    device = pools.device_kind(stages.model_options.device, capacity)
    pools.size_reranking(stages.pool_options, device, capacity)


def score_rows(
    workers: Workers,
    rows: Rows,
    columns: Columns,
    tokenized: bool,
    stages: Stages,
    ledger: Ledger,
) -> None:
    """Score the rows that the ledger lacks."""
    if dtype := ledger.dtype():  # "auto" may mean another precision on this device
        options = dataclasses.replace(stages.model_options, dtype=dtype)
        stages = dataclasses.replace(stages, model_options=options)
    with workers.timing("score"):
        _start(stages, workers.address)
        device = pools.device_kind(stages.model_options.device, pools.read_capacity())
        folder, watch = ledger.folder, Watch(ledger, expects_gpu=device == "cuda")
        unscored = Unscored(rows, columns, tokenized, folder, ledger.done(), READ_BYTES[device])
        with show_progress("score", rows.count, " rows", watch.count):
            _run_stages(unscored, stages, device, folder)
    ledger.settle()
    if ledger.rows != rows.count:
        raise JobError(f"only {ledger.rows:,} of {rows.count:,} rows were scored: run it again")


class Watch:
    """Counts the scored rows, and warns once if a scorer has no real GPU."""

    def __init__(self, ledger: Ledger, expects_gpu: bool) -> None:
        self._ledger, self._earlier, self.expects_gpu = ledger, len(ledger.entries), expects_gpu

    def count(self) -> int:
        self._ledger.refresh()
        latest = list(self._ledger.entries.values())[self._earlier :][-1:]
        if self.expects_gpu and any(s.get("device") == "cpu" for e in latest for s in e["spans"]):
            log.warning("A scorer runs on its CPU: the node's GPU is only logical.")
            self.expects_gpu = False
        return self._ledger.rows


def _start(stages: Stages, address: str | None) -> None:
    """Start Ray; on one machine, fetch the weights meanwhile."""
    files = stages.tokenizer.files
    with ThreadPoolExecutor(1) as background:
        weights = None
        if files.revision and not cluster_address(address):
            weights = background.submit(fetch_weights, files)
        start_ray(address)
        if weights:
            weights.result()


def _run_stages(unscored: "Unscored", stages: Stages, device: str, folder: Folder) -> None:
    capacity = pools.read_capacity()
    actors = int(max(1, capacity.gpus if device == "cuda" else capacity.cpus // 2))
    # On one machine, a task that waits for room downstream must not keep a write from the one free
    # CPU. So reads and writes reserve none, and their number is capped instead.
    tasks = actors + 1 if capacity.embedded else None
    cpus = 0 if capacity.embedded else 1
    ds = ray.data.read_datasource(
        unscored,
        override_num_blocks=len(unscored.batches),
        num_cpus=cpus,
        compute=ray.data.TaskPoolStrategy(size=tasks and min(tasks, len(unscored.batches))),
    )
    context = ds.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = READ_BYTES[device]
    if capacity.embedded:
        limits = context.execution_options.resource_limits
        memory = actors * BLOCKS_IN_MEMORY * READ_BYTES[device]
        context.execution_options.resource_limits = limits.copy(object_store_memory=memory)
        context.execution_options.preserve_order = True
    texts = None if unscored.tokenized else unscored.names
    ds = stages.apply(ds, texts, SCORE, ERROR, unscored.names, traced=True)
    sink = ScoreSink(folder, ROWS_PER_WRITE[device])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The maximum number of concurrent tasks")
        ds.write_datasink(sink, ray_remote_args={"num_cpus": cpus}, concurrency=tasks)


class Unscored(Datasource):
    """The rows that no earlier run scored. A piece that is done is never opened."""

    def __init__(
        self,
        rows: Rows,
        columns: Columns,
        tokenized: bool,
        folder: Folder,
        done: np.ndarray,
        size: int,
    ) -> None:
        super().__init__()
        self.tokenized, self._size, self._done = tokenized, size, done
        # What the stages call the columns that they read.
        self.names = tuple(TOKEN_COLUMNS) if tokenized else TEXTS[: len(columns.texts)]
        self._reading = (folder, rows.numbering, columns, tokenized, self.names)
        left = ([piece for piece in batch if self._left([piece])] for batch in rows.batches)
        self.batches = [batch for batch in left if batch]

    def _near(self, start: int, stop: int) -> np.ndarray:
        done = self._done
        return done[np.searchsorted(done[:, 1], start) : np.searchsorted(done[:, 0], stop)]

    def _left(self, pieces: list[Piece]) -> int:
        return sum(
            p.stop - p.start - int(np.diff(self._near(p.start, p.stop).clip(p.start, p.stop)).sum())
            for p in pieces
        )

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ReadTask]:
        tasks = []
        for batch in self.batches:
            done = self._near(batch[0].start, batch[-1].stop)
            read = functools.partial(_read, *self._reading, batch, done, self._size)
            metadata = BlockMetadata(
                num_rows=self._left(batch), size_bytes=None, input_files=None, exec_stats=None
            )
            tasks.append(ReadTask(read, metadata))
        return tasks


def _read(
    folder: Folder,
    numbering: Numbering,
    columns: Columns,
    tokenized: bool,
    names: tuple[str, ...],
    batch: list[Piece],
    done: np.ndarray,
    size: int,
) -> Iterator[pa.Table]:
    folder.check_shared()
    given = list(TOKEN_COLUMNS) if tokenized else columns.texts

    def narrow(table: pa.Table) -> pa.Table:
        wanted = np.searchsorted(done.ravel(), table[ROW].to_numpy(), "right") % 2 == 0
        table = table if wanted.all() else table.filter(wanted)
        narrowed = table.select([ROW, ERROR, *given]).rename_columns([ROW, ERROR, *names])
        if columns.document_id and len(names) == 2:
            document = narrowed["input_ids" if tokenized else "document"]
            narrowed = narrowed.append_column(CHECKSUM, pa.array(checksums(document)))
        return narrowed

    tables = (t for piece in batch for t in _read_piece(numbering, piece, given + columns.ids))
    yield from in_blocks(map(narrow, tables), size)


def _read_piece(numbering: Numbering, piece: Piece, names: list[str]) -> Iterator[pa.Table]:
    """After an error that passes, go on behind the rows that were yielded."""
    tables, position = None, piece.start

    @retried
    def advance() -> pa.Table | None:
        nonlocal tables
        current, tables = tables or numbering.read(piece, names), None
        table = next((t for t in current if t[ROW][-1].as_py() >= position), None)
        tables = current
        return table

    while (table := advance()) is not None:
        yield table[position - table[ROW][0].as_py() :]
        position = table[ROW][-1].as_py() + 1


class ScoreSink(Datasink):
    def __init__(self, folder: Folder, rows: int | None) -> None:
        self._folder, self._rows = folder, rows

    @property
    def min_rows_per_write(self) -> int | None:
        return self._rows

    def write(self, blocks: Iterable[pa.Table], ctx: Any) -> None:
        self._folder.check_shared()
        if tables := [block for block in blocks if len(block)]:
            write_scores(self._folder, *take_traces(pa.concat_tables(tables)))
