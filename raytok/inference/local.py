"""What Reranker and Embedder share: sentence-transformers' arguments, and a call in parts."""

import dataclasses
import functools
import itertools
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from raytok.checks import whole_number
from raytok.errors import InputError, InputTypeError
from raytok.models.files import Hub, ModelFiles, find_model
from raytok.options import TokenOptions
from raytok.tokenizing.fitting import Fitter, Model
from raytok.tokenizing.token_rows import TokenRows
from raytok.tokenizing.tokenizer import Tokenizer

if TYPE_CHECKING:
    from raytok.inference.runner import Results, Runner

# Rows tokenized at a time. The first part is small, so that the device starts at once.
FIRST_PART, PART = 256, 4096
QUIET_SECONDS = 5  # before a call shows its progress unasked


class NoModelCard:
    """sentence-transformers' evaluators write their results into a model's card."""

    def set_evaluation_metrics(self, *_: Any, **__: Any) -> None:
        """raytok saves no models, so it keeps no card."""


class LocalModel:
    """A model in this process. A subclass sets `_runner`."""

    model_card_data = NoModelCard()
    _runner: "Runner"

    def __init__(self, model: Model, options: TokenOptions) -> None:
        self._fitter = Fitter(model, None, options)
        self.tokenizer, self.max_length = self._fitter.tokenizer, self._fitter.max_length
        self.prompts = self.tokenizer.files.saved.prompts
        self._fitters = functools.lru_cache(16)(functools.partial(Fitter, self.tokenizer, None))

    def __repr__(self) -> str:
        runner = self._runner
        return (
            f"{type(self).__name__}({self.tokenizer.files.name!r}: {runner.device}, "
            f"{runner.dtype}, {runner.path} pass since {runner.path_reason})"
        )

    @property
    def device(self) -> Any:
        return self._runner.device

    def _fitter_for(self, prompt: str | None, prompt_name: str | None) -> Fitter:
        if prompt is None and prompt_name is None:
            return self._fitter
        name = prompt_name if prompt is None else None  # the text wins, as in the reference
        return self._fitters(
            dataclasses.replace(self._fitter.options, prompt=prompt, prompt_name=name)
        )

    def _check_call(self, batch_size: int | None, device: Any, pool: Any) -> None:
        """`batch_size` changes no result: batches are filled to the token budget."""
        if batch_size is not None:
            whole_number("batch_size", batch_size, 1)
        if pool is not None or isinstance(device, list):
            raise InputError("pool and a list of devices: for several processes, use raytok on Ray")
        if device is not None and str(device) not in (str(self.device), self.device.type):
            raise InputError(f"device is {device}, but the model was loaded on {self.device}")

    def _run(
        self,
        count: int,
        encode: Callable[[slice], TokenRows],
        submit: Callable[..., Callable[[], "Results"]],
        show_progress_bar: bool | None,
    ) -> NDArray[np.float32]:
        """Each part is tokenized and queued while the device still works on the one before."""
        bounds, done, waiting = [0, *range(FIRST_PART, count, PART), count], [], []
        with _Progress(count, show_progress_bar) as progress:
            for start, stop in itertools.pairwise(bounds):
                try:
                    rows = encode(slice(start, stop))
                except InputError:
                    encode(slice(0, stop))  # fails with the caller's row number
                    raise
                waiting.append(submit(rows, progress=functools.partial(progress.add, len(rows))))
                if len(waiting) > 1:
                    done.append(waiting.pop(0)().values)
            return np.concatenate([*done, waiting[0]().values])

    def _convert(self, values: Any, single: bool, to_numpy: bool, to_tensor: bool) -> Any:
        if to_tensor or not to_numpy:
            import torch

            values = torch.from_numpy(values).to(self.device)
            values = values if to_tensor else list(values)
        return values[0] if single else values


class _Progress:
    """A bar that costs a short call nothing, as it is made only once it is due."""

    def __init__(self, total: int, wanted: bool | None) -> None:
        self._total, self._done = total, 0.0
        self._bar: Any = None
        delay = {None: QUIET_SECONDS, True: 0, False: float("inf")}[wanted and bool(wanted)]
        self._due = time.monotonic() + delay

    def add(self, rows: int, share: float) -> None:
        self._done += rows * share
        if self._bar is not None:
            self._bar.update(round(self._done) - self._bar.n)
        elif time.monotonic() >= self._due:
            from tqdm import tqdm

            pause = 0.2 if sys.stderr.isatty() else QUIET_SECONDS
            self._bar = tqdm(
                total=self._total, initial=round(self._done), unit=" rows", mininterval=pause
            )

    def __enter__(self) -> "_Progress":
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()


def take_arguments(
    model: Model, revision: str | None, arguments: dict[str, Any]
) -> tuple[Model, dict[str, Any]]:
    """Find the model, and turn sentence-transformers' arguments into raytok's options."""
    options = {name: value for name, value in arguments.items() if value is not None}
    model, cache = options.pop("model_name_or_path", model), options.pop("cache_folder", None)
    hub = Hub(
        options.pop("token", None),
        cache and os.fspath(cache),
        options.pop("local_files_only", False),
    )
    if (backend := options.pop("backend", "torch")) != "torch":
        raise InputError(f"backend is {backend!r}, but raytok has forward passes of its own")
    for key, value in options.pop("model_kwargs", {}).items():
        if key in ("dtype", "torch_dtype"):
            options["dtype"] = value
        elif key != "attn_implementation":  # which changes no score
            raise InputTypeError(f"model_kwargs has {key!r}; raytok takes only dtype there")
    for name in {"device", "dtype"}.intersection(options):
        options[name] = str(options[name]).removeprefix("torch.")
    return model if isinstance(model, Tokenizer | ModelFiles) else find_model(
        model, revision, hub
    ), options
