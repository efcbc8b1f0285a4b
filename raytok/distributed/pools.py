"""How many actors each stage gets, and what they reserve.

Ray Data's reads and writes need a whole free CPU: actors that reserve them all hang the job. So
actors share at most the CPUs beyond the first, and a scorer on a GPU reserves none.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import ray

from raytok.distributed.gpus import has_gpu
from raytok.distributed.ray_internals import count_cpus, count_gpus, is_embedded, launcher_config
from raytok.errors import InputError
from raytok.options import PoolOptions

BLOCK_ROWS = {"cpu": 64, "cuda": 4096}  # seconds of work on a CPU; far above Ray's 10 ms on a GPU
GPU_BLOCK_BYTES = 16 << 20
CORES_PER_SCORER = 8  # one forward pass gains little from more
CLUSTER_SCORER_CORES = 2
GPUS_PER_TOKENIZER = 8
SMALL_CLUSTER_CPUS = 8
MOST_ACTORS = 256  # of a pool whose cluster states no limit


@dataclass(frozen=True)
class Pool:
    least: int
    most: int
    num_cpus: float
    num_gpus: int = 0
    threads: int = 1
    calls: int = 1  # at once: a second block queues on the GPU behind the first

    def arguments(self) -> dict[str, Any]:
        """The arguments of `map_batches` for this pool."""
        strategy = ray.data.ActorPoolStrategy(
            min_size=self.least,
            max_size=self.most,
            max_concurrent_calls_per_actor=self.calls,
            enable_true_multi_threading=self.calls > 1,
            max_tasks_in_flight_per_actor=2 * self.calls + 2,
        )
        gpus = {"num_gpus": self.num_gpus} if self.num_gpus else {}
        return {"compute": strategy, "num_cpus": self.num_cpus, **gpus}


@dataclass(frozen=True)
class Capacity:
    """What a cluster can have. Unless it is `bounded`, nodes may add to that."""

    cpus: float
    gpus: float
    gpus_now: float
    embedded: bool
    bounded: bool = True

    def check(self, actors: int | None, name: str, room: float, unit: str) -> None:
        if self.bounded and (actors or 1) > room:
            raise InputError(f"{actors or 1} {name} can never fit {room:g} {unit}")


def read_capacity() -> Capacity:
    """Of the Ray that runs; or, if none does, of the one that would start on this machine."""
    if not ray.is_initialized():
        gpus = count_gpus()
        return Capacity(count_cpus(), gpus, gpus, True)
    cpus, gpus = (ray.cluster_resources().get(name, 0) for name in ("CPU", "GPU"))
    if is_embedded():
        return Capacity(cpus, gpus, gpus, True)
    if most := _launcher_limits():
        return Capacity(max(cpus, most[0]), max(gpus, most[1]), gpus, False)
    return Capacity(cpus or MOST_ACTORS, max(gpus, MOST_ACTORS), gpus, False, bounded=False)


def _launcher_limits() -> list[float]:
    """The most CPUs and GPUs, if this is the head of a cluster that Ray's launcher started."""
    config = launcher_config()
    kinds = config.get("available_node_types", {}).values()
    if not kinds or not all(kind.get("resources") for kind in kinds):
        return []
    counts = [kind.get("max_workers", config.get("max_workers", MOST_ACTORS)) for kind in kinds]
    return [
        sum(n * kind["resources"].get(name, 0) for n, kind in zip(counts, kinds, strict=True))
        for name in ("CPU", "GPU")
    ]


def block_rows(device: str, dtype: str) -> int:
    """A CPU's faster precisions take more, or the cost of a block would show."""
    return BLOCK_ROWS[device] * (4 if device == "cpu" and dtype in ("bfloat16", "int8") else 1)


def device_kind(device: str, capacity: Capacity) -> str:
    if device.startswith("cuda:"):
        raise InputError(f"device is {device!r}, but Ray assigns the GPUs: use cuda")
    if device == "cpu":
        return "cpu"
    if capacity.embedded and not capacity.gpus:
        has_gpu()  # Ray takes a broken GPU for none
        if device == "auto":
            return "cpu"
    if not capacity.gpus:
        raise InputError("this Ray has no GPU and cannot add one; device cpu scores without")
    return "cuda"


def size_tokenizers(options: PoolOptions, capacity: Capacity, wanted: float) -> Pool:
    """Up to `wanted` actors, on half the CPUs at most, as reading and writing cost as much."""
    spare = max(capacity.cpus - 1, 0)
    capacity.check(options.tokenizers, "tokenizers", max(capacity.cpus, 1), "CPUs")
    most = options.tokenizers or max(1, int(min(wanted, capacity.cpus / 2, MOST_ACTORS)))
    return Pool(options.tokenizers or 1, most, _share(spare, most, 1))


def size_first_stage(options: PoolOptions, capacity: Capacity) -> Pool:
    """Tokenizers that a model's pools may follow in the same Dataset.

    Those count on every spare CPU of one machine or of a small cluster: these reserve none there.
    """
    pool = size_tokenizers(options, capacity, math.inf)
    crowded = capacity.embedded or capacity.cpus < SMALL_CLUSTER_CPUS
    return dataclasses.replace(pool, num_cpus=0) if crowded else pool


def size_reranking(options: PoolOptions, device: str, capacity: Capacity) -> tuple[Pool, Pool]:
    """Return the tokenizers' pool and the scorers'."""
    room, unit = (capacity.gpus, "GPUs") if device == "cuda" else (capacity.cpus, "CPUs")
    capacity.check(options.scorers, "scorers", room, unit)
    if device == "cuda":
        most = options.scorers or int(min(room, MOST_ACTORS))
        least = options.scorers or (most if capacity.embedded else 1)
        tokenizers = size_tokenizers(options, capacity, math.ceil(most / GPUS_PER_TOKENIZER))
        return tokenizers, Pool(least, most, 0, num_gpus=1, calls=2)
    tokenizers = size_tokenizers(options, capacity, 1)
    tokenizers = dataclasses.replace(tokenizers, num_cpus=tokenizers.num_cpus / 4)
    spare = capacity.cpus - 1 - tokenizers.most * tokenizers.num_cpus
    if capacity.embedded:  # tokenizing is a thousandth of the work, so scorers use every core
        count = options.scorers or math.ceil(room / CORES_PER_SCORER)
        threads = max(1, int(room // count))
        return tokenizers, Pool(count, count, _share(spare, count, threads), threads=threads)
    threads = int(min(CLUSTER_SCORER_CORES, room))
    most = options.scorers or max(1, int(min(spare / threads, MOST_ACTORS)))
    return tokenizers, Pool(
        options.scorers or 1, most, _share(spare, most, threads), threads=threads
    )


def _share(cpus: float, actors: int, most: int) -> float:
    share = min(max(cpus, 0) / actors, most)
    return int(share) if share >= 1 else math.floor(share * 100) / 100
