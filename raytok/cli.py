"""The `raytok` command. It loads nothing heavy until the arguments are good."""

import argparse
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from raytok import DEFAULT_MODEL
from raytok.errors import RaytokError
from raytok.jobs.options import INPUT_FORMATS, OUTPUT_FORMATS, QUOTINGS
from raytok.options import ACTIVATIONS, DTYPES

N: dict[str, Any] = {"type": int, "metavar": "N"}
NAME: dict[str, Any] = {"metavar": "NAME"}
EXAMPLES = """examples:
  raytok rerank pairs.parquet out/
  raytok rerank 'logs/*.jsonl.gz' out/ --top-k 10 --drop-text
  raytok rerank --queries q.jsonl --corpus c.jsonl --run bm25.trec out/ --output-format trec

After a failure or Ctrl-C, the same command resumes."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"raytok: {message} (see {self.prog} --help)\n")


def build_parser() -> Parser:
    parser = Parser(prog="raytok", description="Rerank and tokenize files of candidates, on Ray.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    summaries = {
        "rerank": "score (query, document) pairs with a cross-encoder",
        "tokenize": "add a model's token ids to pairs or texts",
        "doctor": "show the pages, SIMD level, devices and engine that raytok gets here",
    }
    for name, summary in summaries.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=summary.capitalize() + ".",
            usage=f"raytok {name} {'' if name == 'doctor' else '[INPUT] OUTPUT '}[options]",
            epilog=EXAMPLES if name == "rerank" else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
        )
        command.add_argument(
            "--model", **NAME, help=f"hub name or folder (default: {DEFAULT_MODEL})"
        )
        command.add_argument("--revision", **NAME, help="a branch, tag or commit on the hub")
        command.add_argument(
            "--verbose", action="store_true", help="show Ray's logs and tracebacks"
        )
        if name != "doctor":
            _add_job_arguments(command, reranks=name == "rerank")
    return parser


def _add_job_arguments(command: argparse.ArgumentParser, reranks: bool) -> None:
    command.add_argument(
        "paths", nargs="+", metavar="[INPUT] OUTPUT",
        help="a file, folder, glob or URI of Parquet, JSON Lines, CSV or TSV; then a folder or URI",
    )  # fmt: skip
    add = command.add_argument_group("input").add_argument
    add("--query-column", **NAME, help="default: query")
    add("--document-column", **NAME, help="a text or a list of candidates (default: document)")
    if not reranks:
        add("--text-column", **NAME, help="tokenize this column alone, not pairs")
    add("--query-id-column", **NAME, help="default: query_id or qid, if there is one")
    add("--document-id-column", **NAME, help="default: doc_id or the like, if there is one")
    add("--input-format", choices=INPUT_FORMATS, help="default: by the file's ending")
    add("--delimiter", metavar="CHAR", type=lambda text: text.replace("\\t", "\t"), help="of a CSV")
    add("--quoting", choices=QUOTINGS, help="whether quotation marks enclose cells or are text")
    add("--encoding", **NAME, help="of a text file (default: UTF-8)")
    add("--columns", metavar="A,B,...", help="column names for a CSV or TSV without a header")

    add = command.add_argument_group("a first-stage run, in place of INPUT").add_argument
    add("--queries", metavar="PATH", help="BEIR's queries.jsonl, or a TSV of id and text")
    add("--corpus", metavar="PATH", help="BEIR's corpus.jsonl, or a TSV of id and text")
    add("--run", metavar="PATH", help="a TREC run")

    add = command.add_argument_group("output").add_argument
    add("--output-format", choices=OUTPUT_FORMATS[: 2 + reranks], help="default: parquet")
    if reranks:
        add("--top-k", **N, help="keep each query's N best rows, and add their rank")
        add("--score-column", **NAME, help="default: score")
        add("--rank-column", **NAME, help="default: rank")
    add("--drop-text", action="store_true", help="leave the texts out of the output")
    add("--overwrite", action="store_true", help="replace another job's results in OUTPUT")
    add("--timeline", metavar="FILE.png", help="draw when each actor was busy")

    add = command.add_argument_group("tokens").add_argument
    add("--max-length", **N, help="tokens in a pair (default: the model's limit)")
    add("--max-query-tokens", **N, help="cut the query to this first")
    add("--max-document-tokens", **N, help="cut the document to this first")
    add("--windows", **N, help="score up to N windows of a long document; the best counts")
    add("--window-overlap", **N, help="tokens that two windows share (default: a quarter)")
    add(
        "--no-control-tokens", dest="control_tokens", action="store_false",
        help="text such as </s> never gives a control id",
    )  # fmt: skip

    if reranks:
        add = command.add_argument_group("scoring").add_argument
        add(
            "--device",
            choices=("auto", "cpu", "cuda"),
            help="auto: GPU, unless this machine has none",
        )
        add("--dtype", choices=DTYPES, help="auto: float16 on a GPU, float32 on a CPU")
        add("--activation", choices=ACTIVATIONS, help="none gives raw logits (default: model)")
        add("--label", **NAME, help="the label that is the score, if the model has several")
        add("--token-budget", **N, help="tokens in one forward pass")
        add("--trust-remote-code", action="store_true", help="let the model run its own code")

    add = command.add_argument_group("Ray").add_argument
    add("--address", help="join this cluster (default: $RAY_ADDRESS, else start Ray on loopback)")
    add("--tokenizers", **N, help="tokenizer actors (default: as needed)")
    if reranks:
        add("--scorers", **N, help="scoring actors (default: one for each GPU)")
        add("--block-rows", **N, help="rows that an actor takes at a time")


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    known, rest = parser.parse_known_args(argv)
    arguments = vars(known)
    # argparse takes positional arguments only in one run; a flag may stand between these two.
    paths = [*arguments.pop("paths", []), *rest]
    if len(paths) > (0 if known.command == "doctor" else 2) or any(p.startswith("-") for p in rest):
        parser.error(f"unexpected arguments: {' '.join(rest or paths[2:])}; quote a glob")
    command, verbose = arguments.pop("command"), arguments.pop("verbose", False)
    _set_up_logs(verbose)
    try:
        if command == "doctor":
            from raytok.doctor import diagnose

            print(diagnose(**arguments))
            return 0
        from raytok.jobs.report import describe
        from raytok.jobs.run import run_job

        print(
            describe(run_job(command, paths[0] if len(paths) > 1 else None, paths[-1], **arguments))
        )
        return 0
    except RaytokError as error:
        if verbose:
            raise
        print(f"raytok: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("raytok: interrupted; the same command resumes", file=sys.stderr)
        return 128 + signal.SIGINT


def _set_up_logs(verbose: bool) -> None:
    logging.getLogger("raytok").handlers = [logging.StreamHandler()]
    logging.getLogger("raytok").setLevel(logging.DEBUG if verbose else logging.INFO)
    if not verbose:
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
        warnings.simplefilter("ignore")
