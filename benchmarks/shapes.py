"""Rerankers of real shapes with random weights, for a machine without a network.

All take XLM-RoBERTa's tokenizer, so that one file serves them.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from raytok.models.files import find_model

XLM_ROBERTA = {"model_type": "xlm-roberta", "max_position_embeddings": 514, "type_vocab_size": 1}


def _sizes(layers: int, hidden: int, heads: int, intermediate: int) -> dict[str, Any]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "intermediate_size": intermediate,
    }


SHAPES: dict[str, dict[str, Any]] = {
    "small": XLM_ROBERTA | _sizes(12, 384, 12, 1536),  # mMiniLMv2-L12-H384, the default model
    "large": XLM_ROBERTA | _sizes(24, 1024, 16, 4096),  # bge-reranker-v2-m3
    "modernbert": _sizes(22, 768, 12, 1152)  # gte-reranker-modernbert-base
    | {"model_type": "modernbert", "classifier_pooling": "mean"},
    "qwen3": _sizes(28, 1024, 16, 3072)  # Qwen3-Reranker-0.6B
    | {"model_type": "qwen3", "num_key_value_heads": 8, "head_dim": 128},
}
# With about 60 tokens of instruction.
CHAT_TEMPLATE = (
    "<s>system You are given a search query and one document that a first stage has found. Decide "
    "whether the document holds what the query asks for. Read all of it, and weigh facts above "
    "wording. Your whole answer is one word, either yes or no.</s><s>user Query: "
    "{{ messages[-2].content }} Document: {{ messages[-1].content }}</s><s>assistant"
)


def save_random_model(shape: str, tokenizer: str, folder: Path, **changes: Any) -> Path:
    """The weights are made on a GPU if there is one, which is much quicker."""
    import torch
    import transformers

    settings = {"vocab_size": 250_002, "num_labels": 1, "pad_token_id": 1} | SHAPES[shape] | changes
    is_decoder = shape == "qwen3"
    if settings["model_type"] == "xlm-roberta":  # by default, all inputs get nearly one score
        settings["initializer_range"] = 0.05 if shape == "small" else 0.03
    config = transformers.AutoConfig.for_model(tie_word_embeddings=is_decoder, **settings)
    kind = "AutoModelForCausalLM" if is_decoder else "AutoModelForSequenceClassification"
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        getattr(transformers, kind).from_config(config).save_pretrained(folder)
    shutil.copy(find_model(tokenizer).tokenizer_path, folder / "tokenizer.json")
    saved: dict[str, Any] = {"model_max_length": 512}
    if settings["model_type"] != "xlm-roberta":
        saved |= {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}
    if is_decoder:
        saved["chat_template"] = CHAT_TEMPLATE
    (folder / "tokenizer_config.json").write_text(json.dumps(saved))
    return folder
