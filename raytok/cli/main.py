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
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        if command == "doctor":
            from raytok.cli.doctor import diagnose

            print(diagnose(**arguments))
            return 0
        from raytok.distributed.liveness import when_ray_is_lost
        from raytok.jobs.report import describe
        from raytok.jobs.run import run_job

        with when_ray_is_lost(_give_up):
            print(describe(run_job(command, **arguments)))
        return 0
    except RaytokError as error:
        if verbose:
            raise
        print(f"raytok: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as error:
        print("raytok: interrupted; the same command resumes", file=sys.stderr)
        return 128 + (signal.SIGTERM if error.args == (signal.SIGTERM,) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, before)


def _give_up() -> None:
    print("raytok: Ray has ended; the same command resumes", file=sys.stderr, flush=True)
    os._exit(1)


def _terminate(number: int, frame: object) -> None:
    raise KeyboardInterrupt(number)


def _set_up_logs(verbose: bool) -> None:
    logging.getLogger("raytok").handlers = [logging.StreamHandler()]
    logging.getLogger("raytok").setLevel(logging.DEBUG if verbose else logging.INFO)
    if not verbose:
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
        warnings.simplefilter("ignore")
