"""The steps of a job that is not finished yet."""

import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from raytok.distributed import pools
from raytok.distributed.start import cluster_address, start_ray
from raytok.distributed.top_k import Ranking
from raytok.errors import JobError
from raytok.jobs import export
from raytok.jobs.first_pass import run_first_pass
from raytok.jobs.folder import Folder
from raytok.jobs.inputs.pairs import check_types
from raytok.jobs.ledger import EXAMPLES, Ledger
from raytok.jobs.plan import Plan
from raytok.jobs.report import Span, summarize
from raytok.jobs.source import ROW, Source, stage
from raytok.models.files import download

log = logging.getLogger("raytok")


def run_passes(
    plan: Plan, folder: Folder, address: str | None, stages: dict[str, Any]
) -> tuple[dict[str, Any], list[Span]]:
    """Return the report, and this run's busy spans."""
    options, files = plan.output_options, plan.tokenizer.files
    folder.prepare()
    joining = cluster_address(address)
    if joining:
        start_ray(joining)
    _check_fit(plan)
    source = Source(stage(plan.pairs, folder))
    plan.check_names(source.schema.names)
    check_types(source.schema, plan.pairs.columns)
    if options.output_format == "trec":
        export.check_trec_ids(source.tables(), plan.pairs.columns)
    schema = plan.part_schema(source.schema)
    ledger = Ledger(folder, folder.work / "scored" if options.exported else folder.root)
    earlier = dict(ledger.entries)
    if earlier:
        log.warning("Resuming: %s of %s rows are done.", f"{ledger.rows:,}", f"{source.rows:,}")

    if ledger.rows < source.rows:
        with ThreadPoolExecutor(1) as background:
            weights = None
            if plan.command == "rerank" and files.revision and not joining:
                weights = background.submit(
                    download, files.name, files.revision, ["model*.safetensors*"]
                )
            start_ray(address)
            if weights:
                weights.result()
        run_first_pass(plan, source, schema, ledger, **stages)
    ledger.done()
    if ledger.rows != source.rows:
        raise JobError(f"only {ledger.rows:,} of {source.rows:,} rows were written: run it again")
    if options.exported or not source.rows:
        _export(plan, ledger, schema, address)

    fresh = [entry for name, entry in ledger.entries.items() if name not in earlier]
    report = {
        "format": 1,
        "command": plan.command,
        "model": files.name,
        "revision": files.revision,
        "engine": plan.tokenizer.backend,
        "engine_reason": plan.tokenizer.backend_reason,
        "output": str(folder.root),
        **summarize(list(earlier.values()), fresh, EXAMPLES),
    }
    return report, [span for entry in fresh for span in entry["spans"]]


def _check_fit(plan: Plan) -> None:
    """Refuse actors that can never fit before the input is staged or Ray is started."""
    capacity = pools.read_capacity()
    if plan.command == "rerank":
        pools.size_reranking(
            plan.pool_options, pools.device_kind(plan.score_options.device, capacity), capacity
        )
    else:
        pools.size_tokenizers(plan.pool_options, capacity, 1)


def _export(plan: Plan, ledger: Ledger, schema: pa.Schema, address: str | None) -> None:
    options, folder, columns = plan.output_options, ledger.folder, plan.pairs.columns
    ranking = Ranking(
        options.top_k,
        (plan.group_column or "query",),
        (ROW,),
        options.score_column,
        options.rank_column,
    )
    tables = ledger.tables() if ledger.entries else iter([schema.empty_table()])
    if options.ranked:
        tables = export.ranked_tables(ledger, schema, ranking, address)
    if options.drop_text:
        tables = (t.drop_columns([n for n in columns.texts if n in t.column_names]) for t in tables)
    folder.remove_results(options.output_format)
    if options.output_format == "trec":
        export.write_trec(folder, tables, columns, ranking)
    elif options.output_format == "jsonl":
        export.write_jsonl(folder, tables)
    else:
        export.write_parquet(folder, tables)
