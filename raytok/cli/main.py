"""Runs a command, and turns its failure into one line."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from raytok.cli.flags import parse_arguments
from raytok.errors import RaytokError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    command, verbose = arguments.pop("command"), arguments.pop("verbose", False)
    _set_up_logs(verbose)
    try:
        if command == "doctor":
            from raytok.cli.doctor import diagnose

            print(diagnose(**arguments))
            return 0
        from raytok.jobs.report import describe
        from raytok.jobs.run import run_job

        print(describe(run_job(command, **arguments)))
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
