"""Loads a model's weights with transformers."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers.utils import logging

from raytok.errors import ModelError
from raytok.models.files import ModelFiles
from raytok.models.settings import CAUSAL, CLASSIFIER, ENCODER

AUTO_CLASSES = {
    CLASSIFIER: "AutoModelForSequenceClassification",
    CAUSAL: "AutoModelForCausalLM",
    ENCODER: "AutoModel",
}


def load_network(files: ModelFiles, dtype: torch.dtype, remote_code: bool) -> Any:
    """On the CPU. transformers does the cast: it spares buffers, and layers that need float32."""
    task = files.saved.task or ENCODER
    source = files.name if files.revision else files.tokenizer_path.parent
    hub = dataclasses.asdict(files.hub) | {
        "revision": files.revision,
        "trust_remote_code": remote_code,
    }
    try:
        with _quiet():
            changes = files.saved.config_changes
            config = transformers.AutoConfig.from_pretrained(source, **changes, **hub)
            network, report = getattr(transformers, AUTO_CLASSES[task]).from_pretrained(
                source, config=config, dtype=dtype, output_loading_info=True, **hub
            )
    except Exception as error:  # transformers and safetensors raise many kinds
        cause = " ".join(str(error).split())[:400]
        raise ModelError(f"{files.name} does not load: {cause}") from error
    # Modules read the tokens' states, so an encoder does without its pooler.
    missing = sorted(
        key for key in report["missing_keys"] if task != ENCODER or not key.startswith("pooler.")
    )
    if missing:
        lacking = ", ".join(missing[:4])
        raise ModelError(f"{files.name} has no trained scoring head: its weights lack {lacking}")
    for name, module in network.named_children():
        if name in ("classifier", "score"):  # in float32, so that close scores stay apart
            module.float().register_forward_pre_hook(_widen_input)
    return network.eval().requires_grad_(False)


def _widen_input(module: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return inputs[0].float(), *inputs[1:]


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
