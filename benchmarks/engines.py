"""Each tokenizer behind its fastest calls for one text and for many, without special tokens."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

PEER_NAMES = ("tokenizers 1.x", "sentencepiece", "iree", "tokie")
XLM_ROBERTA_SIZE = 250_002


@dataclass(frozen=True)
class Engine:
    one: Callable[[str], Any]
    many: Callable[[Any], Any]
    rows: Callable[[Any], Iterable[Iterable[int]]]  # the ids in what `many` gave; not timed
    prepare: Callable[[list[str]], Any] = list  # the input of `many`; not timed


def model_paths(model: str) -> dict[str, str]:
    """The engines that can run the model, and the file that each loads."""
    from raytok.models.files import download, find_model

    files = find_model(model)
    paths = dict.fromkeys(("raytok", *PEER_NAMES), str(files.tokenizer_path))
    if files.config.get("vocab_size") != XLM_ROBERTA_SIZE:
        del paths["sentencepiece"]
    else:
        name = "sentencepiece.bpe.model"
        paths["sentencepiece"] = str(download("FacebookAI/xlm-roberta-base", None, [name]) / name)
    return paths


def load_tokenizers(path: str, max_length: int | None = None, pad_id: int | None = None) -> Any:
    """tokenizers 1.x, compiled."""
    import tokenizers

    library: Any = tokenizers
    library.set_max_threads(1)
    tokenizer = library.Tokenizer.from_file(path)
    tokenizer.truncation = max_length and library.Truncation(max_length=max_length)
    tokenizer.padding = None if pad_id is None else library.Padding(pad_id=pad_id)
    return tokenizer.compile()


def load_engine(name: str, path: str) -> Engine:
    def cut(result: tuple[Any, Any]) -> list[Any]:
        return np.split(result[0], np.cumsum(result[1], dtype=np.int64)[:-1])

    if name.startswith("raytok"):
        import pyarrow as pa

        import raytok

        ours = raytok.Tokenizer.from_pretrained(path)
        return Engine(
            lambda text: ours.encode(text, add_special_tokens=False),
            lambda texts: ours.encode_batch(texts, add_special_tokens=False),
            lambda batch: batch.to_arrow().to_pylist(),
            list if name.endswith("list") else pa.array,
        )
    if name == "tokenizers 1.x":
        compiled = load_tokenizers(path)
        return Engine(
            lambda text: compiled.encode(text, add_special_tokens=False),
            lambda texts: compiled.encode_batch(texts, add_special_tokens=False),
            lambda encodings: (encoding.ids for encoding in encodings),
        )
    if name == "sentencepiece":
        import sentencepiece

        pieces = sentencepiece.SentencePieceProcessor(model_file=path)
        return Engine(
            pieces.encode,
            lambda texts: pieces.encode_as_numpy(texts, num_threads=1),
            lambda rows: (np.where(row, row + 1, 3) for row in rows),  # XLM-R numbers them anew
        )
    if name == "iree":
        from iree.tokenizer import Tokenizer

        iree = Tokenizer.from_file(path)
        return Engine(iree.encode_to_array, iree.encode_batch_to_array, cut)
    import tokie

    other = tokie.Tokenizer.from_json(path)
    other.no_truncation()
    return Engine(
        lambda text: other.encode(text, add_special_tokens=False),
        lambda texts: other.encode_batch_flat(texts, False),
        cut,
    )
