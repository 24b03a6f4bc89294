"""The rows of the table, and their targets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from . import cases, ratios
from .figures import Record, RefusalError
from .plan import Plan
from .ratios import Figure, highest, lowest, mean
from .sizes import MIB


@dataclass(frozen=True)
class Target:
    name: str
    samples: Callable[[Record], list[Figure]]
    summary: Callable[[list[Figure]], Figure]
    bound: float
    is_ceiling: bool = False
    unit: str = "×"

    def measure(self, record: Record) -> Figure | None:
        samples = self.samples(record)
        return self.summary(samples) if samples else None

    def is_met(self, figure: Figure) -> bool:
        return figure.value <= self.bound if self.is_ceiling else figure.value >= self.bound


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    plan: Callable[[Plan], None]
    targets: tuple[Target, ...]

    @property
    def is_gpu(self) -> bool:
        return self.name.startswith("gpu")


def _speed(on_average: float, at_least: float | None = None) -> tuple[Target, ...]:
    floor = () if at_least is None else (Target("lowest", ratios.speedups, lowest, at_least),)
    return (Target("mean", ratios.speedups, mean, on_average), *floor)


def _limit(name: str, size: int, bound: float) -> Target:
    return Target(name, ratios.over_limit(size), highest, bound, is_ceiling=True)


def _collective(name: str, collective: str) -> Row:
    plan = partial(cases.on_gpus, collective=collective)
    return Row(f"gpu-{name}", name.capitalize(), plan, _speed(1.5, 1))


_GROWTH = (
    Target(
        "time per byte, over the first size's", ratios.time_per_byte, highest, 1.1, is_ceiling=True
    ),
    Target("growth of memory", ratios.memory_growth, highest, 1, is_ceiling=True, unit=" MiB"),
)

ROWS = (
    Row("gpu-plain", "Allreduce", cases.gpu_allreduce, _speed(2, 1.2)),
    Row(
        "gpu-graph",
        "Allreduce from a graph",
        partial(cases.gpu_allreduce, flags="-G 3"),
        _speed(1.5, 1),
    ),
    Row(
        "gpu-owned",
        "Allreduce on owned buffers, against symmetric windows",
        cases.gpu_owned,
        (*_speed(1.3, 0.9), _limit("256 MiB, over the copy limit", 256 * MIB, 1.1)),
    ),
    Row("gpu-drop-in", "Allreduce of the drop-in, by nccl-tests", cases.gpu_drop_in, _speed(1.8)),
    _collective("allgather", "all_gather"),
    _collective("reduce-scatter", "reduce_scatter"),
    _collective("broadcast", "broadcast"),
    _collective("alltoall", "alltoall"),
    _collective("sendrecv", "sendrecv"),
    Row("gpu-blocks", "Allreduce from 4 MiB, at equal blocks", cases.gpu_equal_blocks, _speed(1.3)),
    Row(
        "gpu-products",
        "Buckets of 25 MiB beside matrix products, at equal blocks",
        cases.gpu_products,
        (
            Target("buckets, lowest", ratios.speedups, lowest, 1),
            Target("products, lowest", ratios.product_speedups, lowest, 1),
        ),
    ),
    Row(
        "gpu-turns",
        "Allreduce on one GPU without MPS, up to 16 MiB",
        cases.gpu_turns,
        _speed(10, 10),
    ),
    Row("gpu-growth", "Allreduce from 256 MiB to 2.5 GiB", cases.gpu_growth, _GROWTH),
    Row("host-plain", "Allreduce", cases.host_allreduce, _speed(1.8, 1)),
    Row(
        "host-owned",
        "Allreduce on owned buffers",
        cases.host_owned,
        (*_speed(2.5), _limit("64 MiB, over the copy limit", 64 * MIB, 1.25)),
    ),
    Row(
        "host-halves",
        "BF16 and F16 sums, over the time of F32",
        cases.host_halves,
        (
            Target("mean", ratios.over_f32, mean, 1.3, is_ceiling=True),
            Target("highest", ratios.over_f32, highest, 1.3, is_ceiling=True),
        ),
    ),
    Row("host-growth", "Allreduce from 256 MiB to 2.5 GiB", cases.host_growth, _GROWTH),
)


def choose(words: list[str]) -> list[Row]:
    """The rows of these names, or all. `gpu` and `host` stand for theirs."""
    names = [word.strip().lower().replace("_", "-") for word in words]
    for name in names:
        if name not in ("gpu", "host", *(row.name for row in ROWS)):
            raise RefusalError(f"there is no row '{name}'; --help lists them")
    return [
        row for row in ROWS if not names or row.name in names or row.name.split("-")[0] in names
    ]
