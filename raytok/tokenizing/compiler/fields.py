"""Typed access to parsed JSON, with errors that name the field."""

from dataclasses import dataclass
from typing import Any, NoReturn

from raytok.errors import InvalidTokenizerError, UnsupportedTokenizerError

KIND_NAMES = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
MAX_ID = 2**31 - 1
REQUIRED: Any = object()


@dataclass(frozen=True)
class Field:
    value: Any
    path: str = ""

    def invalid(self, problem: str) -> NoReturn:
        raise InvalidTokenizerError(f"{self.path or 'the top level'} {problem}")

    def unsupported(self, what: str) -> NoReturn:
        raise UnsupportedTokenizerError(f"{self.path}: {what}")

    def expected(self, what: str) -> NoReturn:
        self.invalid("is missing" if self.value is None else f"is {self.value!a:.60}, not {what}")

    def read(self, kind: type, default: Any = REQUIRED) -> Any:
        if self.value is None and default is not REQUIRED:
            return default
        if kind is int:
            if type(self.value) is not int or not 0 <= self.value <= MAX_ID:
                self.expected(f"a whole number from 0 to {MAX_ID}")
        elif type(self.value) is not kind:
            self.expected(KIND_NAMES[kind])
        if isinstance(self.value, str):
            self.check_text(self.value)
        return self.value

    def check_text(self, text: str) -> None:
        try:
            text.encode()
        except UnicodeEncodeError:
            self.invalid("holds a lone surrogate")

    def __getitem__(self, key: str) -> "Field":
        return Field(self.read(dict).get(key), f"{self.path}.{key}".lstrip("."))

    def entries(self, default: Any = REQUIRED) -> list["Field"]:
        return [Field(v, f"{self.path}[{i}]") for i, v in enumerate(self.read(list, default))]

    def steps(self, key: str) -> list["Field"]:
        """Flatten a pipeline stage: nothing, one step, or a Sequence of steps under `key`."""
        if self.value is None:
            return []
        if self["type"].value != "Sequence":
            return [self]
        return [step for entry in self[key].entries() for step in entry.steps(key)]
