"""The forward pass of BERT, RoBERTa and XLM-RoBERTa over rows laid end to end, with no padding.

It calls transformers' own modules, and replaces only attention. The head reads each row's first
token alone, so the last layer computes keys and values for all tokens and the rest for that one.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from raytok.inference.network import to_device
from raytok.inference.onednn import fast_linear_layers

FAMILIES = ("bert", "roberta", "xlm-roberta")


class Bounds(NamedTuple):
    """Where each row starts, and where the last ends."""

    host: list[int]
    device: torch.Tensor
    longest: int


def can_pack(network: Any) -> bool:
    config = network.config
    own_code = not type(network).__module__.startswith("transformers.")
    return config.model_type in FAMILIES and not own_code and not config.is_decoder


def packed_logits(
    network: Any,
    ids: NDArray[np.int32],
    types: NDArray[np.int32] | None,
    offsets: NDArray[np.int32],
) -> torch.Tensor:
    base, rows = network.base_model, len(offsets) - 1
    types = np.zeros_like(ids) if types is None else types
    parts: list[NDArray] = [
        ids,
        types,
        _positions(network.config, ids, offsets),
        offsets,
        np.arange(rows + 1),
    ]
    moved = to_device(np.concatenate(parts, dtype=np.int32), network.device)
    token_ids, type_ids, positions, starts, each = moved.split([len(part) for part in parts])
    tokens = Bounds(offsets.tolist(), starts.clone(), int(np.diff(offsets).max()))
    firsts = Bounds(list(range(rows + 1)), each.clone(), 1)

    hidden = base.embeddings(
        input_ids=token_ids[None], token_type_ids=type_ids[None], position_ids=positions[None]
    )[0]
    *layers, last = base.encoder.layer
    with fast_linear_layers(hidden) as hidden:
        for layer in layers:
            hidden = _layer(layer, hidden, tokens, hidden, tokens)
        hidden = _layer(last, hidden[starts[:-1]], firsts, hidden, tokens)[:, None]
    return network.classifier(hidden if base.pooler is None else base.pooler(hidden))


def _positions(
    config: Any, ids: NDArray[np.int32], offsets: NDArray[np.int32]
) -> NDArray[np.int64]:
    lengths = np.diff(offsets)
    if config.model_type == "bert":
        return np.arange(len(ids)) - np.repeat(offsets[:-1], lengths)
    # RoBERTa counts from the padding id, and skips a "<pad>" in the text.
    counted = ids != config.pad_token_id
    so_far = np.cumsum(counted)
    before = (so_far - counted)[offsets[:-1]]
    return (so_far - np.repeat(before, lengths)) * counted + config.pad_token_id


def _layer(
    layer: Any, asking: torch.Tensor, askers: Bounds, hidden: torch.Tensor, tokens: Bounds
) -> torch.Tensor:
    """One encoder layer's output for the tokens in `asking`, which attend to `hidden`."""
    attention = layer.attention.self
    heads = (attention.num_attention_heads, attention.attention_head_size)
    query = attention.query(asking).unflatten(1, heads)
    key, value = (part(hidden).unflatten(1, heads) for part in (attention.key, attention.value))
    mixed = ATTENTION[query.device.type](query, key, value, askers, tokens)
    attended = layer.attention.output(mixed.flatten(1), asking)
    return layer.output(layer.intermediate(attended), attended)


def _attend_at_once(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, askers: Bounds, tokens: Bounds
) -> torch.Tensor:
    return varlen_attn(
        query, key, value, askers.device, tokens.device, askers.longest, tokens.longest
    )


def _attend_row_by_row(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, askers: Bounds, tokens: Bounds
) -> torch.Tensor:
    out = torch.zeros_like(query)
    query, key, value, target = (x.transpose(0, 1)[None] for x in (query, key, value, out))
    for (a, b), (c, d) in zip(*map(itertools.pairwise, (askers.host, tokens.host)), strict=True):
        target[:, :, a:b] = scaled_dot_product_attention(
            query[:, :, a:b], key[:, :, c:d], value[:, :, c:d]
        )
    return out


# Attention within each row. All tensors are (tokens, heads, head size).
ATTENTION = {"cuda": _attend_at_once, "cpu": _attend_row_by_row}
