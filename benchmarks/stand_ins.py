"""Stages for benchmarks only: other tokenizers in raytok's place, and a simulated device."""

import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

import raytok
from benchmarks.common import PEERS
from benchmarks.engines import load_tokenizers
from raytok.tokenizing.token_rows import TokenRows


class PeerStage:
    """Adds `input_ids` (and `pair_start`) with tokenizers 1.x or AutoTokenizer."""

    def __init__(self, name: str, path: str, columns: list[str]) -> None:
        self._columns, self._auto = columns, name == "AutoTokenizer"
        if self._auto:
            from transformers import AutoTokenizer

            self._tokenizer = AutoTokenizer.from_pretrained(Path(path).parent)
        else:
            sys.path.insert(0, str(next(PEERS.glob("lib/*/site-packages"))))
            self._tokenizer = load_tokenizers(path, max_length=512)

    def __call__(self, table: pa.Table) -> pa.Table:
        sides = [table[name].to_pylist() for name in self._columns]
        if self._auto:
            rows = self._tokenizer(*sides, truncation=True, return_attention_mask=False).input_ids
            return table.append_column("input_ids", pa.array(rows, pa.list_(pa.int32())))
        texts = list(zip(*sides, strict=True)) if len(sides) > 1 else sides[0]
        rows = [np.from_dlpack(row.ids_dlpack) for row in self._tokenizer.encode_batch(texts)]
        offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        table = table.append_column(
            "input_ids", pa.ListArray.from_arrays(offsets, np.concatenate(rows).astype(np.int32))
        )
        return (
            table.append_column("pair_start", pa.repeat(3, len(table))) if len(sides) > 1 else table
        )


class SleepingDevice:
    """Works through a queue at a fixed number of tokens a second, and computes nothing."""

    def __init__(self, rate: float) -> None:
        self._rate, self._free, self._lock = rate, 0.0, threading.Lock()
        self.description = {
            "device": "simulated",
            "dtype": "-",
            "path": "no",
            "path_reason": f"it sleeps for {rate:,.0f} tokens/s",
        }

    def submit(self, rows: TokenRows) -> Callable[[], Any]:
        tokens = int(rows.lengths.sum())
        with self._lock:
            started = max(time.time(), self._free)
            done = self._free = started + tokens / self._rate

        def result() -> Any:
            time.sleep(max(0, done - time.time()))
            return SimpleNamespace(
                values=np.zeros(len(rows), np.float32), tokens=tokens, padding=0, started=started
            )

        return result


def sleeping_stage(rate: float) -> type[raytok.ScoreStage]:
    class SleepingStage(raytok.ScoreStage):
        def load_runner(self, *_: Any) -> SleepingDevice:
            return SleepingDevice(rate)

    return SleepingStage
