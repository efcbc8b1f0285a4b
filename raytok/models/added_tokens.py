"""A model's added tokens, gathered as transformers gathers them from four files."""

from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]
ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
FLAGS = ("single_word", "lstrip", "rstrip")


def content(token: str | Json) -> str:
    return token if isinstance(token, str) else token["content"]


def special_tokens(config: Json) -> list[str | Json]:
    """The tokens that a tokenizer's settings name, in the order in which they get ids."""
    own = [v for key, v in config.items() if key.endswith("_token") and key not in ROLES]
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    tokens = [config.get(role) for role in ROLES] + own
    tokens += extra.values() if isinstance(extra, dict) else extra
    return [token for token in tokens if token and isinstance(token, str | dict)]


def gather(in_file: list[Json], config: Json, listed: dict[str, int], rebuilt: bool) -> list[Json]:
    """Return the `added_tokens` of tokenizer.json, with those that are kept outside it.

    `listed` is added_tokens.json. A class that has `rebuilt` the pipeline starts with no tokens.
    """
    specials = special_tokens(config)
    if "added_tokens_decoder" in config:
        by_id = {int(id): token for id, token in config["added_tokens_decoder"].items()}
    else:
        texts = set(map(content, specials))
        by_id = {id: {"content": text, "special": text in texts} for text, id in listed.items()}
        by_id |= {token["id"]: token for token in in_file}
    tokens = {} if rebuilt else {token["content"]: token for token in in_file}
    tokens |= {token["content"]: _entry(token, id) for id, token in sorted(by_id.items())}
    for token in specials:
        described = {"content": token} if isinstance(token, str) else token
        tokens.setdefault(content(token), _entry(described | {"special": True}, 0))
    for text in (content(config[role]) for role in ROLES if config.get(role)):
        tokens[text] = tokens[text] | {"special": True}
    return list(tokens.values())


def number(tokens: Iterable[Json], model: Json) -> list[Json]:
    """Give each token the id that the library would: the vocabulary's, else the next free one."""
    vocab = model["vocab"]
    ids = vocab if isinstance(vocab, dict) else {entry[0]: id for id, entry in enumerate(vocab)}
    free = iter(range(len(vocab), 2**31))
    return [
        token | {"id": ids[token["content"]] if token["content"] in ids else next(free)}
        for token in tokens
    ]


def _entry(token: Json, id: int) -> Json:
    special = token.get("special", False)
    return {
        "id": id,
        "content": token["content"],
        **{flag: token.get(flag, False) for flag in FLAGS},
        "normalized": token.get("normalized", not special),
        "special": special,
    }
