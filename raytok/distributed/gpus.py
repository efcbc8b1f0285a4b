"""Tells a machine without GPUs from one whose GPUs do not work."""

import glob

from raytok.distributed import ray_internals
from raytok.errors import JobError

DEVICE_FILES = "/dev/nvidia[0-9]*"


def has_gpu() -> bool:
    """Whether this process may use a GPU. One that is present but unusable is an error."""
    if ray_internals.count_gpus():
        return True
    if ray_internals.visible_gpus(len(glob.glob(DEVICE_FILES))):
        cause = ray_internals.gpu_driver_error() or "the driver lists none"
        raise JobError(
            f"this machine has an NVIDIA GPU that cannot be used ({cause}): mend the driver, or "
            "ask for the device cpu"
        )
    return False
