"""Which devices there are, and whether torch can use them."""

import glob
import os

import torch

from raytok.errors import InputError

HIDES_ALL = ("", "-1", "NoDevFiles")  # values of CUDA_VISIBLE_DEVICES


def choose_device(name: str) -> torch.device:
    """A GPU that is there but cannot be used is an error, also for "auto"."""
    if name == "cpu" or (name == "auto" and not _has_gpu()):
        return torch.device("cpu")
    if _has_gpu():
        _start_cuda()
    device, count = torch.device("cuda" if name == "auto" else name), torch.cuda.device_count()
    if (device.index or 0) >= count:
        raise InputError(f"device is {name!r}, but torch {torch.__version__} sees {count} GPUs")
    if device.index is None:  # fixed now, as the current device differs between threads
        return torch.device("cuda", torch.cuda.current_device())
    return device


def list_devices() -> list[str]:
    found = [f"cpu ({torch.get_num_threads()} threads)"]
    try:
        count = torch.cuda.device_count() if choose_device("auto").type == "cuda" else 0
    except InputError as error:
        return [*found, str(error)]
    return found + [f"cuda:{i} ({torch.cuda.get_device_name(i)})" for i in range(count)]


def _has_gpu() -> bool:
    """torch counts GPUs through the driver's monitor, which answers also where CUDA fails. A
    build of torch without CUDA counts none, so the device files are looked for too."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in HIDES_ALL:
        return False
    return bool(torch.cuda.device_count() or glob.glob("/dev/nvidia[0-9]*"))


def _start_cuda() -> None:
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # a build without CUDA asserts
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"this machine has a GPU, but torch {torch.__version__} cannot use it: {cause}. "
            "Device cpu scores without it"
        ) from error
