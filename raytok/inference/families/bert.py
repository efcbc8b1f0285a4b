"""BERT, RoBERTa and XLM-RoBERTa: learned positions, and a LayerNorm after each residual sum."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from raytok.inference.backends.base import Attention, Backend, Bounds, Stream
from raytok.inference.batch import Batch
from raytok.inference.families.base import Family, Unpackable, activation_name
from raytok.inference.heads.base import Head
from raytok.inference.heads.pooling import Pooling
from raytok.inference.layers import Linear, Norm

MODEL_TYPES = ("bert", "roberta", "xlm-roberta")


class Packed(Family):
    def __init__(self, network: Any, backend: Backend) -> None:
        config, base = network.config, network.base_model
        if config.is_decoder:
            raise Unpackable("there is no packed pass for BERT as a decoder")
        self._backend, embeddings = backend, base.embeddings
        # RoBERTa counts positions from the padding id.
        self._pad_id = None if config.model_type == "bert" else config.pad_token_id
        self._words = backend.table(embeddings.word_embeddings.weight)
        places = embeddings.position_embeddings.weight.float()
        types = embeddings.token_type_embeddings.weight.float()
        # One look-up gives both: row `type * len(places) + position`.
        self._places = backend.table((types[:, None] + places).flatten(0, 1))
        self._type_step = len(places)
        norm = self._first_norm = Norm.of(embeddings.LayerNorm)
        self._layers = []
        for module in base.encoder.layer:
            self._layers.append(Layer(module, norm, config, backend))
            norm = Norm.of(module.output.LayerNorm)
        before_last = [embeddings, *(layer.output for layer in base.encoder.layer)][-2].LayerNorm
        self._picked = PickedAttention(module.attention.self, Norm.of(before_last), backend)
        self._last_norm = norm.to(backend.device)

    @staticmethod
    def classifier(network: Any, backend: Backend) -> Head:
        pooler, classifier = network.base_model.pooler, network.classifier
        if pooler is None:
            layers = [classifier.dense, torch.nn.Tanh(), classifier.out_proj]
        else:
            layers = [pooler.dense, pooler.activation, classifier]
        return Head(Pooling(("cls",)), layers, backend)

    def __call__(self, batch: Batch, picks: NDArray[np.int32] | None) -> torch.Tensor:
        backend, each = self._backend, np.arange(len(batch) + 1, dtype=np.int32)
        ids, places, offsets, one_each, picked = backend.upload(
            backend.with_filler(batch.ids),
            backend.with_filler(self._place_rows(batch)),
            batch.offsets,
            each,
            each if picks is None else picks,
        )
        tokens = Bounds.of(batch.offsets, offsets)
        embedded = self._words.index_select(0, ids) + self._places.index_select(0, places)
        stream = backend.normalize(embedded, self._first_norm)
        *layers, last = self._layers
        for layer in layers:
            stream = layer(stream, tokens)
        if picks is None:
            return self._last_norm.finish(last(stream, tokens).residual[: len(batch.ids)])
        asking = stream.residual.index_select(0, picked)
        mixed = self._picked(asking, stream.residual, Bounds.of(each, one_each), tokens)
        return self._last_norm.finish(last.after_attention(mixed, asking).residual)

    def _place_rows(self, batch: Batch) -> NDArray[np.int32]:
        positions = batch.positions()
        if self._pad_id is not None:
            is_pad = batch.ids == self._pad_id
            positions += self._pad_id + 1
            if is_pad.any():  # a "<pad>" in the text takes the padding's position, and no other
                pads = np.cumsum(is_pad, dtype=np.int32)
                positions -= pads - np.repeat((pads - is_pad)[batch.offsets[:-1]], batch.lengths)
                positions[is_pad] = self._pad_id
        return positions if batch.types is None else positions + batch.types * self._type_step


class Layer:
    def __init__(self, module: Any, before: Norm, config: Any, backend: Backend) -> None:
        """`before` is the norm that made this layer's input."""
        attention, between = module.attention.self, Norm.of(module.attention.output.LayerNorm)
        self._backend, self._heads = backend, config.num_attention_heads
        self._attention = Attention(attention.attention_head_size**-0.5)
        self._project = backend.linear(
            Linear.of(attention.query, attention.key, attention.value).after(before)
        )
        self._add_attention = backend.add_norm(
            Linear.of(module.attention.output.dense).plus(before.shift), before.gain, between
        )
        self._widen = backend.linear(
            Linear.of(module.intermediate.dense).after(between), activation_name(config.hidden_act)
        )
        self._add_narrowed = backend.add_norm(
            Linear.of(module.output.dense).plus(between.shift),
            between.gain,
            Norm.of(module.output.LayerNorm),
        )

    def __call__(self, stream: Stream, tokens: Bounds) -> Stream:
        projected = self._project(stream.normed).unflatten(1, (3, self._heads, -1))
        query, key, value = projected.unbind(1)
        mixed = self._backend.attend(query, key, value, tokens, tokens, self._attention)
        return self.after_attention(mixed.flatten(1), stream.residual)

    def after_attention(self, mixed: torch.Tensor, residual: torch.Tensor) -> Stream:
        stream = self._add_attention(mixed, residual)
        return self._add_narrowed(self._widen(stream.normed), stream.residual)


class PickedAttention:
    """The last layer's attention for one token of each row, without keys and values.

    The query goes through the key weights and attends to the states themselves; the value weights
    are applied to the result. The keys' bias adds the same to every score, so it drops out.
    """

    def __init__(self, attention: Any, before: Norm, backend: Backend) -> None:
        self._backend, self._heads = backend, attention.num_attention_heads
        self._attention = Attention(attention.attention_head_size**-0.5)
        query, key, value = (
            Linear.of(part).after(before)
            for part in (attention.query, attention.key, attention.value)
        )
        assert value.bias is not None
        self._query = backend.linear(query)
        self._keys, self._values, self._value_bias = (
            tensor.unflatten(0, (self._heads, -1)).to(backend.device, backend.float_type)
            for tensor in (key.weight, value.weight, value.bias)
        )

    def __call__(
        self, asking: torch.Tensor, states: torch.Tensor, queries: Bounds, tokens: Bounds
    ) -> torch.Tensor:
        kind = self._keys.dtype
        query = self._query(asking).to(kind).unflatten(1, (self._heads, -1))
        # (rows, heads, hidden size)
        wide = (query.transpose(0, 1) @ self._keys).transpose(0, 1).contiguous()
        shared = states.to(kind)[:, None]
        mixed = self._backend.attend(wide, shared, shared, queries, tokens, self._attention)
        values = mixed.to(kind).transpose(0, 1) @ self._values.transpose(1, 2)
        return (values.transpose(0, 1) + self._value_bias).flatten(1)
