"""How a device computes. `base` has every step in plain torch; a back end replaces some of them.

The file or package of a kind of device is named after it, and has `make_backend(device, dtype)`.
"""

import importlib

from raytok.inference.backends.base import Backend
from raytok.inference.devices import choose_device


def open_backend(device_name: str, dtype: str) -> Backend:
    """`dtype` may be "auto"."""
    device = choose_device(device_name)
    return importlib.import_module(f"{__name__}.{device.type}").make_backend(device, dtype)
