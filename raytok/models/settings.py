"""Every saved setting that changes a model's ids or scores, read as its reference reads it:
CrossEncoder, or for embedding SentenceTransformer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from raytok.errors import ModelError
from raytok.models import known_keys
from raytok.models.known_keys import unknown_keys
from raytok.models.tokenizer_setup import TokenizerSetup, read_tokenizer_setup

# What the transformer gives, by sentence-transformers' names for it.
CLASSIFIER, CAUSAL, ENCODER = "sequence-classification", "text-generation", "feature-extraction"
TASK_OUTPUTS = {CLASSIFIER: "logits", CAUSAL: "logits", ENCODER: "last_hidden_state"}
# These number their positions from the padding id plus one.
OFFSET_POSITIONS = ("roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet")
NO_LIMIT = 10**9  # transformers writes 1e30 for a model without one
# A template that holds one of these gets each message as a list of parts, not as a str.
STRUCTURED_MARKS = ("content[0]", ".type", "'type'", '"type"', "message.content[")
FLAT_MODEL_TYPES = ("apertus", "deepseek_v3", "gpt_oss", "minicpm3", "seed_oss")
OLD_NAMES = {"model": "model_args", "processor": "tokenizer_args", "config": "config_args"}
SIZE_KEYS = ("max_length", "truncation", "padding", "return_tensors")

# Each mode's switch in old files, in the order in which their vectors are joined.
POOLING_MODES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


@dataclass(frozen=True)
class Module:
    """A sentence-transformers module that follows the transformer."""

    kind: str  # its class name; for a class of the model's own, the whole dotted name
    folder: str
    config: dict[str, Any]


@dataclass(frozen=True)
class Chat:
    template: str
    structured: bool
    variables: dict[str, Any]
    keeps_end: bool  # whether a cut row still ends as the template does


@dataclass(frozen=True)
class Settings:
    config: dict[str, Any]  # config.json, with `config_changes`
    config_changes: dict[str, Any]
    task: str | None  # None for a model that gives no score
    modules: tuple[Module, ...]
    vector_size: int | None  # that an embedder's vectors are cut to
    activations: tuple[str, ...]  # dotted class names, in order of preference
    prompts: dict[str, str]
    default_prompt: str | None  # its name
    chat: Chat | None
    tokenizer: TokenizerSetup
    stated_length: int | None
    truncation: str | None  # the strategy; None if rows are not cut
    cuts_left: bool
    add_special_tokens: bool
    type_ids: bool | None  # whether they are passed; None leaves it to the tokenizer's class
    refusals: tuple[str, ...]  # why raytok cannot give the reference's scores

    @property
    def positions(self) -> int | None:
        """The most tokens that the model can take."""
        count = self.config.get("max_position_embeddings") or -1
        if self.config.get("model_type") in OFFSET_POSITIONS:
            count -= self.config.get("pad_token_id", 1) + 1
        return count if count > 0 else None

    @property
    def max_length(self) -> int | None:
        """The length that the model's authors cut at."""
        limits = (self.stated_length, self.positions)
        return min((n for n in limits if n and n < NO_LIMIT), default=None)


def read_settings(files: dict[str, Any], embeds: bool = False) -> Settings:
    """`files` are the parsed settings files, by their paths."""
    task = _task_of(files.get("config.json", {}))
    listed, whole = files.get("modules.json"), files.get("config_sentence_transformers.json", {})
    saved_as = whole.get("model_type", "SentenceTransformer") if listed else None
    is_own_kind = saved_as == ("SentenceTransformer" if embeds else "CrossEncoder")
    transformer: dict[str, Any] = {}
    if is_own_kind or not (task or embeds):
        names = (name for name in files if name.startswith("sentence_") and files[name])
        transformer = files.get("sentence_bert_config.json") or files.get(next(names, ""), {})
    else:  # the reference then reads none of sentence-transformers' files
        listed, whole = None, {}
    modules = tuple(_module(entry, files) for entry in (listed or [])[1:])
    if embeds and not listed:
        reads_last = task == CAUSAL and files["config.json"].get("is_causal", True)
        modules = (Module("Pooling", "", {"pooling_mode": "lasttoken" if reads_last else "mean"}),)
    if is_own_kind or embeds:
        task = transformer.get("transformer_task", ENCODER)

    kwargs = {
        kind: transformer.get(old) or transformer.get(f"{kind}_kwargs") or {}
        for kind, old in OLD_NAMES.items()
    }
    changes = {key: value for key, value in kwargs["config"].items() if key not in known_keys.HUB}
    config = files.get("config.json", {}) | changes
    tokenizer_config = files.get("tokenizer_config.json", {}) | kwargs["processor"]
    processing = transformer.get("processing_kwargs") or {}
    call = (processing.get("text") or {}) | (processing.get("common") or {})
    template = kwargs["processor"].get("chat_template") or _chat_template(files)
    # Saved modalities decide whether a template is used. Without them, it is if there is one.
    uses_chat = "message" in transformer.get("modality_config", {}) if listed else bool(template)
    setup = read_tokenizer_setup(
        files,
        config,
        kwargs["processor"],
        lowercase=bool(transformer.get("do_lower_case")),
        splits_special=call.get("split_special_tokens"),
    )
    chat = None
    if task and uses_chat and template:
        arguments = processing.get("chat_template") or {}
        call |= {key: arguments[key] for key in SIZE_KEYS if key in arguments}
        chat = _chat(template, arguments, transformer, config, setup)

    lengths = (
        call.get("max_length"),
        kwargs["processor"].get("model_max_length"),
        transformer.get("max_seq_length"),
        tokenizer_config.get("model_max_length", tokenizer_config.get("max_len")),
    )
    activations = (
        whole.get("activation_fn"),
        config.get("sentence_transformers", {}).get(
            "activation_fn", config.get("sbert_ce_default_activation_function")
        ),
    )
    truncation = call.get("truncation", True)
    type_ids = call.get("return_token_type_ids")
    if type_ids is None and "model_input_names" in tokenizer_config:
        type_ids = "token_type_ids" in tokenizer_config["model_input_names"]
    refusals = [
        *_adapter_refusals(files),
        *_key_refusals(kwargs, processing),
        *_transformer_refusals(transformer, task, listed),
    ]
    if embeds and chat:
        refusals.append("it puts each text into a chat template, which raytok does only for pairs")
    pads_left = call.get("padding_side", tokenizer_config.get("padding_side")) == "left"
    pads_always = call.get("padding") == "max_length" or call.get("pad_to_multiple_of")
    if pads_left and pads_always and task != CAUSAL:
        refusals.append("its padding_side is left with a fixed length, which moves the positions")
    return Settings(
        config=config,
        config_changes=changes,
        task=task,
        modules=modules,
        vector_size=whole.get("truncate_dim"),
        activations=tuple(name for name in activations if name),
        prompts={name: text or "" for name, text in (whole.get("prompts") or {}).items()},
        default_prompt=whole.get("default_prompt_name"),
        chat=chat,
        tokenizer=setup,
        stated_length=next((int(length) for length in lengths if length), None),
        truncation={True: "longest_first", False: None, "do_not_truncate": None}.get(
            truncation, truncation
        ),
        cuts_left=tokenizer_config.get("truncation_side") == "left",
        add_special_tokens=call.get("add_special_tokens", True),
        type_ids=type_ids,
        refusals=tuple(refusals),
    )


def pooling_modes(pooling: Module) -> tuple[str, ...]:
    config = pooling.config
    saved = config.get("pooling_mode") or [m for m, key in POOLING_MODES.items() if config.get(key)]
    modes = (saved,) if isinstance(saved, str) else tuple(saved) or ("mean",)
    if not set(modes) <= set(POOLING_MODES):
        raise ModelError(f"the model's pooling_mode is {saved!r:.60}, which raytok lacks")
    return modes


def _task_of(config: dict[str, Any]) -> str | None:
    if not config:
        return None
    architecture = (config.get("architectures") or ["ForSequenceClassification"])[0]
    if architecture.endswith("ForCausalLM"):
        return CAUSAL
    return CLASSIFIER if architecture.endswith("ForSequenceClassification") else None


def _module(entry: dict[str, Any], files: dict[str, Any]) -> Module:
    kind, folder = entry["type"], entry["path"]
    if kind.startswith("sentence_transformers."):
        kind = kind.rpartition(".")[2]
    return Module(kind, folder, files.get(f"{folder}/config.json", {}))


def _chat_template(files: dict[str, Any]) -> str | None:
    saved = files.get("tokenizer_config.json", {}).get("chat_template")
    if isinstance(saved, list):
        saved = {entry["name"]: entry["template"] for entry in saved}.get("default")
    return files.get("chat_template.jinja") or saved


def _chat(
    template: str,
    arguments: dict[str, Any],
    transformer: dict[str, Any],
    config: dict[str, Any],
    setup: TokenizerSetup,
) -> Chat:
    form = transformer.get("modality_config", {}).get("message", {}).get("format", "auto")
    structured = form == "structured"
    if form == "auto" and config.get("model_type") not in FLAT_MODEL_TYPES:
        structured = any(mark in template for mark in STRUCTURED_MARKS)
    variables = {"tools": None, "documents": None, "add_generation_prompt": False}
    return Chat(
        arguments.get("chat_template") or template,
        structured,
        variables | setup.named_tokens() | arguments,
        arguments.get("restore_suffix", True),
    )


def _adapter_refusals(files: dict[str, Any]) -> Iterator[str]:
    if "adapter_config.json" in files:
        yield (
            "it is a LoRA or other PEFT adapter (adapter_config.json). Merge it into its base "
            "model: load it with peft's AutoPeftModelForSequenceClassification (or "
            "AutoPeftModelForCausalLM), call merge_and_unload(), and save the result and the "
            "tokenizer into a new folder with save_pretrained"
        )


def _key_refusals(kwargs: dict[str, Any], processing: dict[str, Any]) -> Iterator[str]:
    yield from unknown_keys("model_kwargs", kwargs["model"], known_keys.MODEL)
    yield from unknown_keys("config_kwargs", kwargs["config"], known_keys.CONFIG)
    yield from unknown_keys("processor_kwargs", kwargs["processor"], known_keys.PROCESSOR)
    yield from unknown_keys("processing_kwargs", processing, known_keys.PROCESSING)
    for name in ("text", "common"):
        saved = processing.get(name) or {}
        yield from unknown_keys(f"processing_kwargs.{name}", saved, known_keys.CALL)
    saved = processing.get("chat_template") or {}
    rules = dict.fromkeys(saved, known_keys.ANY) | known_keys.CHAT_CALL
    yield from unknown_keys("processing_kwargs.chat_template", saved, rules)


def _transformer_refusals(
    transformer: dict[str, Any], task: str | None, listed: list[dict[str, Any]] | None
) -> Iterator[str]:
    if listed and (_module(listed[0], {}).kind != "Transformer" or listed[0]["path"]):
        yield "the first of its modules.json is not a Transformer in the model's top folder"
    if transformer.get("tokenizer_name_or_path"):
        yield "its tokenizer_name_or_path names another model's tokenizer"
    if task and task not in TASK_OUTPUTS:
        yield f"its transformer_task is {task}, which raytok does not run"
    elif task:
        for name, use in transformer.get("modality_config", {}).items():
            usual = (use["method"], use["method_output_name"]) == ("forward", TASK_OUTPUTS[task])
            if name in ("text", "message") and not usual:
                yield f"its modality_config.{name} reads {use['method_output_name']}"
