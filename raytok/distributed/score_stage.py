"""The reranker as a stage for `Dataset.map_batches`."""

from collections.abc import Sequence
from typing import Any

from raytok.distributed.actor import check_restarts, fetch
from raytok.distributed.model_stage import ModelStage
from raytok.options import DEFAULT_MODEL, ScoreOptions, TokenOptions, split_options
from raytok.tokenizing.fitting import Fitter


class ScoreStage(ModelStage):
    """Adds `score` (float32) to the pairs that TokenizeStage encoded; null ids give a null.

    `model` is as for TokenizeStage. Other arguments are those of TokenOptions and ScoreOptions, or
    `token_options` and `model_options` hold them.
    """

    RESULT_ARGUMENT = "score_column"

    def __init__(
        self,
        model: Any = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        ids_column: str = "input_ids",
        pair_start_column: str = "pair_start",
        score_column: str = "score",
        drop_columns: Sequence[str] = (),
        threads: int | None = None,
        folder: Any = None,
        traced: bool = False,
        token_options: TokenOptions | None = None,
        model_options: ScoreOptions | None = None,
        **options: Any,
    ) -> None:
        check_restarts()
        for_tokens, for_model = split_options(options, TokenOptions, ScoreOptions)
        super().__init__(
            Fitter(fetch(model), revision, token_options or for_tokens),
            model_options or for_model,
            ids_column=ids_column,
            pair_start_column=pair_start_column,
            result_column=score_column,
            drop_columns=drop_columns,
            threads=threads,
            folder=folder,
            traced=traced,
        )

    @staticmethod
    def runner_class() -> Any:
        from raytok.inference.scorer import Scorer

        return Scorer
