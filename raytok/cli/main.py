"""Runs a command, and turns its failure into one line."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from raytok.cli.flags import build_parser
from raytok.errors import RaytokError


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
            from raytok.cli.doctor import diagnose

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
