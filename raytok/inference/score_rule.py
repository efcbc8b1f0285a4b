"""Whether a model can rerank or embed, and what is read from it. It needs no torch, so that a
job can ask first."""

import importlib.util
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from raytok.errors import InputError, ModelError
from raytok.models.files import ModelFiles
from raytok.models.settings import CAUSAL, CLASSIFIER, ENCODER, Module, Settings, pooling_modes
from raytok.options import DeviceOptions, EmbedOptions, ScoreOptions

IDENTITY, SIGMOID = "torch.nn.Identity", "torch.nn.Sigmoid"
VECTOR, SCORES = "sentence_embedding", "scores"  # what modules read and write
WIDTH_KEYS = ("hidden_size", "dim", "d_model", "n_embd")


@dataclass(frozen=True)
class ScoreRule:
    labels: list[str]
    label: int | None  # the logit that is the score; None for all of them
    activation: str  # "softmax", or the dotted name of a class


def read_score_rule(
    files: ModelFiles, options: ScoreOptions, all_labels: bool = False
) -> ScoreRule:
    """Refuse a model that raytok would score wrongly; and, unless `all_labels` will do, one of
    several labels of which none is chosen."""
    _refuse(files, "a reranker", _problems(files.saved, options, SCORES))
    names, label = label_names(files.saved), None
    if not all_labels or options.label is not None or len(names) == 1:
        label = choose_label(files.name, names, options.label)
    return ScoreRule(names, label, _activation(files, options, names))


def check_embedder(files: ModelFiles, options: EmbedOptions) -> int:
    """Refuse a model whose vectors raytok would get wrong; else return their size."""
    saved = files.saved
    _refuse(files, "an embedder", _problems(saved, options, VECTOR))
    width = next(saved.config[key] for key in WIDTH_KEYS if key in saved.config)
    sizes = [width * len(pooling_modes(saved.modules[0]))]
    sizes += [module.config["out_features"] for module in saved.modules if module.kind == "Dense"]
    return min(sizes[-1], options.truncate_dim or saved.vector_size or sizes[-1])


def _refuse(files: ModelFiles, use: str, problems: Iterator[str]) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise ModelError("a model needs torch and transformers: install raytok's extra [rerank]")
    if problem := next(problems, None):
        raise ModelError(f"{files.name} cannot be used as {use}: {problem}")


def label_names(saved: Settings) -> list[str]:
    count = 1
    names: dict[str, str] = {}
    if saved.task == CLASSIFIER:
        names = saved.config.get("id2label") or {}
        count = len(names) or saved.config.get("num_labels", 2)
    elif saved.task != CAUSAL:
        count = [m.config["out_features"] for m in saved.modules if m.kind == "Dense"][-1]
    return [names.get(str(i)) or f"LABEL_{i}" for i in range(count)]


def _problems(saved: Settings, options: DeviceOptions, wanted: str) -> Iterator[str]:
    """`wanted` is what the last module must write."""
    yield from saved.refusals
    if not saved.config:
        yield "it has no config.json"
    if saved.task is None:
        architecture = saved.config["architectures"][0]
        if architecture.endswith(("LMHeadModel", "ForConditionalGeneration")):
            yield f"{architecture} has a generative head, and no LogitScore module that reads it"
        yield f"{architecture} has no trained scoring head"
    kinds = [module.kind for module in saved.modules]
    if wanted == VECTOR and (saved.task != ENCODER or saved.config.get("is_encoder_decoder")):
        yield "its transformer is no plain encoder or decoder"
    if saved.task in (CLASSIFIER, CAUSAL):
        if kinds and (saved.task, kinds) != (CAUSAL, ["LogitScore"]):
            yield f"its logits go through the modules {', '.join(kinds)}"
    elif kinds[:1] != ["Pooling"] or not _is_chain(saved.modules[1:], wanted):
        yield f"its modules ({', '.join(kinds)}) are no chain from Pooling to the {wanted}"
    own_code = [name for name in saved.config.get("auto_map", {}) if name.startswith("AutoModel")]
    if own_code and not options.trust_remote_code:
        classes = {CLASSIFIER: "AutoModelForSequenceClassification", CAUSAL: "AutoModelForCausalLM"}
        if classes.get(saved.task or "", "AutoModel") in own_code:
            yield "it runs its own code; see trust_remote_code"
    if options.trust_remote_code and "auto_map" in saved.tokenizer.config:
        yield "its tokenizer runs its own code (auto_map in tokenizer_config.json)"


def _is_chain(modules: tuple[Module, ...], wanted: str) -> bool:
    """Whether each module reads what the one before it wrote, and the last what is wanted."""
    written = VECTOR
    for module in modules:
        if module.config.get("module_input_name", VECTOR) != written:
            return False
        written = module.config.get("module_output_name") or written
    return written == wanted and (wanted == VECTOR or any(m.kind == "Dense" for m in modules))


def choose_label(model: str, names: list[str], label: str | int | None) -> int:
    if label is None and len(names) == 1:
        return 0
    for keys in (names, [str(i) for i in range(len(names))]):
        if label is not None and str(label) in keys:
            return keys.index(str(label))
    asked = "choose the one that is the score with `label`" if label is None else f"not {label!r}"
    raise InputError(f"{model} has the labels {', '.join(names)}: {asked}")


def _activation(files: ModelFiles, options: ScoreOptions, labels: list[str]) -> str:
    asked = options.activation
    if asked == "softmax" and len(labels) == 1:
        raise InputError(f"softmax would make every score 1: {files.name} has one label")
    if asked != "model":
        return {"none": IDENTITY, "sigmoid": SIGMOID}.get(asked, asked)
    names = (n for n in files.saved.activations if may_import(n, options.trust_remote_code))
    return next(names, SIGMOID if len(labels) == 1 else IDENTITY)


def may_import(activation: str, trusted: bool) -> bool:
    """As in CrossEncoder, an activation that is not torch's gives way to the default one."""
    if not trusted and not activation.startswith("torch."):
        message = f"the saved activation {activation} is used only with trust_remote_code"
        warnings.warn(message, stacklevel=2)
    return trusted or activation.startswith("torch.")
