"""An NVIDIA GPU. Nothing here waits for the device, but the function that `download` returns."""

import contextlib
import inspect
import logging
import subprocess
from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn

from raytok.inference.backends.base import Attention, Backend, Bounds

log = logging.getLogger("raytok")

# cuDNN builds a graph for each new shape, in 40 to 50 ms, and nearly every batch is a new shape.
WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
VARLEN_TAKES = set(inspect.signature(varlen_attn).parameters)
VARLEN_OPTIONS = {
    name: value
    for name, value in {"num_splits": 1, "enable_gqa": True}.items()  # the first rules cuDNN out
    if name in VARLEN_TAKES
}
LARGEST_FLASH_HEAD = 256
ALIGNMENT = 4  # int32 values: kernels load 16 bytes at a time


class CudaBackend(Backend):
    token_budget = 65_536

    def __init__(self, device: torch.device, dtype: str, has_flash: bool) -> None:
        super().__init__(device, dtype)
        self.network_type = self.float_type  # a float32 copy may not fit
        self._uses_flash = has_flash and dtype != "float32"

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with torch.inference_mode(), sdpa_kernel(WITHOUT_CUDNN), self._current_device():
            yield

    def lacks_memory(self, error: Exception) -> bool:
        """cuBLAS, cuDNN and the driver report it as a plain RuntimeError."""
        signs = ("ALLOC_FAILED", "ALLOCATION_FAILED", "out of memory")
        return super().lacks_memory(error) or any(sign in str(error) for sign in signs)

    def upload(self, *arrays: NDArray[np.integer]) -> list[torch.Tensor]:
        starts = np.cumsum([0, *(-(-len(a) // ALIGNMENT) * ALIGNMENT for a in arrays)]).tolist()
        host = self._pinned((starts[-1],), torch.int32)
        places = [slice(at, at + len(array)) for at, array in zip(starts, arrays, strict=False)]
        for place, array in zip(places, arrays, strict=True):
            host.numpy()[place] = array
        moved = host.to(self.device, non_blocking=True)
        return [moved[place] for place in places]

    def download(self, tensor: torch.Tensor) -> Callable[[], NDArray[np.float32]]:
        """The function waits for this copy, but not for later work."""
        host = self._pinned(tensor.shape, tensor.dtype).copy_(tensor, non_blocking=True)
        copied = torch.cuda.current_stream(self.device).record_event()

        def wait() -> NDArray[np.float32]:
            copied.synchronize()
            return host.numpy()

        return wait

    def attend(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        queries: Bounds,
        keys: Bounds,
        attention: Attention,
    ) -> torch.Tensor:
        size = query.shape[2]
        if not self._uses_flash or size > LARGEST_FLASH_HEAD:
            return self._attend_padded(query, key, value, queries, keys, attention)
        if size % 8:  # zeros change no score
            query, key, value = (functional.pad(x, (0, -size % 8)) for x in (query, key, value))
        if "enable_gqa" not in VARLEN_TAKES and (group := query.shape[1] // key.shape[1]) > 1:
            key, value = (x.repeat_interleave(group, 1) for x in (key, value))
        reach = -1 if attention.reach is None else attention.reach
        mixed = varlen_attn(
            query,
            key,
            value,
            queries.device,
            keys.device,
            queries.longest,
            keys.longest,
            scale=attention.scale,
            window_size=(reach, 0 if attention.causal else reach),
            **VARLEN_OPTIONS,
        )
        return mixed[:, :, :size]

    def _attend_padded(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        queries: Bounds,
        keys: Bounds,
        attention: Attention,
    ) -> torch.Tensor:
        """Without FlashAttention, rows are padded for this step alone, a group at a time."""
        rows, parts = len(keys.host) - 1, []
        group = max(1, 2 * len(key) // keys.longest)  # at most twice the batch's memory
        for first in range(0, rows, group):
            asking, asked = (b.host[first : first + group + 1] for b in (queries, keys))
            counts, lengths = np.diff(asking), np.diff(asked)
            real = np.flatnonzero(np.arange(counts.max()) < counts[:, None])
            query_starts, key_starts, shifts, ends, real_queries = self.upload(
                asking[:-1], asked[:-1], lengths - counts, lengths, real
            )
            query_places = torch.arange(counts.max(), device=self.device)
            key_places = torch.arange(lengths.max(), device=self.device)
            mask = key_places < ends[:, None, None]
            if attention.causal or attention.reach is not None:
                distances = (query_places + shifts[:, None])[:, :, None] - key_places
                mask = mask & attention.allows(distances)
            padded_key = _padded(key, key_starts, key_places)
            mixed = _attend_in_groups(
                _padded(query, query_starts, query_places),
                padded_key,
                padded_key if value is key else _padded(value, key_starts, key_places),
                mask,
                attention.scale,
            )
            parts.append(mixed.flatten(0, 1).index_select(0, real_queries))
        return torch.cat(parts)

    def _pinned(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """From pinned memory, the host does not wait for a copy."""
        return torch.empty(shape, dtype=dtype, pin_memory=True)

    def _current_device(self) -> contextlib.AbstractContextManager[None]:
        return torch.cuda.device(self.device)


def _padded(packed: torch.Tensor, starts: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """(rows, places, heads, size). A row's padding is whatever follows the row."""
    tokens = (starts[:, None] + places).clamp(max=len(packed) - 1)
    return packed.index_select(0, tokens.flatten()).unflatten(0, tokens.shape)


def _attend_in_groups(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor, scale: float
) -> torch.Tensor:
    """On (rows, places, heads, size). Heads that share keys count as further queries."""
    places, group = query.shape[1], query.shape[2] // key.shape[2]
    query = query.unflatten(2, (-1, group)).permute(0, 2, 3, 1, 4).flatten(2, 3)
    if mask.shape[1] > 1:
        mask = mask.repeat(1, group, 1)
    mixed = functional.scaled_dot_product_attention(
        query, key.transpose(1, 2), value.transpose(1, 2), mask[:, None], scale=scale
    )
    return mixed.unflatten(2, (group, places)).permute(0, 3, 1, 2, 4).flatten(2, 3)


def make_backend(device: torch.device, dtype: str) -> Backend:
    dtype = "float16" if dtype == "auto" else dtype
    is_recent = torch.cuda.get_device_capability(device) >= (8, 0)  # Ampere or later
    if is_recent and dtype != "float32" and _triton_works(device):
        from raytok.inference.backends.cuda_fused import FusedBackend

        return FusedBackend(device, dtype, has_flash=True)
    return CudaBackend(device, dtype, has_flash=is_recent)


def _triton_works(device: torch.device) -> bool:
    """torch brings Triton on Linux, but it starts only where there is a C compiler."""
    try:
        import triton

        with torch.cuda.device(device):
            triton.runtime.driver.active.get_current_target()
    except (
        AssertionError,
        ImportError,
        OSError,
        RuntimeError,
        subprocess.SubprocessError,
    ) as error:
        log.warning("Scoring without fused kernels, which is slower. Triton fails: %s", error)
        return False
    return True
