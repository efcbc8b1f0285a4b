"""What each step of the compiler gives."""

from dataclasses import dataclass

from numpy.typing import NDArray


@dataclass(frozen=True)
class Part:
    """Some of an image's arrays and settings, by the names that kernels/binding.pxd reads."""

    arrays: dict[str, NDArray]
    settings: dict[str, int]

    def __or__(self, other: "Part") -> "Part":
        return Part(self.arrays | other.arrays, self.settings | other.settings)
