"""Applies a model's saved tokenizer settings to its parsed tokenizer.json."""

import importlib.util
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raytok.errors import ModelError
from raytok.models import added_tokens, tokenizer_classes
from raytok.models.added_tokens import ROLES, content
from raytok.models.tokenizer_classes import CLASSES, GENERIC, LOWERCASE, Json, set_steps, steps


@dataclass(frozen=True)
class TokenizerSetup:
    class_name: str | None
    config: Json  # tokenizer_config.json, with what other files change in it
    changes: Json  # sentence-transformers' arguments for AutoTokenizer
    listed_tokens: dict[str, int]  # added_tokens.json
    lowercase: bool  # sentence-transformers' own switch

    @property
    def is_known(self) -> bool:
        """Whether raytok can do without transformers what the tokenizer's class does."""
        return self.class_name == GENERIC or self.class_name in CLASSES

    def named_tokens(self) -> dict[str, str]:
        return {role: content(self.config[role]) for role in ROLES if self.config.get(role)}

    def passes_type_ids(self, folder: Path) -> bool:
        if self.needs_transformers(rebuilt=True):
            return "token_type_ids" in self._load_with_transformers(folder).model_input_names
        return self.class_name in CLASSES and CLASSES[self.class_name].type_ids

    def needs_transformers(self, rebuilt: bool) -> bool:
        return rebuilt and not self.is_known and bool(importlib.util.find_spec("transformers"))

    def apply(self, spec: Json, rebuilt: bool, folder: Path) -> None:
        """Change `spec`. Unless it is to be `rebuilt`, steps stay where no setting changes them."""
        if self.needs_transformers(rebuilt):
            spec |= json.loads(self._load_with_transformers(folder).backend_tokenizer.to_str())
        else:
            self._apply_class(spec, rebuilt)
        normalizers = steps(spec, "normalizer")
        if self.lowercase and LOWERCASE not in normalizers:
            set_steps(spec, "normalizer", [LOWERCASE, *normalizers])
        ids = {token["content"]: token["id"] for token in spec["added_tokens"]}
        if (pad := self.named_tokens().get("pad_token")) in ids:
            spec["padding"] = {
                "strategy": "BatchLongest",
                "direction": "Right",
                "pad_id": ids[pad],
                "pad_type_id": 0,
                "pad_token": pad,
            }
        if self.config.get("split_special_tokens"):
            spec["added_tokens"] = _without_special(spec)

    def _apply_class(self, spec: Json, rebuilt: bool) -> None:
        kind = CLASSES.get(self.class_name or "")
        if kind and kind.model != _model_kind(spec["model"]):
            if rebuilt:
                raise ModelError(
                    f"its tokenizer_class {self.class_name} needs a {kind.model} vocabulary"
                )
            kind = None
        names = self.named_tokens()
        if kind:
            in_file = tokenizer_classes.switches(spec)
            read = tokenizer_classes.SWITCHES[kind.build]
            if rebuilt or any(self.config.get(key, in_file[key]) != in_file[key] for key in read):
                kind.build(spec, self.config | names)
        tokens = added_tokens.gather(
            spec.get("added_tokens") or [], self.config, self.listed_tokens, rebuilt=bool(kind)
        )
        spec["added_tokens"] = added_tokens.number(tokens, spec["model"])
        ids = {token["content"]: token["id"] for token in spec["added_tokens"]}
        if kind and self.class_name == "RobertaTokenizer":  # its own step, which trims offsets
            spec["post_processor"] = {
                "type": "RobertaProcessing",
                **{
                    role: [names[f"{role}_token"], ids[names[f"{role}_token"]]]
                    for role in ("cls", "sep")
                },
                "trim_offsets": self.config.get("trim_offsets", True),
                "add_prefix_space": bool(self.config.get("add_prefix_space")),
            }
        elif kind and kind.pair:
            spec["post_processor"] = _post_processor(kind.pair, names, ids)

    def _load_with_transformers(self, folder: Path) -> Any:
        from transformers import AutoTokenizer

        try:
            return AutoTokenizer.from_pretrained(folder, **self.changes, trust_remote_code=False)
        except Exception as error:  # transformers raises many kinds
            cause = " ".join(str(error).split())[:300]
            raise ModelError(
                f"transformers does not load its tokenizer_class {self.class_name}: {cause}"
            ) from error


def read_tokenizer_setup(
    files: dict[str, Any], config: Json, changes: Json, lowercase: bool, splits_special: bool | None
) -> TokenizerSetup:
    saved = files.get("tokenizer_config.json", {})
    name = tokenizer_classes.class_name(config, saved)
    if "added_tokens_decoder" not in saved:
        saved = saved | files.get("special_tokens_map.json", {})
    defaults = CLASSES[name].tokens if name in CLASSES else {}
    changes = {key: value for key, value in changes.items() if key not in ("trust_remote_code",)}
    if splits_special is not None:
        changes["split_special_tokens"] = splits_special
    listed = files.get("added_tokens.json", {})
    return TokenizerSetup(name, defaults | saved | changes, changes, listed, lowercase)


def _model_kind(model: Json) -> str:
    if isinstance(model["vocab"], list):
        return "Unigram"
    return model.get("type") or ("BPE" if "merges" in model else "WordPiece")


def _post_processor(pair: str, names: dict[str, str], ids: dict[str, int]) -> Json:
    pieces, tokens = [], {}
    for word in pair.split():
        name, _, type_id = word.partition(":")
        kind = "Sequence" if name in ("A", "B") else "SpecialToken"
        pieces.append({kind: {"id": name, "type_id": int(type_id or 0)}})
        if kind == "SpecialToken":
            text = names[f"{name}_token"]
            tokens[name] = {"id": name, "ids": [ids[text]], "tokens": [text]}
    single = pieces[:3]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": pieces,
        "special_tokens": tokens,
    }


def _without_special(spec: Json) -> list[Json]:
    """Special tokens are no longer looked for. One that is outside the vocabulary keeps its
    place under a name of noncharacters, since the ids of later tokens count from it."""
    size = len(spec["model"]["vocab"])
    return [
        token | {"content": f"\U0010fffe{token['id']}\U0010ffff"} if token["special"] else token
        for token in spec["added_tokens"]
        if not token["special"] or token["id"] >= size
    ]
