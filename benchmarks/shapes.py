"""Rerankers of real shapes with random weights, for a machine without a network."""

import json
import shutil
from pathlib import Path

from raytok.models.files import find_model

# Layers, hidden size and heads: those of mMiniLMv2-L12-H384 and of XLM-RoBERTa large.
SHAPES = {"small": (12, 384, 12), "large": (24, 1024, 16)}


def save_random_model(shape: str, tokenizer: str, folder: Path) -> Path:
    import torch
    from transformers import XLMRobertaConfig, XLMRobertaForSequenceClassification

    layers, hidden, heads = SHAPES[shape]
    config = XLMRobertaConfig(
        vocab_size=250_002,
        num_hidden_layers=layers,
        hidden_size=hidden,
        num_attention_heads=heads,
        intermediate_size=4 * hidden,
        max_position_embeddings=514,
        type_vocab_size=1,
        num_labels=1,
        initializer_range=0.05,  # at the default, all inputs get nearly one score
    )
    torch.manual_seed(0)
    XLMRobertaForSequenceClassification(config).save_pretrained(folder)
    shutil.copy(find_model(tokenizer).tokenizer_path, folder / "tokenizer.json")
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 512}))
    return folder
