"""Each tokenizer behind its fastest calls for one text and for many, without special tokens."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

MODELS = {
    "Unigram": "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
    "WordPiece": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "BPE": "answerdotai/ModernBERT-base",
}
PEER_KINDS = {  # the kinds of model that each peer is raced on
    "tokenizers 1.x": list(MODELS),
    "splintr": list(MODELS),
    "tokie": list(MODELS),
    "iree": list(MODELS),
    "sentencepiece": ["Unigram"],
    "nanotoken": ["WordPiece"],
    "gigatoken": ["BPE"],
    "snaptokens": ["BPE"],
}
PEER_NAMES = tuple(PEER_KINDS)
XLM_ROBERTA_SIZE = 250_002


@dataclass(frozen=True)
class Engine:
    one: Callable[[str], Any]
    many: Callable[[Any], Any]
    rows: Callable[[Any], Iterable[Iterable[int]]]  # the ids in what `many` gave; not timed
    prepare: Callable[[list[str]], Any] = list  # the input of `many`; not timed


def model_kind(path: str) -> str:
    model = json.loads(Path(path).read_bytes())["model"]
    return "BPE" if "merges" in model else "Unigram" if "unk_id" in model else "WordPiece"


def model_paths(model: str) -> dict[str, str]:
    """The engines that can run the model, and the file that each loads."""
    from raytok.models.files import download, find_model

    files = find_model(model)
    path = str(files.tokenizer_path)
    kind = model_kind(path)
    paths = {"raytok": path} | {name: path for name, kinds in PEER_KINDS.items() if kind in kinds}
    if files.config.get("vocab_size") != XLM_ROBERTA_SIZE:
        paths.pop("sentencepiece", None)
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
    if name.startswith("raytok"):
        return _raytok(path, from_list=name.endswith("list"))
    return LOADERS[name](path)


def _by_lengths(result: tuple[Any, Any]) -> list[Any]:
    return np.split(result[0], np.cumsum(result[1], dtype=np.int64)[:-1])


def _by_offsets(result: tuple[bytes, bytes]) -> list[Any]:
    offsets = np.frombuffer(result[1], np.int64)
    return np.split(np.frombuffer(result[0], np.uint32), offsets[1:-1])


def _raytok(path: str, from_list: bool) -> Engine:
    import pyarrow as pa

    import raytok

    tokenizer = raytok.Tokenizer.from_pretrained(path)
    return Engine(
        lambda text: tokenizer.encode(text, add_special_tokens=False),
        lambda texts: tokenizer.encode_batch(texts, add_special_tokens=False),
        lambda batch: batch.to_arrow().to_pylist(),
        list if from_list else pa.array,
    )


def _tokenizers(path: str) -> Engine:
    compiled = load_tokenizers(path)
    return Engine(
        lambda text: compiled.encode(text, add_special_tokens=False),
        lambda texts: compiled.encode_batch(texts, add_special_tokens=False),
        lambda encodings: (encoding.ids for encoding in encodings),
    )


def _sentencepiece(path: str) -> Engine:
    import sentencepiece

    pieces = sentencepiece.SentencePieceProcessor(model_file=path)
    return Engine(
        pieces.encode,
        lambda texts: pieces.encode_as_numpy(texts, num_threads=1),
        lambda rows: (np.where(row, row + 1, 3) for row in rows),  # XLM-R numbers them anew
    )


def _iree(path: str) -> Engine:
    from iree.tokenizer import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    return Engine(tokenizer.encode_to_array, tokenizer.encode_batch_to_array, _by_lengths)


def _tokie(path: str) -> Engine:
    import tokie

    tokenizer = tokie.Tokenizer.from_json(path)
    tokenizer.no_truncation()
    return Engine(
        lambda text: tokenizer.encode(text, add_special_tokens=False),
        lambda texts: tokenizer.encode_batch_flat(texts, False),
        _by_lengths,
    )


def _splintr(path: str) -> Engine:
    import splintr

    tokenizer = splintr.from_json(path)
    before = len(tokenizer.encode("")) // 2  # it always adds the template's ids
    after = len(tokenizer.encode("")) - before
    return Engine(
        tokenizer.encode,
        tokenizer.encode_batch_flat,
        lambda result: (row[before : len(row) - after] for row in _by_offsets(result)),
    )


def _nanotoken(path: str) -> Engine:
    import nanotoken

    tokenizer = nanotoken.Tokenizer(path)
    return Engine(
        lambda text: tokenizer.encode(text, add_special_tokens=False),
        lambda texts: tokenizer.encode_batch(texts, add_special_tokens=False, parallel=False),
        iter,
    )


def _gigatoken(path: str) -> Engine:
    import gigatoken

    tokenizer = gigatoken.Tokenizer(path)
    return Engine(
        tokenizer.encode,
        lambda texts: tokenizer.encode_batch(texts, parallel=False),
        lambda rows: rows.to_list(),
    )


def _snaptokens(path: str) -> Engine:
    import snaptokens

    tokenizer = snaptokens.Tokenizer.from_file(path)
    return Engine(tokenizer.encode, tokenizer.encode_batch_flat, _by_offsets)


LOADERS: dict[str, Callable[[str], Engine]] = {
    "tokenizers 1.x": _tokenizers,
    "splintr": _splintr,
    "tokie": _tokie,
    "iree": _iree,
    "sentencepiece": _sentencepiece,
    "nanotoken": _nanotoken,
    "gigatoken": _gigatoken,
    "snaptokens": _snaptokens,
}
