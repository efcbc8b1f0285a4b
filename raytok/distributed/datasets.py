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
from raytok.distributed.blocks import require_column
from raytok.distributed.ray_internals import with_own_context
from raytok.distributed.score_stage import ScoreStage
from raytok.distributed.tokenize_stage import TokenizeStage
from raytok.distributed.top_k import QUERY_ID_COLUMNS, Ranking
from raytok.distributed.weights import pack_folder
from raytok.inference.score_rule import read_score_rule
from raytok.options import DEFAULT_MODEL, PoolOptions, ScoreOptions, TokenOptions, split_options
from raytok.tokenizing.fitting import Fitter, Model
from raytok.tokenizing.tokenizer import Tokenizer

log = logging.getLogger("raytok")

# Between the two stages, so that no column of the user's is in the way.
PRIVATE_COLUMNS = {"ids_column": "_raytok_ids", "pair_start_column": "_raytok_pair_start"}
FAILED_STARTS = 3  # in a row, before a pool gives up: a download may fail, or a node go


def tokenize(
    ds: Dataset,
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
    tokenizer = Fitter(model, revision, options, pairs=bool(pair_column)).tokenizer
    arguments |= {"text_column": text_column, "pair_column": pair_column}
    TokenizeStage(tokenizer, **arguments)  # a wrong argument fails here, not in an actor
    pool = pools.size_tokenizers(PoolOptions(tokenizers), pools.read_capacity(), math.inf)
    return _stage(_patient(ds), TokenizeStage, pool, None, model=ray.put(tokenizer), **arguments)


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
    scoring = Scoring(tokenizer, token_options, score_options, pool_options, score_stage)
    texts = None if tokenized else (query_column, document_column)
    if order_column and order_column != score_column and (names := ds.columns()):
        require_column(names, order_column)
    ds = scoring.apply(ds, texts, score_column, error_column, drop_columns, traced)
    if top_k is None:
        return ds
    groups = (query_id_column,) if query_id_column else (*QUERY_ID_COLUMNS, query_column)
    ties = (order_column or document_column,)
    buckets = max(2, int(min(pools.read_capacity().cpus, pools.MOST_ACTORS)))
    return Ranking(top_k, groups, ties, score_column, rank_column).apply(ds, buckets)


@dataclass(frozen=True)
class Scoring:
    """A model and its checked options: all that the two stages need, but for the columns."""

    tokenizer: Tokenizer
    token_options: TokenOptions
    score_options: ScoreOptions
    pool_options: PoolOptions
    score_stage: type[ScoreStage] = ScoreStage

    def apply(
        self,
        ds: Dataset,
        texts: tuple[str, str] | None,
        score_column: str,
        error_column: str | None,
        drop_columns: tuple[str, ...],
        traced: bool,
    ) -> Dataset:
        """`texts` names the query's column and the document's; None means tokenized already."""
        capacity, score_options = pools.read_capacity(), self.score_options
        device = pools.device_kind(score_options.device, capacity)
        if device == "cuda" and not capacity.gpus_now:
            log.warning(
                "Waiting for a GPU node: the cluster has none yet. Device cpu scores without."
            )
        tokenizers, scorers = pools.size_reranking(self.pool_options, device, capacity)
        if device == "cpu":
            score_options = dataclasses.replace(score_options, device="cpu")
        block_rows = self.pool_options.block_rows or pools.BLOCK_ROWS[device]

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
            shared |= PRIVATE_COLUMNS
            ds = _stage(
                ds, TokenizeStage, tokenizers, rows, **shared, text_column=texts[0],
                pair_column=texts[1], error_column=error_column, drop_columns=drop_columns,
            )  # fmt: skip
            drop_columns = tuple(PRIVATE_COLUMNS.values())
        files = self.tokenizer.files
        local = files.revision is None and not capacity.embedded
        return _stage(
            ds, self.score_stage, scorers, rows, **shared, score_options=score_options,
            score_column=score_column, drop_columns=drop_columns, threads=scorers.threads,
            folder=ray.put(pack_folder(files)) if local else None,
        )  # fmt: skip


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
