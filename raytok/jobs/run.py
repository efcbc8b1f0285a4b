"""A job from files to a finished folder: plan, stage, first pass, export, report."""

import logging
import os
import time
from typing import Any

from raytok.distributed.start import quiet_ray
from raytok.jobs.failures import explained
from raytok.jobs.folder import claim
from raytok.jobs.plan import make_plan
from raytok.jobs.timeline import check_timeline, draw_timeline
from raytok.options import DEFAULT_MODEL

log = logging.getLogger("raytok")


def run_job(
    command: str,
    input: str | os.PathLike[str] | None,
    output: str | os.PathLike[str],
    *,
    model: str = DEFAULT_MODEL,
    revision: str | None = None,
    address: str | None = None,
    overwrite: bool = False,
    timeline: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Do what `raytok rerank` or `raytok tokenize` does, and return the report.

    Options are the command's flags, with underscores. `input` is None for a first-stage run.
    """
    started = time.monotonic()
    if timeline:
        check_timeline(timeline)
    stages = {name: options.pop(name) for name in ("score_stage",) if name in options}
    with explained():
        plan = make_plan(
            command,
            None if input is None else os.fspath(input),
            os.fspath(output),
            model,
            revision,
            options,
        )
        with claim(plan.output, plan.identity(), overwrite) as folder:
            if folder.finished:
                log.warning("Nothing to do: %s holds this job's finished output.", folder.root)
                folder.work.remove()
                return folder.report
            from raytok.jobs.passes import run_passes  # it loads Ray

            with quiet_ray():
                report, spans = run_passes(plan, folder, address, stages)
            report["seconds"] = time.monotonic() - started
            folder.finish(report)
    if timeline:
        draw_timeline(spans, timeline)
    return report
