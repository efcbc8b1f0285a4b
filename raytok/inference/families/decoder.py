"""Llama, Qwen2 and Qwen3: causal attention, rotary positions, RMSNorm and grouped keys.

A token's state depends only on the tokens before it. So where a row starts as the row before it
does (with the instruction and the query), that start is not computed again: the row's own tokens
attend to the earlier row's keys and values.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from raytok.inference.backends.base import Attention, Backend, Bounds, Stream
from raytok.inference.batch import Batch
from raytok.inference.families.base import Family, Unpackable, activation_name
from raytok.inference.families.rotary import Remainder, Turns
from raytok.inference.heads.base import Head
from raytok.inference.heads.pooling import Pooling
from raytok.inference.layers import Linear, Norm

MODEL_TYPES = ("llama", "qwen2", "qwen3")


class Sharing(NamedTuple):
    """Which of a batch's tokens are computed."""

    own: NDArray[np.bool_]  # for each token of the batch
    offsets: NDArray[np.int32]  # of the rows' own tokens
    sources: NDArray[np.int32]  # for each token of the batch, the computed one that stands for it


def share_prefixes(batch: Batch) -> Sharing:
    """Each row keeps at least its last token."""
    own, sources = np.ones(len(batch.ids), bool), np.empty(len(batch.ids), np.int32)
    offsets, before = [0], 0
    for start, stop in itertools.pairwise(batch.offsets.tolist()):
        most = min(start - before, stop - start - 1)
        differs = batch.ids[before : before + most] != batch.ids[start : start + most]
        shared = int(differs.argmax()) if differs.any() else most
        own[start : start + shared] = False
        sources[start : start + shared] = sources[before : before + shared]
        offsets.append(offsets[-1] + stop - start - shared)
        sources[start + shared : stop] = np.arange(offsets[-2], offsets[-1])
        before = start
    return Sharing(own, np.array(offsets, np.int32), sources)


class Packed(Family):
    shares_prefixes = True

    def __init__(self, network: Any, backend: Backend) -> None:
        config, base = network.config, network.base_model
        if "sliding_attention" in (getattr(config, "layer_types", None) or ()):
            raise Unpackable("there is no packed pass for a decoder with sliding attention")
        if not getattr(config, "is_causal", True):
            raise Unpackable("there is no packed pass for a decoder that attends both ways")
        self._backend, rotary = backend, base.rotary_emb
        self._words = backend.table(base.embed_tokens.weight)
        self._turns = Turns(rotary.rope_type, rotary.inv_freq, rotary.attention_scaling, backend)
        norms = [Norm.of(m) for m in (*(layer.input_layernorm for layer in base.layers), base.norm)]
        self._layers = [
            Layer(module, number, norms, config, backend)
            for number, module in enumerate(base.layers)
        ]
        self._first_norm, self._last_norm = norms[0], norms[-1].to(backend.device)

    @staticmethod
    def classifier(network: Any, backend: Backend) -> Head:
        pooling = Pooling(("lasttoken",), pad_id=network.config.pad_token_id)
        return Head(pooling, [network.score], backend)

    def __call__(self, batch: Batch, picks: NDArray[np.int32] | None) -> torch.Tensor:
        backend, sharing = self._backend, share_prefixes(batch)
        ids, positions, own_offsets, offsets, sources, picked = backend.upload(
            backend.with_filler(batch.ids[sharing.own]),
            backend.with_filler(batch.positions()[sharing.own]),
            sharing.offsets,
            batch.offsets,
            sharing.sources,
            batch.offsets if picks is None else sharing.sources[picks],
        )
        queries, keys = Bounds.of(sharing.offsets, own_offsets), Bounds.of(batch.offsets, offsets)
        turns = self._turns(positions)
        embedded = self._words.index_select(0, ids)
        stream = backend.normalize(embedded, self._first_norm, keeps_sum=True)
        for layer in self._layers:
            mixed = layer.attend(stream, queries, keys, sources, turns)
            if layer is self._layers[-1] and picks is not None:
                stream = layer.remainder.picked(mixed, stream.residual, picked)
            else:
                stream = layer.remainder(mixed, stream.residual)
        states = stream.residual.index_select(0, sources) if picks is None else stream.residual
        return self._last_norm.finish(states)


class Layer:
    def __init__(
        self, module: Any, number: int, norms: list[Norm], config: Any, backend: Backend
    ) -> None:
        attention, mlp = module.self_attn, module.mlp
        self._backend, self._size = backend, attention.head_dim
        self._heads = [config.num_attention_heads, *[config.num_key_value_heads] * 2]
        self._attention = Attention(attention.scaling, causal=True)
        self._project = backend.linear(
            Linear.of(attention.q_proj, attention.k_proj, attention.v_proj).after(norms[number])
        )
        self._query_norm = self._key_norm = None
        if hasattr(attention, "q_norm"):
            self._query_norm = Norm.of(attention.q_norm).to(backend.device)
            self._key_norm = Norm.of(attention.k_norm).to(backend.device)
        self.remainder = Remainder(
            backend,
            merge=Linear.of(attention.o_proj),
            between=Norm.of(module.post_attention_layernorm),
            widen=Linear.of(mlp.gate_proj, mlp.up_proj),
            activation=activation_name(config.hidden_act),
            narrow=Linear.of(mlp.down_proj),
            following=norms[number + 1],
            is_last=number + 2 == len(norms),
        )

    def attend(
        self,
        stream: Stream,
        queries: Bounds,
        keys: Bounds,
        sources: torch.Tensor,
        turns: torch.Tensor,
    ) -> torch.Tensor:
        heads = self._project(stream.normed).unflatten(1, (-1, self._size))
        query, key, value = heads.split(self._heads, 1)
        query = self._backend.rotate(query, turns, self._query_norm)
        key = self._backend.rotate(key, turns, self._key_norm)
        key, value = key.index_select(0, sources), value.index_select(0, sources)
        return self._backend.attend(query, key, value, queries, keys, self._attention)
