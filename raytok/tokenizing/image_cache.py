"""Keeps compiled tokenizers on disk. The folder may be deleted at any time."""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import tempfile
from pathlib import Path

from raytok import models
from raytok.errors import ModelError
from raytok.models.files import ModelFiles
from raytok.models.tokenizer_classes import CLASSES
from raytok.models.tokenizer_setup import TokenizerSetup
from raytok.tokenizing import compiler
from raytok.tokenizing.image import FORMAT, Image


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("RAYTOK_CACHE") or Path(home, "raytok"))


def load_image(files: ModelFiles, control_tokens: bool, rebuilt: bool = False) -> Image:
    """Return the model's compiled tokenizer, compiling it only if the cache lacks it."""
    path = files.tokenizer_here()
    setup = files.saved.tokenizer if files.settings and (rebuilt or not files.is_one_file) else None
    through_transformers = bool(setup and setup.needs_transformers(rebuilt))
    version = importlib.metadata.version("transformers") if through_transformers else None
    recipe = f"{control_tokens} {rebuilt} {setup} {version}"
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}") from error
    with contextlib.suppress(OSError, ModelError):
        return Image.read(_cache_path(digest, recipe))

    source = path.read_bytes()
    try:
        image = _compile(source, setup, control_tokens, rebuilt, path.parent)
    except ModelError as error:
        raise type(error)(f"{path}: {error}") from None
    with contextlib.suppress(OSError):  # a read-only or full disk costs only the next load's time
        # The file may have changed since it was hashed, so the key is of what was compiled.
        _write(_cache_path(hashlib.sha256(source).hexdigest(), recipe), image)
    return image


def _compile(
    source: bytes, setup: TokenizerSetup | None, control_tokens: bool, rebuilt: bool, folder: Path
) -> Image:
    from raytok.tokenizing.compiler.link import compile_image

    if setup is None:
        return compile_image(source, control_tokens)
    edit = functools.partial(setup.apply, rebuilt=rebuilt, folder=folder)
    # A class hands the vocabulary over as Python's floats, which are rounded correctly.
    return compile_image(source, control_tokens, rebuilt and setup.class_name in CLASSES, edit)


def _cache_path(digest: str, recipe: str) -> Path:
    key = hashlib.sha256(f"{digest} {recipe}".encode(errors="surrogatepass"))
    for package in (compiler, models):  # changed code never meets an old image
        for source in sorted(Path(package.__path__[0]).rglob("*.*")):
            if source.suffix in (".py", ".json"):
                key.update(source.read_bytes())
    return cache_folder() / f"{key.hexdigest()[:32]}.v{FORMAT}"


def _write(path: Path, image: Image) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "image")
        draft.write_bytes(image.data.data)
        draft.replace(path)
