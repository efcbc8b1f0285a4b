"""The commands' flags, made from the option classes."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Any, NoReturn

from raytok.jobs.job_options import InputOptions, OutputOptions
from raytok.options import DEFAULT_MODEL, Options, PoolOptions, ScoreOptions, TokenOptions

SUMMARIES = {
    "rerank": "score (query, document) pairs with a cross-encoder",
    "tokenize": "add a model's token ids to pairs or texts",
    "doctor": "show the pages, SIMD level, devices and engine that raytok gets here",
}
# Each job's option classes, by their heading in --help.
JOB_OPTIONS: dict[str, dict[str, type[Options]]] = {
    "rerank": {
        "input": InputOptions,
        "output": OutputOptions,
        "tokens": TokenOptions,
        "scoring": ScoreOptions,
        "actors": PoolOptions,
    },
    "tokenize": {
        "input": InputOptions,
        "output": OutputOptions,
        "tokens": TokenOptions,
        "actors": PoolOptions,
    },
}
EXAMPLES = """examples:
  raytok rerank pairs.parquet out/
  raytok rerank 'logs/*.jsonl.gz' out/ --top-k 10 --drop-text
  raytok rerank --queries q.jsonl --corpus c.jsonl --run bm25.trec out/ --output-format trec

After a failure or Ctrl-C, the same command resumes."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"raytok: {message} (see {self.prog} --help)\n")


class Once(argparse.Action):
    """Stores a value, and refuses a second one."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
        if hasattr(namespace, self.dest):
            parser.error(f"{flag} is given twice")
        setattr(namespace, self.dest, value)


class Version(argparse.Action):
    def __call__(self, parser: Any, *_: Any, **__: Any) -> None:
        import importlib.metadata

        print(f"raytok {importlib.metadata.version('raytok')}")
        parser.exit()


def parse_arguments(argv: Sequence[str] | None) -> dict[str, Any]:
    """`command`, and the keyword arguments of its function."""
    parser = build_parser()
    known, rest = parser.parse_known_args(argv)
    arguments = vars(known)
    parser.prog = f"raytok {known.command}"
    if unknown := [word for word in rest if word.startswith("-")]:
        parser.error(f"{known.command} has no flag {unknown[0].partition('=')[0]}")
    # argparse takes positional arguments only in one run; a flag may stand between these two.
    paths = [*arguments.pop("paths", []), *rest]
    if known.command not in JOB_OPTIONS:
        if paths:
            parser.error(f"{known.command} takes no path, but got {paths[0]}")
        return arguments
    has_run = arguments.keys() & {"queries", "corpus", "run"}
    if len(paths) > 2:
        parser.error(f"unexpected arguments: {' '.join(paths[2:]):.200}; quote a glob")
    if len(paths) == 1 and not has_run:
        parser.error(f"the output is missing: name a folder for it after the input {paths[0]}")
    return arguments | {"input": paths[0] if len(paths) == 2 else None, "output": paths[-1]}


def build_parser() -> Parser:
    parser = Parser(prog="raytok", description="Rerank and tokenize files of candidates, on Ray.")
    parser.add_argument(
        "--version", action=Version, nargs=0, default=argparse.SUPPRESS, help="show the version"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in SUMMARIES.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=summary.capitalize() + ".",
            usage=f"raytok {name} {'[INPUT] OUTPUT ' if name in JOB_OPTIONS else ''}[options]",
            epilog=EXAMPLES if name == "rerank" else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
        )
        command.register("action", None, Once)
        add = command.add_argument
        add("--model", metavar="NAME", help=f"hub name or folder (default: {DEFAULT_MODEL})")
        add("--revision", metavar="NAME", help="a branch, tag or commit on the hub")
        add("--verbose", action="store_true", help="show Ray's logs and tracebacks")
        if name in JOB_OPTIONS:
            _add_job_flags(command, name)
    return parser


def _add_job_flags(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument
    add(
        "paths",
        nargs="+",
        metavar="[INPUT] OUTPUT",
        help="a file, folder, glob or URI of Parquet, JSON Lines, CSV or TSV; then a folder or URI",
    )
    add("--address", help="join this cluster (default: $RAY_ADDRESS, else start Ray on loopback)")
    add("--overwrite", action="store_true", help="replace another job's results in OUTPUT")
    add("--timeline", metavar="FILE.png", help="draw when each actor was busy")
    for heading, kind in JOB_OPTIONS[name].items():
        group = command.add_argument_group(heading)
        for field in dataclasses.fields(kind):
            only = field.metadata["option"].commands
            if not only or name in only:
                flag, arguments = _flag(field)
                group.add_argument(flag, dest=field.name, **arguments)


def _flag(field: dataclasses.Field) -> tuple[str, dict[str, Any]]:
    declared, name = field.metadata["option"], field.name.replace("_", "-")
    arguments: dict[str, Any] = {"help": declared.help}
    if field.default is True:
        return f"--no-{name}", arguments | {"action": "store_false"}
    if field.default is False:
        arguments["action"] = "store_true"
    elif declared.choices:
        arguments["choices"] = declared.choices
    elif declared.least is not None:
        arguments |= {"type": int, "metavar": "N"}
    elif declared.metavar == "CHAR":  # a tab is hard to type
        arguments |= {"type": lambda text: text.replace("\\t", "\t"), "metavar": "CHAR"}
    else:
        arguments["metavar"] = declared.metavar
    return f"--{name}", arguments
