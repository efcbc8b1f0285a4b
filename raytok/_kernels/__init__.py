"""The compiled modules, and the choice among the encoder's builds."""

import importlib
import os
from pkgutil import extend_path
from typing import TYPE_CHECKING

__path__ = extend_path(__path__, __name__)  # in a clone, find the binaries that pip installed

from raytok._kernels.machine import simd_level
from raytok.errors import InputError

SIMD_LEVELS = ("portable", "avx2", "avx512")[: simd_level() + 1]
SIMD = os.environ.get("RAYTOK_SIMD") or SIMD_LEVELS[-1]
if SIMD not in SIMD_LEVELS:
    raise InputError(f"RAYTOK_SIMD is {SIMD!r}; this machine runs {', '.join(SIMD_LEVELS)}")

if TYPE_CHECKING:
    from raytok._kernels import encoder_portable as encoder
else:
    encoder = importlib.import_module(f"raytok._kernels.encoder_{SIMD}")

__all__ = ["SIMD", "SIMD_LEVELS", "encoder"]
