"""ModernBERT and a decoder on one CPU core, against CrossEncoder; and tokenizing under a template.

ModernBERT-base gets a random scoring head, and SmolLM2 a template with 60 tokens of instruction.
"""

import argparse
import functools
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers

import raytok
from benchmarks.common import best_time, print_table, read_candidates
from benchmarks.scoring import HEADER, compare
from benchmarks.shapes import CHAT_TEMPLATE
from raytok.inference.batch import Batch
from raytok.inference.families import decoder

Pairs = list[tuple[str, str]]
MODERNBERT, SMOLLM = "answerdotai/ModernBERT-base", "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = CHAT_TEMPLATE.replace("</s>", "<|im_end|>\n").replace("<s>", "<|im_start|>")


def save(name: str, folder: Path) -> Path:
    torch.manual_seed(0)
    if name == MODERNBERT:
        kind = transformers.AutoModelForSequenceClassification
        kind.from_pretrained(name, num_labels=1).save_pretrained(folder)
    else:
        transformers.AutoModelForCausalLM.from_pretrained(name).save_pretrained(folder)
        (folder / "chat_template.jinja").write_text(TEMPLATE)
    for path in raytok.Tokenizer.from_pretrained(name).files.tokenizer_path.parent.glob("token*"):
        shutil.copy(path, folder)
    return folder


def gain_from_sharing(reranker: raytok.Reranker, pairs: Pairs) -> float:
    def share_nothing(batch: Batch) -> decoder.Sharing:
        each = np.arange(len(batch.ids), dtype=np.int32)
        return decoder.Sharing(each >= 0, batch.offsets, each)

    call = functools.partial(reranker.predict, pairs, show_progress_bar=False)
    with mock.patch.object(decoder, "share_prefixes", share_nothing):
        alone = best_time(call, 1)
    return alone / best_time(call, 1)


def time_template(reranker: raytok.Reranker, pairs: Pairs) -> list[float]:
    """Pairs a second, on pairs that neither has seen. Each warms up on as many others."""
    auto = transformers.AutoTokenizer.from_pretrained(reranker.tokenizer.files.name)

    def theirs(part: Pairs) -> None:
        roles = ("query", "document")
        chats = [[{"role": r, "content": t} for r, t in zip(roles, p, strict=True)] for p in part]
        auto.apply_chat_template(chats, truncation=True)

    def ours(part: Pairs) -> None:
        reranker.encode([pair[0] for pair in part], [pair[1] for pair in part])

    warm, fresh = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
    rates = []
    for call in (ours, theirs):
        call(warm)
        rates.append(len(fresh) / best_time(functools.partial(call, fresh), 1))
    return [*rates, rates[0] / rates[1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("candidates", type=Path, help="a BEIR folder with a run")
    parser.add_argument("--first-query", type=int, default=200)
    parser.add_argument("--queries", type=int, default=1, help="each with 20 candidates")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    columns = read_candidates(arguments.candidates)
    by_query: dict[str, Pairs] = {}
    for pair in zip(columns["query"], columns["document"], strict=True):
        by_query.setdefault(pair[0], []).append(pair)
    tops = [candidates[:20] for candidates in by_query.values()]
    pairs = [pair for top in tops[arguments.first_query :][: arguments.queries] for pair in top]
    distinct = list({pair[1]: pair for top in tops for pair in top}.values())
    with tempfile.TemporaryDirectory() as folder:
        rows = []
        for name in (MODERNBERT, SMOLLM):
            reranker = raytok.Reranker(save(name, Path(folder, Path(name).name)), device="cpu")
            rows.append(compare(reranker, pairs, [1, 2, 4], 1))
        print_table(HEADER, rows)
        print(f"\nThe shared start alone gains {gain_from_sharing(reranker, pairs):.2f}x.")
        header = ["raytok: pairs/s", "apply_chat_template", "lead"]
        print_table(header, [time_template(reranker, distinct)])


if __name__ == "__main__":
    main()
