"""Finds the columns that play a role, however their names are capitalized or spaced."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from raytok.errors import InputError


@dataclass(frozen=True)
class Role:
    names: tuple[str, ...]  # in order of preference
    flag: str | None = None  # the option that names another column
    required: bool = True
    is_id: bool = False
    given: bool = False  # by the user

    def named(self, name: str | None) -> "Role":
        if not name:
            return self
        return dataclasses.replace(self, names=(name,), required=True, given=True)

    def reaches(self, column: str) -> bool:
        """Whether one of the names is this column's, or a dotted path into it."""
        return any(f"{fold(name)}.".startswith(f"{fold(column)}.") for name in self.names)

    def path_inside(self, column: str) -> str | None:
        """What follows the column's name in the dotted path that the user gave."""
        if self.given and fold(self.names[0]).startswith(f"{fold(column)}."):
            return self.names[0].split(".", column.count(".") + 1)[-1]
        return None

    def find(self, columns: Sequence[str]) -> str | None:
        for name in self.names:
            alike = [name] if name in columns else [c for c in columns if fold(c) == fold(name)]
            if len(alike) > 1:
                raise InputError(f"the columns {listing(alike)} could each be {name}{self._hint}")
            if alike:
                return alike[0]
        return None

    def require(self, columns: Sequence[str], source: object) -> str | None:
        found = self.find(columns)
        if found is None and self.required:
            raise InputError(
                f"{source} has no column {self.names[0]!r}; it has {listing(columns)}{self._hint}"
            )
        return found

    @property
    def _hint(self) -> str:
        return f". Name it with {self.flag}" if self.flag else ""


@functools.lru_cache(4096)
def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def listing(columns: Iterable[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in columns) or "none"
