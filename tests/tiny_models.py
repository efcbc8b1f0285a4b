"""Small models with random weights, and pairs to score with them."""

import json
import random
import shutil

import pyarrow as pa
from reference import source

WORDS = ["river", "stone", "bread", "lamp", "Fluss", "Brot", "河", "面包", "น้ำ", "мост", "tea"]
WORDS += ["42", "</s>", "<pad>", "kettle", "train"]


def save_tiny_model(folder, family="xlm-roberta", tokenizer="mmarco", head=True, **config):
    import torch
    import transformers

    torch.manual_seed(0)
    roberta = "roberta" in family
    settings = {
        "vocab_size": {"mmarco": 250_002, "roberta": 50_265, "ms-marco": 30_522}[tokenizer],
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "max_position_embeddings": 514 if roberta else 512,
        "type_vocab_size": 1 if roberta else 2,
        "initializer_range": 0.2,
        "num_labels": 1,
    }
    kind = transformers.AutoModelForSequenceClassification if head else transformers.AutoModel
    kind.from_config(
        transformers.AutoConfig.for_model(family, **settings | config)
    ).save_pretrained(folder)
    shutil.copy(source(tokenizer), folder / "tokenizer.json")
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 512}))
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def make_pairs(queries, each, longest=40):
    """Each query's candidates are spread over the whole table."""
    rng = random.Random(0)

    def text(most):
        return " ".join(rng.choices(WORDS, k=rng.randint(1, most)))

    texts = [f"{text(5)} {query}" for query in range(queries)]
    return pa.Table.from_pylist(
        [
            {
                "query_id": f"q{q}",
                "doc_id": f"{d:03}",
                "query": texts[q],
                "document": f"{text(longest)} {d}",
            }
            for d in range(each)
            for q in range(queries)
        ]
    )


def as_pairs(table):
    return list(zip(table["query"].to_pylist(), table["document"].to_pylist(), strict=True))


def best_of(table, scores, top_k):
    """The (query_id, doc_id, rank) that a ranking must give, by plain sorting."""
    rows = sorted(zip(table.to_pylist(), scores, strict=True), key=lambda pair: -pair[1])
    by_query = {}
    for row, _ in rows:
        by_query.setdefault(row["query_id"], []).append(row["doc_id"])
    return sorted(
        (q, d, rank) for q, ids in by_query.items() for rank, d in enumerate(ids[:top_k], 1)
    )


def ranking_in(rows):
    return sorted((row["query_id"], row["doc_id"], row["rank"]) for row in rows)
