"""What this CPU can do, and the build of the kernels that it runs."""

import torch

from raytok._kernels import SIMD


def has(extension: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(extension))


def kernel_level() -> str:
    """The encoder's level, if the CPU also has what setup.py adds to it for the tensors."""
    if SIMD == "avx512" and has("fma3") and has("avx512_dq"):
        return "avx512"
    return "avx2" if SIMD != "portable" and has("fma3") else "portable"
