"""A CPU."""

import torch

from raytok.inference.backends.base import Backend


class OneDnnBackend(Backend):
    """Sends float32 products to oneDNN, which torch ships but uses only for other types.

    torch's choice, MKL, leaves AVX-512 unused on AMD: on Zen 5 it does 120 GFLOPS, and oneDNN 265.
    """

    # oneDNN compiles and keeps half a megabyte for each shape that it meets: over a gigabyte in a
    # long job, if every number of tokens were a shape.
    token_step = 16

    def _multiply(
        self, values: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        if len(values) % self.token_step:
            return super()._multiply(values, weight, bias)
        return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")


def make_backend(device: torch.device, dtype: str) -> Backend:
    dtype = "float32" if dtype == "auto" else dtype
    has_onednn = torch.backends.mkldnn.is_available()
    if dtype == "float32" and has_onednn and torch.backends.cpu.get_cpu_capability() == "AVX512":
        return OneDnnBackend(device, dtype)
    return Backend(device, dtype)
