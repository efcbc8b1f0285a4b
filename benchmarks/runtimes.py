"""Pairs a second on one core: Reranker against ONNX Runtime and OpenVINO, in each precision.

It runs in an environment that has runtimes.txt. raytok is timed from texts; the peers get ids,
and each counts at the better of one pair at a time and a whole call as a padded batch.
Errors are in logits, against transformers' float32 pass.
"""

import argparse
import functools
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder

import raytok
from benchmarks.common import best_time, print_table, read_candidates

# OpenVINO and NNCF send usage statistics when they are imported, unless these are set.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")

Pairs = list[tuple[str, str]]
Feed = dict[str, np.ndarray]
DTYPES = ("float32", "bfloat16", "int8")
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
XLM_R_LARGE = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 16,
    "num_hidden_layers": 24,
}


def read_calls(folder: Path, first: int, queries: int, depth: int) -> list[Pairs]:
    """The top `depth` candidates of each of some queries."""
    columns = read_candidates(folder)
    by_query: dict[str, Pairs] = {}
    for id, *pair in zip(columns["query_id"], columns["query"], columns["document"], strict=True):
        by_query.setdefault(id, []).append((pair[0], pair[1]))
    return [pairs[:depth] for pairs in list(by_query.values())[first : first + queries]]


def save_large_shape(model: str, folder: Path) -> str:
    """Random weights, with the model's vocabulary."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(model, **XLM_R_LARGE)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    for path in raytok.Tokenizer.from_pretrained(model).files.tokenizer_path.parent.glob("token*"):
        shutil.copy(path, folder)
    return str(folder)


class Exported(torch.nn.Module):
    """transformers' model, also saved for the peers at `path`."""

    def __init__(self, model: str, example: Feed, path: Path, kind: Any = None) -> None:
        super().__init__()
        kind = kind or transformers.AutoModelForSequenceClassification
        self.network, self.path = kind.from_pretrained(model, dtype=torch.float32), path
        torch.onnx.export(
            self.eval().requires_grad_(False),
            tuple(map(torch.tensor, example.values())),
            path,
            input_names=list(INPUTS),
            dynamic_axes={name: {0: "rows", 1: "tokens"} for name in INPUTS},
            dynamo=False,
        )

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.network(**dict(zip(INPUTS, inputs, strict=True)))[0]


def load_openvino(path: Path, dtype: str, calibration: list[Feed]) -> Callable[[Feed], Any]:
    import nncf
    import openvino

    core = openvino.Core()
    graph = core.read_model(path)
    if dtype == "int8":
        graph = nncf.quantize(
            graph,
            nncf.Dataset(calibration),
            model_type=nncf.ModelType.TRANSFORMER,
            ignored_scope=nncf.IgnoredScope(types=["Gather"]),  # XLM-R's tables fail in int8
        )
    hint = {"float32": {"INFERENCE_PRECISION_HINT": "f32"}}.get(dtype, {})  # else it takes bfloat16
    compiled = core.compile_model(graph, "CPU", {"INFERENCE_NUM_THREADS": 1, **hint})
    return lambda feed: compiled(feed)[0]


def load_onnxruntime(path: Path, dtype: str) -> Callable[[Feed], Any]:
    import onnxruntime
    from onnxruntime import quantization

    if dtype == "int8":
        source, path = path, path.with_stem("int8")
        quantization.quantize_dynamic(source, path, per_channel=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings)
    return lambda feed: session.run(None, feed)[0]


def run_each(function: Callable[[Any], Any], inputs: list[Any]) -> np.ndarray:
    return np.concatenate([np.ravel(function(each)) for each in inputs])


def compare(arguments: argparse.Namespace, work: Path) -> Iterator[list[Any]]:
    model = save_large_shape(arguments.model, work) if arguments.large else arguments.model
    tokenizer, length = raytok.Tokenizer.from_pretrained(model), arguments.max_length

    def feed(pairs: Pairs) -> Feed:
        batch = tokenizer.encode_batch(*zip(*pairs, strict=True), max_length=length)
        return dict(zip(INPUTS, batch.to_padded(), strict=True))

    first, sizes = arguments.first_query, (arguments.queries, arguments.depth)
    calls, others = (read_calls(arguments.candidates, at, *sizes) for at in (first, first + 50))
    singles, calibration = ([feed([p]) for call in each for p in call] for each in (calls, others))
    exported = Exported(model, singles[0], work / "model.onnx")
    expected = run_each(lambda one: exported(*map(torch.tensor, one.values())), singles)
    for dtype in arguments.dtypes:
        peers = {"OpenVINO": load_openvino(exported.path, dtype, calibration)}
        if dtype != "bfloat16":
            peers["ONNX Runtime"] = load_onnxruntime(exported.path, dtype)
        ours = raytok.Reranker(
            model, device="cpu", dtype=dtype, activation="none", max_length=length
        )
        engines = [("raytok", functools.partial(run_each, ours.predict, calls))] + [
            (name, functools.partial(run_each, peer, feeds))
            for name, peer in peers.items()
            for feeds in (singles, list(map(feed, calls)))
        ]
        if dtype == "float32" and arguments.chart:
            encoder = CrossEncoder(model, max_length=length, activation_fn=torch.nn.Identity())
            engines += [
                ("CrossEncoder", functools.partial(run_each, predict, calls))
                for predict in (functools.partial(encoder.predict, batch_size=n) for n in (1, 4))
            ]
        errors = [np.abs(engine() - expected).mean() for _, engine in engines]  # and a warm-up
        results = {name: (0.0, 0.0) for name, _ in engines}
        for _ in range(arguments.runs):  # in turns, so that a noisy minute hits them all
            for (name, engine), error in zip(engines, errors, strict=True):
                results[name] = max(results[name], (len(singles) / best_time(engine, 1), error))
        for name, (rate, error) in results.items():
            yield [dtype, name, rate, results["raytok"][0] / rate, float(error)]


def draw(rows: list[list[Any]], model: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes, rows = figure.subplots(), sorted(rows, key=lambda row: (DTYPES.index(row[0]), row[2]))
    colours = ["C0" if engine == "raytok" else "silver" for _, engine, *_ in rows]
    bars = axes.barh(
        [f"{row[1]}, {row[0]}" for row in rows], [row[2] for row in rows], color=colours
    )
    axes.bar_label(bars, fmt="%.0f", padding=3)
    axes.invert_yaxis()
    axes.set_title(f"Pairs a second on one core: {Path(model).name}", loc="left")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("candidates", type=Path, help="a BEIR folder with a run")
    parser.add_argument("--model", default=raytok.DEFAULT_MODEL)
    parser.add_argument("--large", action="store_true", help="give it XLM-R large's layers")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--first-query", type=int, default=200)
    parser.add_argument("--queries", type=int, default=3, help="each is one call")
    parser.add_argument("--depth", type=int, default=20, help="documents in a call")
    parser.add_argument("--max-length", type=int, default=512)
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--chart", type=Path, help="draw them, with CrossEncoder at its best too")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as work:
        rows = list(compare(arguments, Path(work)))
    print_table(["precision", "engine", "pairs/s", "raytok's lead", "mean error"], rows)
    if arguments.chart:
        draw(rows, arguments.model, arguments.chart)


if __name__ == "__main__":
    main()
