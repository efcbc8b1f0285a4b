"""A job from files to a finished folder: plan it, claim the folder, run its steps, report."""

import functools
import logging
import os
import time
from typing import Any

from raytok.distributed.start import quiet_ray
from raytok.jobs import format_1
from raytok.jobs.failures import explained
from raytok.jobs.folder import claim
from raytok.jobs.job import Job
from raytok.jobs.plan import make_plan
from raytok.jobs.timeline import check_timeline, draw_timeline

log = logging.getLogger("raytok")


def run_job(
    command: str,
    input: str | os.PathLike[str] | None,
    output: str | os.PathLike[str],
    *,
    model: str | None = None,
    revision: str | None = None,
    address: str | None = None,
    overwrite: bool = False,
    timeline: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Do what the command `rerank`, `embed`, `tokenize` or `chunk` does, and return the report.

    Options are the command's flags, with underscores. `input` is None for a first-stage run.
    """
    started = time.monotonic()
    if timeline:
        check_timeline(timeline)
    score_stage = options.pop("score_stage", None)
    with explained():
        plan = make_plan(
            command,
            None if input is None else os.fspath(input),
            os.fspath(output),
            model,
            revision,
            options,
        )
        upgrade = functools.partial(format_1.upgrade, plan)
        with claim(plan.output, plan.identity(), overwrite, upgrade) as claimed:
            folder = claimed.folder
            if claimed.is_done:
                log.warning("Nothing to do: %s holds this job's finished output.", folder.root)
                folder.work.remove()
                return folder.report
            job = Job(plan, claimed, address, score_stage)
            with quiet_ray():
                report = job.run()
            report["seconds"] = time.monotonic() - started
            folder.finish(report)
    if timeline:
        draw_timeline(job.spans, timeline)
    return report
