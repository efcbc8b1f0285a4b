"""The embedder as a stage for `Dataset.map_batches`."""

from collections.abc import Sequence
from typing import Any

from raytok.distributed.actor import check_restarts, fetch
from raytok.distributed.model_stage import ModelStage
from raytok.options import DEFAULT_EMBEDDER, EmbedOptions, TokenOptions, split_options
from raytok.tokenizing.fitting import Fitter, for_embedding


class EmbedStage(ModelStage):
    """Adds `embedding`, a fixed-size list of float32, to what `TokenizeStage(embeds=True)` encoded.

    Other arguments are as for ScoreStage, with EmbedOptions in the place of ScoreOptions.
    """

    RESULT_ARGUMENT = "embedding_column"

    def __init__(
        self,
        model: Any = DEFAULT_EMBEDDER,
        *,
        revision: str | None = None,
        ids_column: str = "input_ids",
        embedding_column: str = "embedding",
        drop_columns: Sequence[str] = (),
        threads: int | None = None,
        folder: Any = None,
        traced: bool = False,
        token_options: TokenOptions | None = None,
        model_options: EmbedOptions | None = None,
        **options: Any,
    ) -> None:
        check_restarts()
        for_tokens, for_model = split_options(options, TokenOptions, EmbedOptions)
        super().__init__(
            Fitter(for_embedding(fetch(model), revision), None, token_options or for_tokens),
            model_options or for_model,
            ids_column=ids_column,
            pair_start_column=None,
            result_column=embedding_column,
            drop_columns=drop_columns,
            threads=threads,
            folder=folder,
            traced=traced,
        )

    @staticmethod
    def runner_class() -> Any:
        from raytok.inference.vectorizer import Vectorizer

        return Vectorizer
