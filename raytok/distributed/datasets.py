"""Dataset in, Dataset out: the stages with pools that neither hang nor take turns."""

import dataclasses
import logging
import math
from dataclasses import dataclass
from typing import Any

import ray
from ray.data import Dataset

from raytok.checks import whole_number
from raytok.distributed import pools
from raytok.distributed.as_dataset import as_dataset
from raytok.distributed.blocks import refuse_overwrite, require_column
from raytok.distributed.chunk_stage import ChunkStage
from raytok.distributed.embed_stage import EmbedStage
from raytok.distributed.model_stage import ModelStage
from raytok.distributed.ray_internals import with_own_context
from raytok.distributed.score_stage import ScoreStage
from raytok.distributed.tokenize_stage import TokenizeStage
from raytok.distributed.top_k import QUERY_ID_COLUMNS, Ranking
from raytok.distributed.weights import pack_folder
from raytok.inference.score_rule import check_embedder, read_score_rule
from raytok.options import (
    DEFAULT_EMBEDDER,
    DEFAULT_MODEL,
    DeviceOptions,
    EmbedOptions,
    PoolOptions,
    ScoreOptions,
    TokenOptions,
    split_options,
)
from raytok.tokenizing.fitting import Fitter, Model, for_embedding
from raytok.tokenizing.tokenizer import Tokenizer

log = logging.getLogger("raytok")

# Between the two stages, so that no column of the user's is in the way.
PRIVATE_COLUMNS = {"ids_column": "_raytok_ids", "pair_start_column": "_raytok_pair_start"}
FAILED_STARTS = 3  # in a row, before a pool gives up: a download may fail, or a node go


def tokenize(
    ds: Any,
    model: Model = DEFAULT_MODEL,
    text_column: str = "text",
    pair_column: str | None = None,
    *,
    revision: str | None = None,
    tokenizers: int | None = None,
    **arguments: Any,
) -> Dataset:
    """Add `input_ids`. Further arguments are TokenizeStage's."""
    known = {field.name for field in dataclasses.fields(TokenOptions)}
    options = TokenOptions(**{name: arguments[name] for name in known.intersection(arguments)})
    model = for_embedding(model, revision) if arguments.get("embeds") else model
    tokenizer = Fitter(model, revision, options, pairs=bool(pair_column)).tokenizer
    arguments |= {"text_column": text_column, "pair_column": pair_column}
    TokenizeStage(tokenizer, **arguments)  # a wrong argument fails here, not in an actor
    return _on_cpus(as_dataset(ds), TokenizeStage, tokenizers, tokenizer, arguments)


def chunk(
    ds: Any,
    model: Model = DEFAULT_EMBEDDER,
    text_column: str = "text",
    *,
    revision: str | None = None,
    tokenizers: int | None = None,
    row_column: str | None = "row",
    **arguments: Any,
) -> Dataset:
    """Replace each row by its chunks. Further arguments are ChunkStage's.

    `row_column` numbers the input's rows, for which the input is read first; None streams it.
    """
    arguments |= {"text_column": text_column}
    tokenizer = ChunkStage(model, revision=revision, **arguments).tokenizer
    ds = _numbered(as_dataset(ds), row_column) if row_column else as_dataset(ds)
    return _on_cpus(ds, ChunkStage, tokenizers, tokenizer, arguments)


def embed(
    ds: Any,
    model: Model = DEFAULT_EMBEDDER,
    text_column: str = "text",
    *,
    revision: str | None = None,
    embedding_column: str = "embedding",
    error_column: str | None = None,
    drop_columns: tuple[str, ...] = (),
    **options: Any,
) -> Dataset:
    """Add `embedding`. Further arguments are those of the classes in raytok.options."""
    token_options, embed_options, pool_options = split_options(
        options, TokenOptions, EmbedOptions, PoolOptions
    )
    tokenizer = Fitter(for_embedding(model, revision), None, token_options).tokenizer
    check_embedder(tokenizer.files, embed_options)
    stages = Stages(tokenizer, token_options, embed_options, pool_options, EmbedStage)
    return stages.apply(
        as_dataset(ds), (text_column,), embedding_column, error_column, drop_columns, False
    )


def rerank(
    ds: Dataset,
    model: Model = DEFAULT_MODEL,
    top_k: int | None = None,
    *,
    revision: str | None = None,
    query_column: str = "query",
    document_column: str = "document",
    query_id_column: str | None = None,
    order_column: str | None = None,
    score_column: str = "score",
    rank_column: str = "rank",
    tokenized: bool = False,
    error_column: str | None = None,
    drop_columns: tuple[str, ...] = (),
    traced: bool = False,
    score_stage: type[ScoreStage] = ScoreStage,
    **options: Any,
) -> Dataset:
    """Add `score`; with `top_k`, keep each query's best rows and add `rank`.

    Queries are told apart by `query_id_column`, else by a column query_id or qid, else by their
    text. Equal scores rank by `order_column`, else by the document's text. `tokenized` takes the
    output of `tokenize`. Further arguments are those of the classes in raytok.options.
    """
    token_options, score_options, pool_options = split_options(
        options, TokenOptions, ScoreOptions, PoolOptions
    )
    if top_k is not None:
        whole_number("top_k", top_k, 1)
    tokenizer = Fitter(model, revision, token_options).tokenizer
    read_score_rule(tokenizer.files, score_options)
    stages = Stages(tokenizer, token_options, score_options, pool_options, score_stage)
    texts = None if tokenized else (query_column, document_column)
    if order_column and order_column != score_column and (names := ds.columns()):
        require_column(names, order_column)
    ds = stages.apply(ds, texts, score_column, error_column, drop_columns, traced)
    if top_k is None:
        return ds
    groups = (query_id_column,) if query_id_column else (*QUERY_ID_COLUMNS, query_column)
    ties = (order_column or document_column,)
    buckets = max(2, int(min(pools.read_capacity().cpus, pools.MOST_ACTORS)))
    return Ranking(top_k, groups, ties, score_column, rank_column).apply(ds, buckets)


@dataclass(frozen=True)
class Stages:
    """A model and its checked options: all that the two stages need, but for the columns."""

    tokenizer: Tokenizer
    token_options: TokenOptions
    model_options: DeviceOptions
    pool_options: PoolOptions
    model_stage: type[ModelStage]

    def apply(
        self,
        ds: Dataset,
        texts: tuple[str, ...] | None,
        result_column: str,
        error_column: str | None,
        drop_columns: tuple[str, ...],
        traced: bool,
    ) -> Dataset:
        """`texts` names one column or two; None means that the rows are tokenized already."""
        capacity, model_options = pools.read_capacity(), self.model_options
        device = pools.device_kind(model_options.device, capacity)
        if device == "cuda" and not capacity.gpus_now:
            log.warning(
                "Waiting for a GPU node: the cluster has none yet. Device cpu scores without."
            )
        tokenizers, scorers = pools.size_reranking(self.pool_options, device, capacity)
        if device == "cpu":
            model_options = dataclasses.replace(model_options, device="cpu")
        block_rows = self.pool_options.block_rows or pools.block_rows(device, model_options.dtype)

        ds, rows = _patient(ds), block_rows if device == "cuda" else None
        # A read makes blocks of up to 128 MB, and a stage starts only on a whole block.
        if device == "cpu" or self.pool_options.block_rows:
            ds = ds.repartition(target_num_rows_per_block=block_rows)
        elif (ds.context.target_max_block_size or math.inf) > pools.GPU_BLOCK_BYTES:
            # Repartitioning manages only ten blocks a second on one CPU, too few for a fast GPU.
            ds.context.target_max_block_size = pools.GPU_BLOCK_BYTES
        shared = {
            "model": ray.put(self.tokenizer),
            "token_options": self.token_options,
            "traced": traced,
        }
        if texts:
            private = dict(list(PRIVATE_COLUMNS.items())[: len(texts)])
            shared |= private
            columns = dict(zip(("text_column", "pair_column"), texts, strict=False))
            ds = _stage(
                ds, TokenizeStage, tokenizers, rows, **shared, **columns,
                error_column=error_column, drop_columns=drop_columns,
            )  # fmt: skip
            drop_columns = tuple(private.values())
        files = self.tokenizer.files
        local = files.revision is None and not capacity.embedded
        shared[self.model_stage.RESULT_ARGUMENT] = result_column
        return _stage(
            ds, self.model_stage, scorers, rows, **shared, model_options=model_options,
            drop_columns=drop_columns, threads=scorers.threads,
            folder=ray.put(pack_folder(files)) if local else None,
        )  # fmt: skip


def _on_cpus(
    ds: Dataset, stage: type, actors: int | None, tokenizer: Tokenizer, arguments: dict[str, Any]
) -> Dataset:
    pool = pools.size_first_stage(PoolOptions(actors), pools.read_capacity())
    return _stage(_patient(ds), stage, pool, None, model=ray.put(tokenizer), **arguments)


def _numbered(ds: Dataset, name: str) -> Dataset:
    ds = with_own_context(ds)
    ds.context.execution_options.preserve_order = True
    ds = ds.materialize()
    refuse_overwrite(ds.columns() or (), [name], "row_column")
    count = ds.count()
    return ds.zip(ray.data.range(count).rename_columns({"id": name})) if count else ds


def _patient(ds: Dataset) -> Dataset:
    """A copy whose pools replace an actor that fails to start."""
    ds = with_own_context(ds)
    deaths = ds.context.max_consecutive_actor_init_deaths
    ds.context.max_consecutive_actor_init_deaths = deaths or FAILED_STARTS
    return ds


def _stage(
    ds: Dataset, stage: type, pool: pools.Pool, rows: int | None, **arguments: Any
) -> Dataset:
    return ds.map_batches(
        stage,
        fn_constructor_kwargs=arguments,
        batch_format="pyarrow",
        batch_size=rows,
        **pool.arguments(),
    )
