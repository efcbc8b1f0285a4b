"""The pass that tokenizes and scores: map-only, so that it can resume at any part."""

import dataclasses
from typing import Any

import pyarrow as pa
import ray

from raytok.distributed import datasets, pools
from raytok.jobs.inputs.first_stage import ERROR
from raytok.jobs.ledger import Ledger, PartSink
from raytok.jobs.plan import Plan
from raytok.jobs.progress import show_progress
from raytok.jobs.source import Remaining, Source

# By device; None is a job that only tokenizes.
READ_BYTES = {"cpu": 1 << 20, "cuda": pools.GPU_BLOCK_BYTES, None: 16 << 20}
PART_ROWS = {"cpu": None, "cuda": 16_384, None: None}  # a few seconds of work
BLOCKS_IN_MEMORY = 32  # for each scorer or tokenizer, on one machine


def run_first_pass(
    plan: Plan, source: Source, schema: pa.Schema, ledger: Ledger, **overrides: Any
) -> None:
    capacity, columns = pools.read_capacity(), plan.pairs.columns
    device = None
    if plan.command == "rerank":
        device = pools.device_kind(plan.score_options.device, capacity)
    remaining = Remaining(source, ledger.done(), ledger.folder, READ_BYTES[device])
    actors = int(max(1, capacity.gpus if device == "cuda" else capacity.cpus // 2))
    # On one machine, a task that waits for room downstream must not keep a write from the one free
    # CPU. So reads and writes reserve none, and their number is capped instead.
    tasks = actors + 1 if capacity.embedded else None
    cpus = 0 if capacity.embedded else 1
    ds = ray.data.read_datasource(
        remaining,
        override_num_blocks=remaining.task_count,
        num_cpus=cpus,
        compute=ray.data.TaskPoolStrategy(size=tasks and min(tasks, remaining.task_count)),
    )
    context = ds.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.checkpoint_config = ledger.checkpoint_config()
    context.target_max_block_size = READ_BYTES[device]
    if capacity.embedded:
        limits = context.execution_options.resource_limits
        memory = actors * BLOCKS_IN_MEMORY * READ_BYTES[device]
        context.execution_options.resource_limits = limits.copy(object_store_memory=memory)
        context.execution_options.preserve_order = True

    shared: dict[str, Any] = {"error_column": ERROR, "drop_columns": plan.dropped, "traced": True}
    shared |= dataclasses.asdict(plan.token_options)
    if device is None:
        assert columns.text
        actor_count = plan.pool_options.tokenizers
        ds = datasets.tokenize(
            ds, plan.tokenizer, columns.text, columns.pair, tokenizers=actor_count, **shared
        )
    else:
        shared |= dataclasses.asdict(plan.score_options) | dataclasses.asdict(plan.pool_options)
        shared |= {"query_column": columns.text, "document_column": columns.pair}
        shared |= {
            "score_column": plan.output_options.score_column,
            "tokenized": bool(plan.pairs.tokens),
        }
        ds = datasets.rerank(ds, plan.tokenizer, **shared, **overrides)
    ids = [name for name in (columns.query_id, columns.document_id) if name]
    with show_progress(ledger, source.rows, device == "cuda"):
        sink = PartSink(ledger.folder, ledger.parts, schema, ids, PART_ROWS[device])
        ds.write_datasink(sink, ray_remote_args={"num_cpus": cpus}, concurrency=tasks)
    ledger.refresh()
