"""A CPU. docs/speed-cpu.md says how it works.

features   what this CPU can do, and the build of the kernels that it runs
products   matrix products in oneDNN, which torch ships
fused      the back end: those products, and our kernels for all that lies between them
int8       the same with products of bytes
"""

import warnings

import torch

from raytok.errors import InputError
from raytok.inference.backends.base import Backend
from raytok.inference.backends.cpu import features, products
from raytok.inference.backends.cpu.fused import CpuBackend
from raytok.inference.backends.cpu.int8 import Int8Backend


class SlowPrecisionWarning(RuntimeWarning):
    """This CPU has no instructions for the chosen precision."""


def make_backend(device: torch.device, dtype: str) -> Backend:
    """Plain torch, wherever ours would not be faster."""
    dtype = "float32" if dtype == "auto" else dtype
    level, has_onednn = features.kernel_level(), torch.backends.mkldnn.is_available()
    has_pairs = level == "avx512" and features.has("avx512_bf16")
    if dtype == "int8":
        has_vnni = features.has("avx512_vnni") or features.has("avx_vnni")
        if not (has_onednn and has_vnni and products.int8_is_exact()):
            raise InputError(
                "dtype int8 needs an x86 CPU with VNNI, and a torch whose oneDNN uses it: without "
                "that, its products overflow. Use dtype float32 on this machine"
            )
        return Int8Backend(level, torch.bfloat16 if has_pairs else torch.float32)
    ours_is_faster = {"float32": level != "portable", "bfloat16": has_pairs, "float16": False}
    if has_onednn and ours_is_faster[dtype]:
        return CpuBackend(dtype, level)
    if dtype == "bfloat16" and not (features.has("avx512_bf16") or features.has("bf16")):
        message = "this CPU has no bfloat16 instructions, so dtype float32 is faster"
        warnings.warn(message, SlowPrecisionWarning, stacklevel=2)
    return Backend(device, dtype)
