"""Puts a family, a head and a back end together, and checks the result against transformers."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from raytok.errors import InputError, ModelError
from raytok.inference.backends.base import Backend
from raytok.inference.batch import Batch
from raytok.inference.families import family_of
from raytok.inference.families.base import Family, Unpackable
from raytok.inference.families.stock import Stock
from raytok.inference.heads import head_of_modules, logit_score
from raytok.inference.heads.base import Head
from raytok.inference.network import load_network
from raytok.inference.probes import make_probes
from raytok.models.files import ModelFiles
from raytok.models.settings import CAUSAL, CLASSIFIER, ENCODER
from raytok.tokenizing.fitting import Fitter

# How far a row's logits may lie from transformers': this, times their length if that is above 1.
TOLERANCES = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1, "int8": 3e-1}


class PackedPassWarning(RuntimeWarning):
    """A packed pass failed its check, so the slower stock pass is used."""


@dataclass(frozen=True)
class ForwardPass:
    outputs: Callable[[Batch], torch.Tensor]  # float32 logits or vectors, on the device
    path: str  # "packed" or "stock"
    reason: str
    vocabulary_size: int
    takes_types: bool
    shares_prefixes: bool = False


@dataclass(frozen=True)
class Loader:
    fitter: Fitter
    files: ModelFiles
    backend: Backend
    trusted: bool  # whether the model may run its own code

    def load(self) -> ForwardPass:
        """With the packed pass, if there is one and it agrees with transformers' own.

        A precision that spoils the model's logits is refused.
        """
        backend, takes_types = self.backend, self.files.takes_type_ids()
        if backend.dtype == "int8" and backend.device.type != "cpu":
            raise InputError(f"dtype int8 needs device cpu; on {backend.device}, use float16")
        network = load_network(self.files, backend.network_type, self.trusted)
        size = network.get_input_embeddings().weight.shape[0]
        try:
            kind = family_of(network)
            probes = make_probes(self.fitter, kind.reach(network.config), takes_types)
            expected = self._expected(network, probes)
            packed = self.packed_pass(network, kind)
        except Unpackable as error:
            reason = str(error)
        else:
            gap = self._gap(packed, probes, expected)
            if gap <= TOLERANCES[backend.dtype]:
                reason = f"it is within {gap:.0e} of the stock pass"
                return ForwardPass(
                    packed, "packed", reason, size, takes_types, kind.shares_prefixes
                )
            reason = f"the packed pass is off by {gap:.0e}"
            del packed  # a large model fits on the device only once
            if backend.dtype != "int8":
                warnings.warn(f"{self.files.name}: {reason}", PackedPassWarning, stacklevel=2)
        if backend.dtype == "int8":  # the stock pass has no such precision
            raise self._refusal(reason)
        if backend.network_type != getattr(torch, backend.dtype):
            network = self._in_half_precision(network, takes_types)
        return ForwardPass(self.stock_pass(network), "stock", reason, size, takes_types)

    def packed_pass(self, network: Any, kind: type[Family]) -> Callable[[Batch], torch.Tensor]:
        family, task = kind(network, self.backend), self.files.saved.task
        if task == CLASSIFIER:
            head = kind.classifier(network, self.backend)
        elif task == CAUSAL:
            head = logit_score.head_on_states(network, self._answers, self.backend)
        else:
            head = self._modules
        return lambda batch: head(family(batch, head.pick(batch)), batch)

    def stock_pass(self, network: Any) -> Stock:
        task, head = self.files.saved.task or ENCODER, None
        if task == CAUSAL:
            head = logit_score.head_on_logits(self._answers, self.backend)
        elif task == ENCODER:
            head = self._modules
        return Stock(network.to(self.backend.device), task, head, self.backend)

    def _in_half_precision(self, network: Any, takes_types: bool) -> Any:
        """float16 is not checked: it fails by overflow, and the scorer repairs that by the row."""
        half = load_network(self.files, getattr(torch, self.backend.dtype), self.trusted)
        if self.backend.dtype == "bfloat16":
            probes = make_probes(self.fitter, 0, takes_types)
            gap = self._gap(self.stock_pass(half), probes, self._expected(network, probes))
            if not gap <= TOLERANCES["bfloat16"]:
                raise self._refusal(f"the stock pass is off by {gap:.0e}")
        return half

    def _refusal(self, reason: str) -> ModelError:
        name, dtype = self.files.name, self.backend.dtype
        return ModelError(f"{name} cannot be used in {dtype}: {reason}. Use dtype float32")

    def _gap(
        self, logits: Callable[[Batch], torch.Tensor], probes: Batch, expected: torch.Tensor
    ) -> float:
        """By whole rows: each number in an embedding is too small to show an error."""
        with self.backend.running():
            distances = (logits(probes) - expected).norm(dim=1)
            return float((distances / expected.norm(dim=1).clamp(min=1)).max())

    def _expected(self, network: Any, probes: Batch) -> torch.Tensor:
        """transformers' logits, one row at a time and so without padding."""
        stock = self.stock_pass(network)
        with self.backend.running():
            logits = torch.cat([stock(row) for row in probes.rows()])
        network.cpu()
        return logits

    @functools.cached_property
    def _answers(self) -> list[int]:
        return logit_score.read_answers(self.files)

    @functools.cached_property
    def _modules(self) -> Head:
        return head_of_modules(self.files, self.trusted, self.backend)
