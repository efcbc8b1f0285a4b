"""What a model's settings say about scoring. It needs no torch, so a job checks it at once."""

import importlib.util
from dataclasses import dataclass

from raytok.errors import InputError, ModelError
from raytok.models.files import ModelFiles
from raytok.options import ScoreOptions

IDENTITY, SIGMOID = "torch.nn.Identity", "torch.nn.Sigmoid"
GENERIC_TOKENIZERS = ("PreTrainedTokenizerFast", "TokenizersBackend")


@dataclass(frozen=True)
class Head:
    label: int  # the logit that is the score
    activation: str  # "softmax", or the name of a torch module
    takes_types: bool


def read_head(files: ModelFiles, options: ScoreOptions) -> Head:
    """Refuse a model that raytok would score wrongly; else say how its score is read."""
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise ModelError("scoring needs torch and transformers: install raytok's extra [rerank]")
    problem = _problem(files, options)
    if problem:
        raise ModelError(f"{files.name} cannot be used as a reranker: {problem}")
    config = files.config
    labels = config.get("id2label") or dict.fromkeys(range(config.get("num_labels", 2)))
    names = [labels.get(str(i)) or f"LABEL_{i}" for i in range(len(labels))]
    settings = files.settings.get("tokenizer_config.json", {})
    inputs = [] if settings.get("tokenizer_class") in GENERIC_TOKENIZERS else ["token_type_ids"]
    return Head(
        _label(files.name, names, options.label),
        _activation(files, options.activation, len(names)),
        (config.get("type_vocab_size") or 0) > 1
        and "token_type_ids" in settings.get("model_input_names", inputs),
    )


def _problem(files: ModelFiles, options: ScoreOptions) -> str | None:
    config, settings = files.config, files.settings
    tokenizer = settings.get("tokenizer_config.json", {})
    architecture = (config.get("architectures") or ["ForSequenceClassification"])[0]
    modules = [
        module.get("type", "").rpartition(".")[2] for module in settings.get("modules.json", [])
    ]
    if not config:
        return "it has no config.json"
    if architecture.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")):
        return f"{architecture} has a generative head, which raytok does not run"
    if not architecture.endswith("ForSequenceClassification"):
        return f"{architecture} has no trained scoring head"
    if set(modules) - {"Transformer"}:
        return f"its score comes from the sentence-transformers modules {', '.join(modules)}"
    if tokenizer.get("chat_template") or "chat_template.jinja" in settings:
        return "it has a chat template, which raytok does not apply"
    if settings.get("config_sentence_transformers.json", {}).get("default_prompt_name"):
        return "it has a default prompt, which raytok does not apply"
    if tokenizer.get("truncation_side") == "left":
        return "it truncates on the left, which raytok does not do"
    if "AutoModelForSequenceClassification" in config.get("auto_map", {}):
        return None if options.trust_remote_code else "it runs its own code; see trust_remote_code"
    return None


def _label(model: str, names: list[str], label: str | int | None) -> int:
    if label is None and len(names) == 1:
        return 0
    for keys in (names, [str(i) for i in range(len(names))]):
        if label is not None and str(label) in keys:
            return keys.index(str(label))
    asked = "choose the one that is the score with `label`" if label is None else f"not {label!r}"
    raise InputError(f"{model} has the labels {', '.join(names)}: {asked}")


def _activation(files: ModelFiles, asked: str, labels: int) -> str:
    if asked == "softmax" and labels == 1:
        raise InputError(f"softmax would make every score 1: {files.name} has one label")
    if asked != "model":
        return {"none": IDENTITY, "sigmoid": SIGMOID}.get(asked, asked)
    saved = (
        files.settings.get("config_sentence_transformers.json", {}).get("activation_fn"),
        files.config.get("sentence_transformers", {}).get("activation_fn"),
        files.config.get("sbert_ce_default_activation_function"),
    )
    trusted = (name for name in saved if name and name.startswith("torch.nn."))
    return next(trusted, SIGMOID if labels == 1 else IDENTITY)
