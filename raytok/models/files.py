"""Finds a model's small files, in a folder or on the hub, and pins its revision."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raytok.errors import InputTypeError, ModelError

SETTINGS = (
    "config.json",
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "chat_template.jinja",
)
# These number their positions from the padding id plus one.
OFFSET_POSITIONS = ("roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet")
NO_LIMIT = 10**9  # transformers writes 1e30 for a model without one


@dataclass(frozen=True)
class ModelFiles:
    name: str  # the hub name, or an absolute path
    revision: str | None  # the commit, for a model from the hub
    tokenizer_path: Path
    settings: dict[str, Any]  # the parsed SETTINGS files that it has

    @property
    def config(self) -> dict[str, Any]:
        return self.settings.get("config.json", {})

    @property
    def first_position(self) -> int:
        if self.config.get("model_type") not in OFFSET_POSITIONS:
            return 0
        return self.config.get("pad_token_id", 1) + 1

    @property
    def positions(self) -> int | None:
        """The most tokens that the model can take."""
        count = self.config.get("max_position_embeddings") or -1
        return count - self.first_position if count > 0 else None

    @property
    def max_length(self) -> int | None:
        """The length that the model's authors cut at."""
        stated = self.settings.get("sentence_bert_config.json", {}).get("max_seq_length")
        stated = stated or self.settings.get("tokenizer_config.json", {}).get("model_max_length")
        return min((int(n) for n in (stated, self.positions) if n and n < NO_LIMIT), default=None)


def find_model(model: str | os.PathLike[str], revision: str | None = None) -> ModelFiles:
    if not isinstance(model, str | os.PathLike):
        raise InputTypeError(f"the model must be a name or a path, not {model!r:.60}")
    name, path = os.fspath(model), Path(model).expanduser()
    if name and path.exists():
        path = path.absolute()
        name, revision = str(path), None
    else:
        path = download(name, revision, ["tokenizer.json", *SETTINGS])
        revision = path.name
    tokenizer_path = path / "tokenizer.json" if path.is_dir() else path
    if not tokenizer_path.is_file():
        raise ModelError(
            f"{name} has no tokenizer.json. Make one with transformers: save "
            f"AutoTokenizer.from_pretrained({name!r}) and the model into one folder with "
            "save_pretrained, and name that folder."
        )
    beside = [tokenizer_path.with_name(file) for file in SETTINGS]
    return ModelFiles(
        name, revision, tokenizer_path, {p.name: _read(p) for p in beside if p.exists()}
    )


def download(name: str, revision: str | None, patterns: list[str]) -> Path:
    """Fetch files of a hub model, or find them in its cache; return the commit's folder."""
    import huggingface_hub
    from huggingface_hub.errors import HFValidationError

    try:
        return Path(
            huggingface_hub.snapshot_download(
                name, revision=revision, allow_patterns=patterns, tqdm_class=_quiet_bar()
            )
        )
    except HFValidationError:
        raise ModelError(f"the model {name!r} is no file or folder, and no hub name") from None
    except OSError as error:
        cause = " ".join(str(error).split())[:300]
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
    if path.suffix != ".json":
        return path.read_text("utf-8")
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise ModelError(f"{path} is not JSON: {error}") from None
    if not isinstance(value, list if path.name == "modules.json" else dict):
        raise ModelError(f"{path} holds {value!r:.60}, not a model's settings")
    return value
