"""Any sequence-classification model's own forward pass, on padded rows."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from raytok._kernels.padding import pad_rows
from raytok.inference.network import to_device


def stock_logits(
    network: Any,
    ids: NDArray[np.int32],
    types: NDArray[np.int32] | None,
    offsets: NDArray[np.int32],
) -> torch.Tensor:
    names = ["input_ids", "attention_mask"] + ["token_type_ids"] * (types is not None)
    arrays = np.empty((len(names), len(offsets) - 1, np.diff(offsets).max()), np.int64)
    pad_rows(ids, offsets, arrays[0], arrays[1], network.config.pad_token_id or 0)
    if types is not None:
        pad_rows(types, offsets, arrays[2], arrays[1], 0)
    return network(**dict(zip(names, to_device(arrays, network.device), strict=True))).logits
