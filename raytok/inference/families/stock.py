"""Any model's own forward pass in transformers, on padded rows."""

import inspect
from typing import Any

import numpy as np
import torch

from raytok.inference.backends.base import Backend
from raytok.inference.batch import Batch
from raytok.inference.heads.base import Head
from raytok.models.settings import CAUSAL, CLASSIFIER
from raytok.tokenizing.token_rows import spans


class PaddingMask(torch.Tensor):
    """transformers asks a mask whether it is all ones, and so waits for the device. This one says
    no at once, which is always safe: the mask is then applied."""

    KEPT_BY = frozenset(("to", "__getitem__", "__invert__", "all", "sum", "eq", "__eq__"))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ == "__bool__":
            return False
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
            return result.as_subclass(cls) if func.__name__ in cls.KEPT_BY else result


class Stock:
    """`head` is None for a classifier, which has its own."""

    def __init__(self, network: Any, task: str, head: Head | None, backend: Backend) -> None:
        self._network, self._task, self._head, self._backend = network, task, head, backend
        self._pad_id = getattr(network.config, "pad_token_id", None)
        self._takes = set(inspect.signature(network.forward).parameters)
        # Without a padding id, a decoder's classifier cannot find the rows' ends in a batch.
        self._takes_one_row = task == CLASSIFIER and self._pad_id is None

    def __call__(self, batch: Batch) -> torch.Tensor:
        """The rows' logits."""
        if self._takes_one_row and len(batch) > 1:
            return torch.cat([self(row) for row in batch.rows()])
        lengths, width = batch.lengths, int(batch.lengths.max())
        starts = np.arange(len(batch)) * width
        if self._task == CAUSAL:  # padded on the left, so that all rows end in the last column
            starts += width - lengths
        places = spans(starts, lengths)
        columns: dict[str, Any] = {"input_ids": batch.ids, "attention_mask": 1}
        if batch.types is not None and "token_type_ids" in self._takes:
            columns["token_type_ids"] = batch.types
        if self._task == CAUSAL and "position_ids" in self._takes:
            columns["position_ids"] = batch.positions()
        padded = np.zeros((len(columns), len(batch) * width), np.int32)
        padded[0] = self._pad_id or 0
        for array, values in zip(padded, columns.values(), strict=True):
            array[places] = values
        picks = self._head.pick(batch) if self._head else None
        *tensors, wanted = self._backend.upload(*padded, places if picks is None else places[picks])
        inputs = {n: t.long().view(-1, width) for n, t in zip(columns, tensors, strict=True)}
        if self._backend.device.type != "cpu":
            inputs["attention_mask"] = inputs["attention_mask"].as_subclass(PaddingMask)
        if "use_cache" in self._takes:
            inputs["use_cache"] = False
        if self._head is None:
            return self._network(**inputs).logits.float()
        if self._task == CAUSAL:
            if "logits_to_keep" in self._takes:
                inputs["logits_to_keep"] = 1
            return self._head.layers(self._network(**inputs).logits[:, -1].float())
        states = self._network(**inputs).last_hidden_state.flatten(0, 1)
        return self._head(states.index_select(0, wanted).float(), batch)
