"""What a stage needs from Ray as it starts. The stages also work as plain objects, without it."""

import sys
from typing import Any

from raytok.errors import JobError
from raytok.ray_runtime import count_gpus

MOST_RESTARTS = 10


def fetch(value: Any) -> Any:
    """Return the value, from Ray's object store if it is a reference."""
    if type(value).__name__ != "ObjectRef":
        return value
    import ray

    return ray.get(value)


def check_restarts() -> None:
    """Ray restarts an actor without end, even one that dies as it loads. Make that an error."""
    ray = _running_ray()
    actor = ray and ray.get_runtime_context().get_actor_id()
    if actor and ray._private.state.actors(actor)["NumRestarts"] > MOST_RESTARTS:
        raise JobError(f"an actor died over {MOST_RESTARTS} times; its node may be out of memory")


def holds_real_gpu() -> bool:
    """Whether Ray gave this actor a GPU that exists; a test cluster's are only logical."""
    ray = _running_ray()
    return bool(
        ray and ray.get_runtime_context().get_actor_id() and ray.get_gpu_ids() and count_gpus()
    )


def _running_ray() -> Any:
    ray = sys.modules.get("ray")
    return ray if ray and ray.is_initialized() else None
