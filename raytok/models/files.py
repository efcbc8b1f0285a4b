"""Finds a model's small files, in a folder or on the hub, and pins its revision."""

import functools
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raytok.errors import InputTypeError, ModelError
from raytok.models.settings import Settings, read_settings

SETTINGS_FILES = (
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_*_config.json",
    "[0-9]*_*/config.json",  # of sentence-transformers modules
)
ADAPTER_FILE = "adapter_config.json"


@dataclass(frozen=True)
class ModelFiles:
    name: str  # the hub name, or an absolute path
    revision: str | None  # the commit, for a model from the hub
    tokenizer_path: Path
    settings: dict[str, Any]  # the parsed SETTINGS_FILES that it has, by their relative paths

    @property
    def is_one_file(self) -> bool:
        """Whether the user named the tokenizer.json itself."""
        return self.name == str(self.tokenizer_path)

    @property
    def config(self) -> dict[str, Any]:
        return self.settings.get("config.json", {})

    @functools.cached_property
    def saved(self) -> Settings:
        """What the settings files amount to."""
        try:
            return read_settings(self.settings)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelError(f"{self.name} has malformed settings: {error!r:.200}") from error

    def takes_type_ids(self) -> bool:
        """Whether CrossEncoder passes them to the model, and the model tells them apart."""
        saved = self.saved
        if saved.config.get("type_vocab_size", 2) in (None, 0, 1):
            return False
        if saved.type_ids is not None:
            return saved.type_ids
        if saved.tokenizer.is_known:
            return saved.tokenizer.passes_type_ids(self.tokenizer_path.parent)
        return saved.tokenizer.passes_type_ids(self.fetch("*.json").parent)

    def fetch(self, name: str) -> Path:
        """The path of a further file of the model's. It need not exist."""
        if self.revision:
            return download(self.name, self.revision, [name]) / name
        return self.tokenizer_path.parent / name


def find_model(model: str | os.PathLike[str], revision: str | None = None) -> ModelFiles:
    if not isinstance(model, str | os.PathLike):
        raise InputTypeError(f"the model must be a name or a path, not {model!r:.60}")
    name, path = os.fspath(model), Path(model).expanduser()
    if name and path.exists():
        path = path.absolute()
        name, revision = str(path), None
    else:
        path = download(name, revision, ["tokenizer.json", ADAPTER_FILE, *SETTINGS_FILES])
        revision = path.name
    tokenizer_path = path / "tokenizer.json" if path.is_dir() else path
    folder = tokenizer_path.parent
    settings = {
        found.relative_to(folder).as_posix(): _read(found)
        for pattern in (ADAPTER_FILE, *SETTINGS_FILES)
        for found in sorted(folder.glob(pattern))
    }
    files = ModelFiles(name, revision, tokenizer_path, settings)
    if tokenizer_path.is_file():
        return files
    if ADAPTER_FILE in settings:
        raise ModelError(f"{name} cannot be used: {files.saved.refusals[0]}")
    raise ModelError(
        f"{name} has no tokenizer.json. Make one with transformers: save "
        f"AutoTokenizer.from_pretrained({name!r}) and the model into one folder with "
        "save_pretrained, and name that folder."
    )


def download(name: str, revision: str | None, patterns: list[str]) -> Path:
    """Fetch files of a hub model, or find them in its cache; return the commit's folder."""
    import huggingface_hub
    from huggingface_hub.errors import HFValidationError, RevisionNotFoundError

    snapshot = functools.partial(
        huggingface_hub.snapshot_download,
        name,
        revision=revision,
        allow_patterns=patterns,
        tqdm_class=_quiet_bar(),
    )
    try:
        return Path(snapshot())
    except HFValidationError:
        raise ModelError(f"the model {name!r} is no file or folder, and no hub name") from None
    except Exception as error:  # proxies, time-outs and Xet raise kinds of their own
        try:
            if not isinstance(error, RevisionNotFoundError):
                return Path(snapshot(local_files_only=True))
        except OSError:
            pass
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise ModelError(
            f"the model {name!r} is no file or folder, and the hub did not give it: {cause}"
        ) from error


def _quiet_bar() -> Any:
    from huggingface_hub.utils import tqdm

    class Quiet(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": 2, "leave": False})

    return Quiet


def _read(path: Path) -> Any:
    try:
        if path.suffix != ".json":
            return path.read_text("utf-8")
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"{path} cannot be read: {error}") from None
    if not isinstance(value, list if path.name == "modules.json" else dict):
        raise ModelError(f"{path} holds {value!r:.60}, not a model's settings")
    return value
