"""The published node layout (64 bytes, child bitmap, over bytes) against the kernel's.

All run on huge pages, on the same normalized words, with no word cache. It compiles layouts.pyx
against the kernel's sources as setup.py staged them, for AVX2 where there is that.
"""

import argparse
import functools
import importlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from tokenizers import Tokenizer

import raytok
from benchmarks.common import ROOT, best_time, print_table, read_corpus
from raytok._kernels import SIMD_LEVELS, codes, tables, trie
from raytok._kernels.machine import Pages
from raytok.models.files import find_model
from raytok.tokenizing.compiler.characters import CHAR
from raytok.tokenizing.image_cache import load_image

WIDE = np.dtype(
    [("children", "u8", 4), ("score", "f8"), ("base", "u4"), ("id", "i4"), ("", "u8", 2)]
)


def build() -> Any:
    folder = str(ROOT / "build" / "layouts")
    flags = ["-DRAYTOK_AVX2", "-mavx2", "-mbmi", "-mbmi2"] if "avx2" in SIMD_LEVELS else []
    module = Extension(
        "layouts",
        [str(ROOT / "benchmarks" / "layouts.pyx")],
        include_dirs=[str(ROOT / "kernels" / "machine")],
        extra_compile_args=["-O3", "-w", "-fno-strict-aliasing", *flags],
    )
    unchecked = {"boundscheck": False, "wraparound": False, "cdivision": True}
    modules = cythonize(
        module,
        include_path=[str(ROOT / "build" / "cython")],
        build_dir=folder,
        compiler_directives=unchecked,
        quiet=True,
    )
    setup(ext_modules=modules, script_args=["-q", "build_ext", "-b", folder, "-t", folder])
    sys.path.append(folder)
    return importlib.import_module("layouts")


def wide_trie(pieces: list[str], scores: np.ndarray) -> np.ndarray:
    """A double array over bytes, whose label is the byte plus one; slot 0 is the root."""
    keys = [piece.encode() for piece in pieces]
    labels = np.frombuffer(b"".join(keys), np.uint8).astype(np.int32) + 1
    ids = np.arange(len(keys), dtype=np.int32)
    narrow = trie.build_trie(
        labels, np.cumsum([0, *map(len, keys)]), ids.astype(np.int64), ids, ids, 257
    )
    nodes = np.frombuffer(memoryview(Pages(len(narrow) * 64, codes.HUGETLB)), WIDE)
    nodes["base"], nodes["id"], nodes["score"] = narrow["base"], narrow["id"], scores[narrow["id"]]
    owners = np.zeros(len(narrow), np.int64)
    inner = np.flatnonzero(narrow["base"])
    owners[narrow["base"][inner]] = inner
    slots = np.flatnonzero(narrow["label"] != trie.FREE)[1:]
    byte = narrow["label"][slots].astype(np.int64) - 1
    bits = np.uint64(1) << (byte & 63).astype(np.uint64)
    np.bitwise_or.at(nodes["children"], (owners[slots - byte - 1], byte >> 6), bits)
    return nodes.view(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    corpus, layouts = read_corpus(parser.parse_args().corpus), build()
    path = find_model(raytok.DEFAULT_MODEL).tokenizer_path
    image, oracle = load_image(find_model(path), True), Tokenizer.from_file(str(path))
    arrays, settings = image.arrays, image.header["settings"]
    scores = arrays["scores"].view(np.float64)
    wide = wide_trie(
        [piece for piece, _ in json.loads(path.read_bytes())["model"]["vocab"]], scores[1:]
    )
    blocks = arrays["chars"].view(CHAR)["label"].reshape(-1, 1 << tables.BLOCK_BITS)
    labels = blocks[arrays["blocks"].view(np.uint16)].ravel().astype(np.int32)
    compact = functools.partial(
        layouts.compact, arrays["nodes"], arrays["scores"], arrays["closers"], settings, labels
    )
    searches = {
        f"published, {wide.nbytes / 1e6:.0f} MB": lambda text: layouts.published(
            wide, text, scores[0], settings["unk_id"]
        ),
        f"compact, {arrays['nodes'].nbytes / 1e6:.0f} MB": lambda text: compact(text, False),
        "compact with the lattice": lambda text: compact(text, True),
    }
    rows: list[list[object]] = [[name] for name in searches]
    for texts in corpus.values():
        words = (word for t in texts for word in oracle.normalizer.normalize_str(t).split())
        text = "".join(f"▁{word[:4000]} " for word in words).encode()
        assert len({search(text) for search in searches.values()}) == 1, "the ids differ"
        for row, search in zip(rows, searches.values(), strict=True):
            row.append(len(text) / best_time(functools.partial(search, text)) / 1e6)
    print_table(["MB/s of normalized words", *corpus], rows)


if __name__ == "__main__":
    main()
