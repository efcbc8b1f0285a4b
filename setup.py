"""Builds kernels/**/x.pyx as raytok._kernels.x, some once for each instruction set."""

import os
import platform
import shutil
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCES = sorted(path for path in Path("kernels").rglob("*") if path.is_file())
# Cython finds a .pxd by its dotted name, so the sources are staged under that path.
STAGE = Path("build/cython")
PACKAGE = STAGE / "raytok" / "_kernels"

AVX2 = ["-mavx2", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512vl"]
# The flags of each module's builds. backends/cpu checks for the tensors' further extensions.
ENCODERS: dict[str, list[str]] = {"portable": []}
TENSORS: dict[str, list[str]] = {"portable": []}
if platform.machine() == "x86_64":
    ENCODERS["avx2"] = ["-DRAYTOK_AVX2", *AVX2]
    ENCODERS["avx512"] = ["-DRAYTOK_AVX512", *AVX512]
    TENSORS["avx2"] = [*ENCODERS["avx2"], "-mfma"]
    TENSORS["avx512"] = [*ENCODERS["avx512"], "-mfma", "-mavx512dq", "-mavx512bf16"]

SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
SANITIZING = os.environ.get("RAYTOK_SANITIZE") == "1"
# A CFLAGS in the environment replaces Python's own flags, so the optimization level is set here.
FLAGS = ["-O1", "-g", "-DRAYTOK_SANITIZE", *SANITIZE] if SANITIZING else ["-O3", "-g0"]
# Packing a walk into a vector register slows the trie loop.
FLAGS += ["-fno-strict-aliasing", "-fno-tree-slp-vectorize", "-Wno-unused-function"]


def extension(name: str, source: Path, flags: list[str]) -> Extension:
    staged = shutil.copy(source, PACKAGE / f"{name}.pyx")
    return Extension(
        f"raytok._kernels.{name}",
        [str(staged)],
        depends=[str(path) for path in SOURCES],
        include_dirs=[str(PACKAGE), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=[*FLAGS, *flags],
        extra_link_args=SANITIZE if SANITIZING else [],
    )


shutil.rmtree(STAGE, ignore_errors=True)
PACKAGE.mkdir(parents=True)
for folder in (PACKAGE, PACKAGE.parent):
    (folder / "__init__.pxd").touch()
for path in SOURCES:
    if path.suffix in (".pxd", ".h"):
        shutil.copy(path, PACKAGE)

modules = {path.stem: path for path in SOURCES if path.suffix == ".pyx"}
encoder, tensors = modules.pop("encoder"), modules.pop("tensors")
setup(
    ext_modules=cythonize(
        [extension(f"encoder_{name}", encoder, flags) for name, flags in ENCODERS.items()]
        + [extension(f"tensors_{name}", tensors, flags) for name, flags in TENSORS.items()]
        + [extension(name, source, []) for name, source in modules.items()],
        include_path=[str(STAGE)],
        quiet=True,
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
            "auto_pickle": False,
            "autotestdict": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
