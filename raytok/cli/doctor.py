"""What raytok gets on this machine, and how to get more."""

import importlib.metadata
import importlib.util
from pathlib import Path

from raytok._kernels import SIMD, SIMD_LEVELS
from raytok.options import DEFAULT_MODEL
from raytok.tokenizing.image_cache import cache_folder
from raytok.tokenizing.tokenizer import Tokenizer

THP_SWITCH = Path("/sys/kernel/mm/transparent_hugepage/enabled")
ADVICE = {
    "hugetlb": "reserved 2 MB pages",
    "transparent": "2 MB pages; to reserve some, 8 for each actor: sudo sysctl vm.nr_hugepages=64",
    "ordinary": f"slower 4 KB pages; for 2 MB pages: echo madvise | sudo tee {THP_SWITCH}",
}


def diagnose(model: str = DEFAULT_MODEL, revision: str | None = None) -> str:
    tokenizer = Tokenizer.from_pretrained(model, revision)
    packages = ("raytok", "ray", "pyarrow", "tokenizers", "torch", "transformers")
    installed = [name for name in packages if any(importlib.metadata.distributions(name=name))]
    lines = {
        "versions": ", ".join(f"{name} {importlib.metadata.version(name)}" for name in installed),
        "model": tokenizer.files.name,
        "engine": f"{tokenizer.backend}: {tokenizer.backend_reason}",
        "pages": f"{tokenizer.page_kind}: {ADVICE[tokenizer.page_kind]}",
        "SIMD": f"{SIMD} (this machine runs {', '.join(SIMD_LEVELS)})",
        "devices": _devices(),
        "cache": cache_folder(),
    }
    return "\n".join(f"{name:<10}{text}" for name, text in lines.items())


def _devices() -> str:
    if not importlib.util.find_spec("torch"):
        return "none for scoring: install raytok's extra [rerank]"
    from raytok.inference.devices import list_devices

    return ", ".join(list_devices())
