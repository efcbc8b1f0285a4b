"""What a stage needs from Ray as it starts. The stages also work as plain objects, without it."""

import sys
from typing import Any

from raytok.distributed.gpus import has_gpu
from raytok.distributed.ray_internals import actor_history
from raytok.errors import JobError

FREE_RESTARTS = 4
SECONDS_PER_RESTART = 600  # a long job on spot machines earns more


def fetch(value: Any) -> Any:
    """Return the value, from Ray's object store if it is a reference."""
    if type(value).__name__ != "ObjectRef":
        return value
    import ray

    return ray.get(value)


def check_restarts() -> None:
    """Fail the job if this actor keeps dying, since Ray would restart it without end.

    A limit on a block's retries would not do: while a lost node is not yet known to be dead, the
    calls to it use any such limit up within a second.
    """
    ray = _running_ray()
    actor = ray and ray.get_runtime_context().get_actor_id()
    if not actor:
        return
    name, restarts, age = actor_history(actor)
    if restarts > FREE_RESTARTS + age // SECONDS_PER_RESTART:
        raise JobError(
            f"a {name} actor was killed {restarts} times in a "
            "short while: its node is out of memory, or a block crashes it"
        )


def holds_real_gpu() -> bool:
    """Whether Ray gave this actor a GPU that exists; a test cluster's are only logical."""
    ray = _running_ray()
    return bool(
        ray and ray.get_runtime_context().get_actor_id() and ray.get_gpu_ids() and has_gpu()
    )


def _running_ray() -> Any:
    ray = sys.modules.get("ray")
    return ray if ray and ray.is_initialized() else None
