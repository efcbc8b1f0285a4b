"""The result of tokenizing many rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from raytok._kernels import codes
from raytok._kernels.padding import pad_rows
from raytok.errors import InputError
from raytok.tokenizing.template import Template

if TYPE_CHECKING:
    import pyarrow as pa

# Why a row has no ids.
PROBLEMS = {
    codes.MISSING: "the text is null",
    codes.NOT_UTF8: "the text is not valid UTF-8",
    codes.SURROGATE: "the text holds a lone surrogate",
    codes.OVERSIZED: f"the text is over the limit of {codes.MAX_TEXT >> 20} MiB",
    codes.NO_ROOM: "the text that the truncation strategy may not cut fills max_length",
}


class Padded(NamedTuple):
    """Rectangular arrays. `model(**padded._asdict())` passes them by name."""

    input_ids: NDArray[np.integer]
    attention_mask: NDArray[np.integer]
    token_type_ids: NDArray[np.integer]


@dataclass(frozen=True, eq=False)
class TokenBatch:
    """Row i is `ids[offsets[i]:offsets[i + 1]]`. A null row has no ids."""

    ids: NDArray[np.int32]
    offsets: NDArray[np.int32]
    pair_starts: NDArray[np.int32] | None  # where in each row the second text begins
    statuses: NDArray[np.uint8]
    template: Template
    pad_id: int

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> NDArray[np.int32] | None:
        row = range(len(self))[row]
        if self.statuses[row] >= codes.MISSING:
            return None
        return self.ids[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> NDArray[np.int32]:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def nulls(self) -> NDArray[np.bool_]:
        return self.statuses >= codes.MISSING

    @property
    def truncated(self) -> NDArray[np.bool_]:
        return self.statuses == codes.TRUNCATED

    def to_arrow(self) -> "pa.ListArray":
        """Return a list<int32> array that shares this batch's memory."""
        import pyarrow as pa

        nulls = self.nulls
        mask = pa.array(nulls) if nulls.any() else None
        return pa.ListArray.from_arrays(pa.array(self.offsets), pa.array(self.ids), mask=mask)

    def to_padded(
        self, length: int | None = None, *, pad_id: int | None = None, dtype: DTypeLike = np.int64
    ) -> Padded:
        """Pad on the right, to `length` or to the longest row. A null row is all padding."""
        lengths = self.lengths
        longest = int(lengths.max(initial=0))
        if length is not None and length < longest:
            raise InputError(f"length is {length}, but row {lengths.argmax()} has {longest} ids")
        if np.dtype(dtype) not in (np.int32, np.int64):
            raise InputError(f"dtype is {np.dtype(dtype)}; it must be int32 or int64")
        padded = Padded(*np.empty((3, len(self), length or longest), dtype))
        fill = self.pad_id if pad_id is None else pad_id
        pad_rows(self.ids, self.offsets, padded.input_ids, padded.attention_mask, fill)
        if any(self.template.types):
            types = self.template.type_ids(lengths, self.pair_starts)
            pad_rows(types, self.offsets, padded.token_type_ids, padded.attention_mask, 0)
        else:
            padded.token_type_ids.fill(0)
        return padded
