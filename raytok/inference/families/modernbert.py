"""ModernBERT: an encoder with rotary positions, most of whose layers see only nearby tokens."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from raytok.inference.backends.base import Attention, Backend, Bounds, Stream
from raytok.inference.batch import Batch
from raytok.inference.families.base import Family, activation_name
from raytok.inference.families.rotary import Remainder, Turns
from raytok.inference.heads.base import Head
from raytok.inference.heads.pooling import Pooling
from raytok.inference.layers import Linear, Norm

MODEL_TYPES = ("modernbert",)


class Packed(Family):
    def __init__(self, network: Any, backend: Backend) -> None:
        config, base = network.config, network.base_model
        self._backend, rotary = backend, base.rotary_emb
        self._words = backend.table(base.embeddings.tok_embeddings.weight)
        self._turns = {
            kind: Turns(
                rotary.rope_type[kind],
                getattr(rotary, f"{kind}_inv_freq"),
                getattr(rotary, f"{kind}_attention_scaling"),
                backend,
            )
            for kind in set(config.layer_types)
        }
        # The first layer has no norm of its own, and reads the embeddings' one.
        modules = [base.embeddings.norm, *(m.attn_norm for m in base.layers[1:]), base.final_norm]
        norms = [Norm.of(module) for module in modules]
        self._layers = [
            Layer(module, number, norms, config, backend)
            for number, module in enumerate(base.layers)
        ]
        self._first_norm, self._last_norm = norms[0], norms[-1].to(backend.device)

    @staticmethod
    def reach(config: Any) -> int:
        return config.sliding_window

    @staticmethod
    def classifier(network: Any, backend: Backend) -> Head:
        pooling = Pooling((network.config.classifier_pooling,))
        return Head(pooling, [network.head, network.classifier], backend)

    def __call__(self, batch: Batch, picks: NDArray[np.int32] | None) -> torch.Tensor:
        backend = self._backend
        ids, positions, offsets, picked = backend.upload(
            backend.with_filler(batch.ids),
            backend.with_filler(batch.positions()),
            batch.offsets,
            batch.offsets if picks is None else picks,
        )
        tokens = Bounds.of(batch.offsets, offsets)
        turns = {kind: turn(positions) for kind, turn in self._turns.items()}
        stream = backend.normalize(self._words.index_select(0, ids), self._first_norm)
        for layer in self._layers:
            mixed = layer.attend(stream, tokens, turns[layer.kind])
            if layer is self._layers[-1] and picks is not None:
                stream = layer.remainder.picked(mixed, stream.residual, picked)
            else:
                stream = layer.remainder(mixed, stream.residual)
        return self._last_norm.finish(stream.residual[: len(batch.ids)])


class Layer:
    def __init__(
        self, module: Any, number: int, norms: list[Norm], config: Any, backend: Backend
    ) -> None:
        before, is_first = norms[number], number == 0
        self._backend, self._heads = backend, config.num_attention_heads
        self.kind = config.layer_types[number]
        reach = config.sliding_window if self.kind == "sliding_attention" else None
        self._attention = Attention(module.attn.head_dim**-0.5, reach=reach)
        self._project = backend.linear(Linear.of(module.attn.Wqkv).after(before))
        self.remainder = Remainder(
            backend,
            merge=Linear.of(module.attn.Wo).plus(before.shift if is_first else None),
            gain=before.gain if is_first else None,
            between=Norm.of(module.mlp_norm),
            widen=Linear.of(module.mlp.Wi),
            activation=activation_name(config.hidden_activation),
            narrow=Linear.of(module.mlp.Wo),
            following=norms[number + 1],
            is_last=number + 2 == len(norms),
        )

    def attend(self, stream: Stream, tokens: Bounds, turns: torch.Tensor) -> torch.Tensor:
        heads = self._project(stream.normed).unflatten(1, (3 * self._heads, -1))
        turned, value = heads.split([2 * self._heads, self._heads], 1)
        query, key = self._backend.rotate(turned, turns, None).chunk(2, 1)
        return self._backend.attend(query, key, value, tokens, tokens, self._attention)
