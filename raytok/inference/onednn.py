"""Sends a CPU's fp32 linear layers to oneDNN, which torch ships but uses only for other types.

torch's choice, MKL, leaves AVX-512 unused on AMD: on Zen 5 it does 120 GFLOPS, and oneDNN 265.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# oneDNN compiles and keeps half a megabyte for each shape that it meets: over a gigabyte in a long
# job, if every number of tokens were a shape.
ROW_STEP = 16


class _OneDnn(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.linear and len(args[0]) % ROW_STEP == 0:
            return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def fast_linear_layers(hidden: torch.Tensor) -> Iterator[torch.Tensor]:
    """Yield the tensor to work on: `hidden`, perhaps with a few rows of zeros after it."""
    if not (
        hidden.is_cpu
        and hidden.dtype == torch.float32
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkldnn.is_available()
    ):
        yield hidden
        return
    with _OneDnn():
        yield torch.nn.functional.pad(hidden, (0, 0, 0, -len(hidden) % ROW_STEP))
