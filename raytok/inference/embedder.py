"""Embedding in this process, without Ray."""

import functools
from typing import Any

from raytok.checks import whole_number
from raytok.inference.local import LocalModel, take_arguments
from raytok.inference.score_rule import check_embedder
from raytok.options import DEFAULT_EMBEDDER, EmbedOptions, TokenOptions, split_options
from raytok.tokenizing.columns import as_texts
from raytok.tokenizing.fitting import Model, for_embedding
from raytok.tokenizing.token_rows import TokenRows


class Embedder(LocalModel):
    """Gives SentenceTransformer's vectors, and takes its usual arguments."""

    def __init__(
        self, model: Model = DEFAULT_EMBEDDER, revision: str | None = None, **options: Any
    ) -> None:
        found, options = take_arguments(model, revision, options)
        token_options, embed_options = split_options(options, TokenOptions, EmbedOptions)
        super().__init__(for_embedding(found, None), token_options)
        self.size = check_embedder(self.tokenizer.files, embed_options)  # before torch loads

        from raytok.inference.vectorizer import Vectorizer

        self.vectorizer = self._runner = Vectorizer(self._fitter, embed_options)

    def encode(
        self,
        texts: Any,
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
        device: Any = None,
        pool: Any = None,
    ) -> Any:
        """Return a float32 vector for each text, in order; NaN for a None. One str gives one."""
        from raytok.inference.vectorizer import normalized

        self._check_call(batch_size, device, pool)
        if truncate_dim is not None:
            whole_number("truncate_dim", truncate_dim, 1)
        fitter, column = self._fitter_for(prompt, prompt_name), as_texts(texts, "texts")
        vectors = self._run(
            len(column.values),
            lambda part: TokenRows.from_batch(fitter.encode(column.values[part], None)),
            functools.partial(self.vectorizer.submit, fitter=fitter),
            show_progress_bar,
        )[:, :truncate_dim]
        vectors = normalized(vectors) if normalize_embeddings else vectors
        return self._convert(vectors, column.repeats, convert_to_numpy, convert_to_tensor)

    def encode_query(self, texts: Any, **arguments: Any) -> Any:
        """With the model's prompt for queries, if it has one."""
        return self.encode(texts, **self._with_prompt(("query",), arguments))

    def encode_document(self, texts: Any, **arguments: Any) -> Any:
        """With the model's prompt for documents, if it has one."""
        return self.encode(texts, **self._with_prompt(("document", "passage", "corpus"), arguments))

    def _with_prompt(self, names: tuple[str, ...], arguments: dict[str, Any]) -> dict[str, Any]:
        saved = next((name for name in names if name in self.prompts), None)
        return arguments | {"prompt_name": arguments.get("prompt_name") or saved}
