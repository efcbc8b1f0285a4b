"""Keeps compiled tokenizers on disk. The folder may be deleted at any time."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from raytok.errors import ModelError
from raytok.tokenizing import compiler
from raytok.tokenizing.image import FORMAT, Image

COMPILER = Path(compiler.__file__).parent


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("RAYTOK_CACHE") or Path(home, "raytok"))


def load_image(path: Path, control_tokens: bool) -> Image:
    """Return the image of the tokenizer.json at `path`, compiling it only if the cache lacks it."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with contextlib.suppress(OSError, ModelError):
        return Image.read(_cache_path(digest, control_tokens))

    from raytok.tokenizing.compiler.link import compile_image

    source = path.read_bytes()
    try:
        image = compile_image(source, control_tokens)
    except ModelError as error:
        raise type(error)(f"{path}: {error}") from None
    with contextlib.suppress(OSError):  # a read-only or full disk costs only the next load's time
        # The file may have changed since it was hashed, so the key is of what was compiled.
        _write(_cache_path(hashlib.sha256(source).hexdigest(), control_tokens), image)
    return image


def _cache_path(digest: str, control_tokens: bool) -> Path:
    key = hashlib.sha256(f"{digest} {control_tokens}".encode())
    for source in sorted(COMPILER.rglob("*.py")) + sorted(COMPILER.rglob("*.json")):
        key.update(source.read_bytes())  # a changed compiler never meets an old image
    return cache_folder() / f"{key.hexdigest()[:32]}.v{FORMAT}"


def _write(path: Path, image: Image) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "image")
        draft.write_bytes(image.data.data)
        draft.replace(path)
