"""Loads a model's weights onto a device, and moves arrays there."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForSequenceClassification
from transformers.utils import logging

from raytok.errors import InputError, ModelError
from raytok.models.files import ModelFiles


def list_devices() -> list[str]:
    gpus = [f"cuda:{i} ({torch.cuda.get_device_name(i)})" for i in range(torch.cuda.device_count())]
    return [f"cpu ({torch.get_num_threads()} threads)", *gpus]


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device, count = torch.device(name), torch.cuda.device_count()
    if device.type == "cuda" and (device.index or 0) >= count:
        raise InputError(f"device is {name!r}, but torch {torch.__version__} sees {count} GPUs")
    return device


def load_network(files: ModelFiles, device: torch.device, dtype: str, remote_code: bool) -> Any:
    """In half precision the last layer stays in fp32, so that close scores stay apart."""
    try:
        with _quiet():
            network, report = AutoModelForSequenceClassification.from_pretrained(
                files.name if files.revision else files.tokenizer_path.parent,
                revision=files.revision,
                dtype=torch.float32,
                trust_remote_code=remote_code,
                output_loading_info=True,
            )
    except Exception as error:  # transformers and safetensors raise many kinds
        raise ModelError(
            f"{files.name} does not load: {' '.join(str(error).split()):.400}"
        ) from error
    if report["missing_keys"]:
        missing = ", ".join(sorted(report["missing_keys"])[:4])
        raise ModelError(f"{files.name} has no trained scoring head: its weights lack {missing}")
    for name, module in network.named_children():
        if name in ("classifier", "score"):
            module.register_forward_pre_hook(lambda _, inputs: (inputs[0].float(), *inputs[1:]))
        else:
            module.to(getattr(torch, dtype))
    return network.to(device).eval()


def make_activation(name: str) -> Callable[[torch.Tensor], torch.Tensor]:
    if name == "softmax":
        return torch.nn.Softmax(dim=-1)
    kind = getattr(torch.nn, name.rpartition(".")[2], None)
    if kind is not torch.nn.Identity and kind not in vars(torch.nn.modules.activation).values():
        raise ModelError(f"the model's activation {name} is unknown; choose one with `activation`")
    return kind()  # type: ignore[misc]


def to_device(array: NDArray[np.integer], device: torch.device) -> torch.Tensor:
    """Start a copy; from pinned memory the host does not wait for it."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def to_host(tensor: torch.Tensor) -> Callable[[], NDArray[np.float32]]:
    """Start a copy, and return a function that waits for it but not for later work."""
    if not tensor.is_cuda:
        return tensor.numpy
    host = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
    host.copy_(tensor, non_blocking=True)
    copied = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> NDArray[np.float32]:
        copied.synchronize()
        return host.numpy()

    return wait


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
