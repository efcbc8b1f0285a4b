"""Calling a Tokenizer as AutoTokenizer is called, and cutting chunks, beside the peers.

It runs in an environment that has runtimes.txt, and on one core: start it under `taskset -c 0`.
Each engine warms up on one half of the corpus, and is timed once on the other.
"""

import argparse
import functools
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import raytok
from benchmarks.common import best_time, print_table, read_corpus, utf8_size

MODELS = ("sentence-transformers/all-MiniLM-L6-v2", raytok.DEFAULT_MODEL)
CHUNK_TOKENS, PASSAGES_IN_A_DOCUMENT = 512, 50


def seconds_on_unseen(call: Callable[[list[str]], Any], texts: list[str], size: int) -> float:
    def run(part: list[str]) -> None:
        for start in range(0, len(part), size):
            call(part[start : start + size])

    run(texts[: len(texts) // 2])
    return best_time(functools.partial(run, texts[len(texts) // 2 :]), 1)


def time_calls(model: str, texts: list[str]) -> Iterator[list[Any]]:
    import nanotoken
    from transformers import AutoTokenizer

    for size in (32, 1024):
        ours = raytok.Tokenizer.from_pretrained(model)
        engines: list[Any] = [ours, AutoTokenizer.from_pretrained(model)]
        if ours.files.config["model_type"] == "bert":  # nanotoken has WordPiece alone
            engines.append(nanotoken.Tokenizer(str(ours.files.tokenizer_path)).as_hf())
        options = {"padding": True, "truncation": True, "max_length": 512, "return_tensors": "pt"}
        own, *others = (
            seconds_on_unseen(functools.partial(engine, **options), texts, size)
            for engine in engines
        )
        yield [
            Path(model).name,
            size,
            len(texts) / 2 / own,
            *(other / own for other in others),
            "-",
        ][:5]


def time_chunks(model: str, documents: list[str]) -> list[Any]:
    import chonkie
    import tokenizers
    from semantic_text_splitter import TextSplitter

    ours, plain = (raytok.Tokenizer.from_pretrained(model) for _ in range(2))
    library = tokenizers.Tokenizer.from_file(str(ours.files.tokenizer_path))
    library.no_truncation()
    library.no_padding()
    room = CHUNK_TOKENS - ours.single_template.size
    recursive = chonkie.RecursiveChunker(library, chunk_size=room)
    by_tokens = chonkie.TokenChunker(library, chunk_size=room)
    calls = [
        functools.partial(ours.chunk, max_length=CHUNK_TOKENS),
        plain.encode_batch,
        functools.partial(recursive.chunk_batch, show_progress=False),
        functools.partial(by_tokens.chunk_batch, batch_size=32, show_progress_bar=False),
        TextSplitter.from_huggingface_tokenizer(library, room).chunk_all,
    ]
    megabytes = utf8_size(documents[len(documents) // 2 :]) / 1e6
    rates = [megabytes / seconds_on_unseen(call, documents, 32) for call in calls]
    return [Path(model).name, *rates, rates[0] / max(rates[2:]), rates[0] / rates[1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of GROUP.jsonl.gz")
    parser.add_argument("--texts", type=int, default=8192)
    arguments = parser.parse_args()
    groups, rng = read_corpus(arguments.corpus).values(), random.Random(0)
    texts = rng.sample([text for group in groups for text in group], arguments.texts)
    documents = [
        "\n\n".join(group[start : start + PASSAGES_IN_A_DOCUMENT])
        for group in groups
        for start in range(0, len(group), PASSAGES_IN_A_DOCUMENT)
    ]
    documents = rng.sample(documents, arguments.texts // PASSAGES_IN_A_DOCUMENT)
    header = ["model", "texts a call", "texts/s", "lead over AutoTokenizer", "over nanotoken"]
    print_table(header, (row for model in MODELS for row in time_calls(model, texts)))
    header = ["model", "chunk: MB/s", "encode_batch", "chonkie, recursive", "chonkie, by tokens"]
    header += ["semantic-text-splitter", "lead", "share of encode_batch"]
    print_table(header, (time_chunks(model, documents) for model in MODELS))


if __name__ == "__main__":
    main()
