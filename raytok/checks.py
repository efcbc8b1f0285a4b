"""Checks of arguments, with errors that name the value."""

import numbers
from collections.abc import Collection
from typing import Any

from raytok.errors import InputError, InputTypeError


def whole_number(name: str, value: Any, least: int) -> int:
    if type(value) is not int and (
        isinstance(value, bool) or not isinstance(value, numbers.Integral)
    ):
        raise InputTypeError(f"{name} is {value!r:.60}, not a whole number")
    if value < least:
        raise InputError(f"{name} is {value}; it must be at least {least}")
    return int(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r:.60}, not one of {', '.join(choices)}")
    return value
