"""Finds a model's small files, in a folder or on the hub, and pins its revision."""

import functools
import json
import os
from dataclasses import asdict, dataclass, field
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
class Hub:
    """How to reach the hub, by the names of its client's arguments."""

    token: str | bool | None = field(default=None, repr=False)
    cache_dir: str | None = None
    local_files_only: bool = False


USUAL_HUB = Hub()


@dataclass(frozen=True)
class ModelFiles:
    name: str  # the hub name, or an absolute path
    revision: str | None  # the commit, for a model from the hub
    tokenizer_path: Path
    settings: dict[str, Any]  # the parsed SETTINGS_FILES that it has, by their relative paths
    hub: Hub = USUAL_HUB
    embeds: bool = False  # whether the settings are read for embedding, not for reranking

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
            return read_settings(self.settings, self.embeds)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelError(f"{self.name} has malformed settings: {error!r:.200}") from error

    def passes_type_ids(self) -> bool:
        """Whether the model's tokenizer in transformers gives them."""
        if self.saved.type_ids is not None:
            return self.saved.type_ids
        setup = self.saved.tokenizer
        return setup.passes_type_ids(
            (self.tokenizer_path if setup.is_known else self.tokenizer_here()).parent
        )

    def takes_type_ids(self) -> bool:
        """Whether the model gets them, and tells them apart."""
        types = self.saved.config.get("type_vocab_size", 2)
        return types not in (None, 0, 1) and self.passes_type_ids()

    def tokenizer_here(self) -> Path:
        """tokenizer.json with the settings beside it, also if found on another machine."""
        if self.tokenizer_path.exists() or not self.revision:
            return self.tokenizer_path
        return find_model(self.name, self.revision, self.hub).tokenizer_path

    def fetch(self, name: str) -> Path:
        """The path of a further file of the model's. It need not exist."""
        if self.revision:
            return download(self.name, self.revision, [name], self.hub) / name
        return self.tokenizer_path.parent / name


def find_model(
    model: str | os.PathLike[str], revision: str | None = None, hub: Hub = USUAL_HUB
) -> ModelFiles:
    if not isinstance(model, str | os.PathLike):
        raise InputTypeError(f"the model must be a name or a path, not {model!r:.60}")
    name, path = os.fspath(model), Path(model).expanduser()
    if name and path.exists():
        path = path.absolute()
        name, revision = str(path), None
    else:
        path = download(name, revision, ["tokenizer.json", ADAPTER_FILE, *SETTINGS_FILES], hub)
        revision = path.name
    tokenizer_path = path / "tokenizer.json" if path.is_dir() else path
    folder = tokenizer_path.parent
    settings = {
        found.relative_to(folder).as_posix(): _read(found)
        for pattern in (ADAPTER_FILE, *SETTINGS_FILES)
        for found in sorted(folder.glob(pattern))
    }
    files = ModelFiles(name, revision, tokenizer_path, settings, hub)
    if tokenizer_path.is_file():
        return files
    if ADAPTER_FILE in settings:
        raise ModelError(f"{name} cannot be used: {files.saved.refusals[0]}")
    raise ModelError(
        f"{name} has no tokenizer.json. Make one with transformers: save "
        f"AutoTokenizer.from_pretrained({name!r}) and the model into one folder with "
        "save_pretrained, and name that folder."
    )


def download(name: str, revision: str | None, patterns: list[str], hub: Hub = USUAL_HUB) -> Path:
    """Fetch files of a hub model, or find them in its cache; return the commit's folder."""
    import huggingface_hub
    from huggingface_hub.errors import HFValidationError, RevisionNotFoundError

    snapshot = functools.partial(
        huggingface_hub.snapshot_download,
        name,
        revision=revision,
        allow_patterns=patterns,
        tqdm_class=_quiet_bar(),
        **asdict(hub),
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
