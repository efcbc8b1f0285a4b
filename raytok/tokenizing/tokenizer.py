"""The public tokenizer: checks arguments, and runs an engine."""

import functools
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from raytok._kernels import codes, encoder
from raytok.checks import choice, whole_number
from raytok.errors import InputError, InputTypeError
from raytok.models.files import Hub, ModelFiles, find_model
from raytok.tokenizing.batch import PROBLEMS, TokenBatch
from raytok.tokenizing.columns import Texts, as_texts
from raytok.tokenizing.engines import LibraryEngine, kernel_encoder
from raytok.tokenizing.image import Image
from raytok.tokenizing.image_cache import load_image
from raytok.tokenizing.template import Template

if TYPE_CHECKING:
    import pyarrow as pa

    from raytok.tokenizing.as_transformers import AsTransformers, Encoded

STRATEGIES = {
    "longest_first": codes.LONGEST_FIRST,
    "only_first": codes.ONLY_FIRST,
    "only_second": codes.ONLY_SECOND,
}
UNLIMITED = 1 << 40
MAX_IDS = 2**31 - 1  # in a batch, as Arrow's list offsets have 32 bits
PARTS_PER_THREAD = 8  # so that threads finish together when rows differ in cost


class Tokenizer:
    """Gives the ids of Hugging Face's `tokenizers`. It pickles, and threads may share it."""

    def __init__(self, image: Image, files: ModelFiles, rebuilt: bool = False) -> None:
        self._image, self.files, self.rebuilt = image, files, rebuilt
        header = image.header
        self.pad_id: int = header["pad_id"]
        self._library = LibraryEngine(image) if "reason" in header else None
        arrays = None if self._library else image.arrays
        self._encoder = kernel_encoder(arrays, header.get("settings", {}))
        self._set_templates(Template(**header["single"]), Template(**header["pair"]))

    def _set_templates(self, single: Template, pair: Template) -> None:
        self.single_template, self.pair_template = single, pair
        self._plan = functools.lru_cache(64, typed=True)(functools.partial(_plan, (single, pair)))
        self._usual_plan = self._plan(False, None, "longest_first", True, None, None)[0]

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str],
        revision: str | None = None,
        *,
        control_tokens: bool = True,
        rebuilt: bool = False,
        token: str | bool | None = None,
        cache_dir: str | None = None,
        local_files_only: bool = False,
    ) -> "Tokenizer":
        """Load from a hub name or a folder, with its saved settings; or from a tokenizer.json.

        With `control_tokens=False`, text such as "</s>" is spelled out and never gives that id.
        With `rebuilt=True` the steps are those that transformers' class puts in the file's place.
        """
        files = find_model(model, revision, Hub(token, cache_dir, local_files_only))
        return cls.from_files(files, bool(control_tokens), bool(rebuilt))

    @classmethod
    def from_files(cls, files: ModelFiles, control_tokens: bool, rebuilt: bool) -> "Tokenizer":
        return cls(load_image(files, control_tokens, rebuilt), files, rebuilt)

    def with_pair_template(self, template: Template) -> "Tokenizer":
        """A view that shares this one's tables and word cache. It is not for pickling."""
        view = object.__new__(type(self))
        vars(view).update(vars(self))
        view._set_templates(self.single_template, template)
        return view

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._image, self.files, self.rebuilt)

    def __repr__(self) -> str:
        return f"Tokenizer({self.files.name!r}, backend={self.backend!r})"

    @property
    def backend(self) -> str:
        """The engine: "kernel" or "tokenizers"."""
        return "tokenizers" if self._library else "kernel"

    @property
    def backend_reason(self) -> str:
        return self._image.header.get("reason", "it has every step of this tokenizer.json")

    @property
    def control_tokens(self) -> bool:
        return self._image.header["control_tokens"]

    @property
    def special_tokens(self) -> list[dict[str, Any]]:
        """Each as an entry of tokenizer.json's `added_tokens`."""
        return self._image.header["special"]

    @property
    def marks_start(self) -> bool:
        """Whether a text's very start gets a "▁" that a stretch after a special token does not."""
        return self._image.header["marks_start"]

    @property
    def max_length(self) -> int | None:
        """The model's own length limit, if its files state one."""
        return self.files.saved.max_length

    @property
    def page_kind(self) -> str:
        """What backs the tables: "hugetlb", "transparent" or "ordinary" pages."""
        return self._image.page_kind

    def encode(
        self,
        text: str,
        pair: str | None = None,
        *,
        max_length: int | None = None,
        truncation: str = "longest_first",
        add_special_tokens: bool = True,
        max_text_tokens: int | None = None,
        max_pair_tokens: int | None = None,
    ) -> NDArray[np.int32]:
        """Return the ids of one text or pair. A `text` of None gives None."""
        uncut = max_length is None and max_text_tokens is None and max_pair_tokens is None
        if uncut and pair is None and add_special_tokens is True and truncation == "longest_first":
            plan = self._usual_plan  # the look-up below would be a fifth of a short text's time
        else:
            plan, _ = self._plan(
                pair is not None, max_length, truncation, add_special_tokens, max_text_tokens,
                max_pair_tokens,
            )  # fmt: skip
        if type(text) is str and (pair is None or type(pair) is str) and not self._library:
            ids = self._encoder.encode(plan, text, pair)
            if not isinstance(ids, int):
                return ids
        sides = [as_texts([text], "text"), *([] if pair is None else [as_texts([pair], "pair")])]
        return self._encode(plan, self.single_template, sides, 1, True)[0]  # type: ignore[return-value]

    def encode_batch(
        self,
        texts: Any,
        pairs: Any = None,
        *,
        max_length: int | None = None,
        truncation: str = "longest_first",
        add_special_tokens: bool = True,
        threads: int = 1,
        max_text_tokens: int | None = None,
        max_pair_tokens: int | None = None,
        errors: str = "raise",
        names: tuple[str, str] = ("texts", "pairs"),
    ) -> TokenBatch:
        """Encode a list, a NumPy or pandas column or an Arrow array; one str serves every row.

        The two caps apply before `max_length` does. With `errors="null"` a row that cannot be
        encoded becomes null. `names` are what error messages call the two sides.
        """
        plan, template = self._plan(
            pairs is not None, max_length, truncation, add_special_tokens, max_text_tokens,
            max_pair_tokens,
        )  # fmt: skip
        sides = [as_texts(texts, names[0]), *([] if pairs is None else [as_texts(pairs, names[1])])]
        strict = choice("errors", errors, ("raise", "null")) == "raise"
        return self._encode(plan, template, sides, whole_number("threads", threads, 1), strict)

    def __call__(self, text: Any, text_pair: Any = None, **arguments: Any) -> "Encoded":
        """What transformers' AutoTokenizer gives for the same arguments."""
        return self._as_transformers(text, text_pair, **arguments)

    def decode(self, token_ids: Any, skip_special_tokens: bool = False, **arguments: Any) -> Any:
        """The text of a row of ids, or the texts of rows, from the `tokenizers` library."""
        return self._as_transformers.decode(token_ids, skip_special_tokens, **arguments)

    def batch_decode(self, rows: Any, skip_special_tokens: bool = False, **arguments: Any) -> Any:
        return [self.decode(row, skip_special_tokens, **arguments) for row in rows]

    def chunk(
        self, texts: Any, max_length: int | None = None, overlap: int = 0, *, errors: str = "raise"
    ) -> "pa.Table":
        """Cut texts into chunks of at most `max_length` ids, which share up to `overlap`.

        A chunk has its text's `row`, its `start` and `end` there, its `text` and its `input_ids`.
        """
        from raytok.tokenizing.chunks import chunk_texts

        return chunk_texts(self, texts, max_length, overlap, errors)[0]

    @functools.cached_property
    def _as_transformers(self) -> "AsTransformers":
        from raytok.tokenizing.as_transformers import AsTransformers

        if self.rebuilt or self.files.is_one_file or not self.files.settings:
            return AsTransformers(self)
        return AsTransformers(self.from_files(self.files, self.control_tokens, rebuilt=True))

    def _encode(
        self, plan: encoder.Plan, template: Template, sides: list[Texts], threads: int, strict: bool
    ) -> TokenBatch:
        counts = [len(side.values) for side in sides if not side.repeats] or [1]
        if min(counts) != max(counts):
            raise InputError(f"{sides[0].name} has {counts[0]} rows, {sides[1].name} {counts[1]}")
        columns = [self._column(side) for side in sides]
        ids, offsets, pair_starts, statuses = self._run(plan, columns, counts[0], threads)
        if strict and statuses.max(initial=0) > codes.MISSING:
            row = int((statuses > codes.MISSING).argmax())
            name = self._at_fault(sides, row, statuses[row]).name
            raise InputError(f"{name}, row {row}: {PROBLEMS[statuses[row]]}")
        starts = pair_starts if len(sides) == 2 else None
        return TokenBatch(ids, offsets, starts, statuses, template, self.pad_id)

    def _column(self, side: Texts) -> encoder.Column:
        return self._library.encode(side.to_list(), side.repeats) if self._library else side.column

    def _run(
        self, plan: encoder.Plan, columns: list[encoder.Column], rows: int, threads: int
    ) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32], NDArray[np.uint8]]:
        offsets, pair_starts = np.zeros(rows + 1, np.int32), np.empty(rows, np.int32)
        statuses = np.empty(rows, np.uint8)
        texts, pairs = columns[0], columns[1] if len(columns) > 1 else None

        def run(start: int, stop: int, cancel: bytearray | None = None) -> NDArray[np.int32]:
            outputs = offsets[1:][start:stop], pair_starts[start:stop], statuses[start:stop]
            return self._encoder.encode_rows(plan, texts, pairs, start, *outputs, cancel)

        try:
            ids = run(0, rows) if min(threads, rows) < 2 else _in_threads(run, rows, threads)
        except OverflowError:
            raise InputError(f"the batch has over {MAX_IDS:,} ids: split it") from None
        return ids, offsets.cumsum(out=offsets), pair_starts, statuses

    def _at_fault(self, sides: list[Texts], row: int, status: int) -> Texts:
        """Find the side that gave a row its status, by encoding the first alone."""
        if len(sides) == 1 or status == codes.NO_ROOM:
            return sides[0]
        alone = sides[0].values[0 if sides[0].repeats else row :][:1]
        return sides[int(self.encode_batch(alone, errors="null").statuses[0] != status)]


def _plan(
    templates: tuple[Template, Template],
    paired: bool,
    max_length: int | None,
    truncation: str,
    add_special_tokens: bool,
    max_text_tokens: int | None,
    max_pair_tokens: int | None,
) -> tuple[encoder.Plan, Template]:
    if not isinstance(add_special_tokens, bool | np.bool_):
        raise InputTypeError(f"add_special_tokens is {add_special_tokens!r}, not True or False")
    template = templates[paired] if add_special_tokens else templates[paired].bare()
    given = {
        "max_length": max_length,
        "max_text_tokens": max_text_tokens,
        "max_pair_tokens": max_pair_tokens,
    }
    length, *caps = (
        UNLIMITED if value is None else min(whole_number(name, value, 0), UNLIMITED)
        for name, value in given.items()
    )
    if length < template.size:
        raise InputError(
            f"max_length is {length}, but the special tokens alone are {template.size}"
        )
    strategy = STRATEGIES[choice("truncation", truncation, STRATEGIES)]
    specials = template.before, template.between, template.after
    return encoder.Plan(*specials, length - template.size, caps[0], caps[1], strategy), template


def _in_threads(run: Any, rows: int, threads: int) -> NDArray[np.int32]:
    bounds = np.linspace(0, rows, min(rows, threads * PARTS_PER_THREAD) + 1).astype(int).tolist()
    pool, cancel = ThreadPoolExecutor(threads), bytearray(1)
    try:
        parts = list(pool.map(run, bounds[:-1], bounds[1:], itertools.repeat(cancel)))
        starts = [0, *itertools.accumulate(map(len, parts))]
        if starts[-1] > MAX_IDS:
            raise OverflowError
        ids = np.empty(starts[-1], np.int32)
        list(pool.map(np.copyto, np.split(ids, starts[1:-1]), parts))
        return ids
    finally:
        cancel[0] = 1  # after Ctrl-C, the other threads stop too
        pool.shutdown(cancel_futures=True)
