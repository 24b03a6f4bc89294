"""The rows of the table: what each measures, and the statistics that it shows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from . import cases, ratios
from .figures import Record, RefusalError
from .plan import Plan
from .ratios import Figure, highest, lowest, mean
from .sizes import MIB, show_size


@dataclass(frozen=True)
class Statistic:
    name: str
    samples: Callable[[Record], list[Figure]]
    summary: Callable[[list[Figure]], Figure]
    unit: str = "×"

    def measure(self, record: Record) -> Figure | None:
        samples = self.samples(record)
        return self.summary(samples) if samples else None


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    plan: Callable[[Plan], None]
    statistics: tuple[Statistic, ...]

    @property
    def is_gpu(self) -> bool:
        return self.name.startswith("gpu")


_SPEED = (Statistic("mean", ratios.speedups, mean), Statistic("lowest", ratios.speedups, lowest))
_OVER_BEST = (
    Statistic("mean", ratios.over_best_peer, mean),
    Statistic("lowest", ratios.over_best_peer, lowest),
)
_GROWTH = (
    Statistic("time per byte over the first size's", ratios.time_per_byte, highest),
    Statistic("growth of memory", ratios.memory_growth, highest, unit=" MiB"),
)


def _limit(size: int) -> Statistic:
    name = f"time at {show_size(size)} over the copy limit"
    return Statistic(name, ratios.over_limit(size), highest)


def _collective(name: str, collective: str) -> Row:
    plan = partial(cases.on_gpus, collective=collective)
    return Row(f"gpu-{name}", name.capitalize(), plan, _SPEED)


ROWS = (
    Row("gpu-plain", "Allreduce", cases.gpu_allreduce, _SPEED),
    Row("gpu-graph", "Allreduce from a graph", partial(cases.gpu_allreduce, flags="-G 3"), _SPEED),
    Row(
        "gpu-owned",
        "Allreduce on owned buffers, against symmetric windows",
        cases.gpu_owned,
        (*_SPEED, _limit(256 * MIB)),
    ),
    Row("gpu-drop-in", "Allreduce of the drop-in, by nccl-tests", cases.gpu_drop_in, _SPEED),
    _collective("allgather", "all_gather"),
    _collective("reduce-scatter", "reduce_scatter"),
    _collective("broadcast", "broadcast"),
    _collective("alltoall", "alltoall"),
    _collective("sendrecv", "sendrecv"),
    Row(
        "gpu-random",
        "200 random cases, from 8 B to 64 MiB",
        cases.gpu_random,
        (
            Statistic("mean", ratios.drawn_speedups, mean),
            Statistic("lowest", ratios.drawn_speedups, lowest),
        ),
    ),
    Row("gpu-blocks", "Allreduce from 4 MiB, at equal blocks", cases.gpu_equal_blocks, _SPEED),
    Row(
        "gpu-products",
        "Buckets of 25 MiB beside matrix products, at equal blocks",
        cases.gpu_matmul,
        (
            Statistic("lowest for buckets", ratios.speedups, lowest),
            Statistic("lowest for products", ratios.product_speedups, lowest),
        ),
    ),
    Row(
        "gpu-turns", "Allreduce on one GPU without MPS, up to 16 MiB", cases.gpu_time_sliced, _SPEED
    ),
    Row(
        "gpu-pcie",
        "Allreduce through host memory",
        partial(cases.through_host, calls={"F32": "all_reduce"}),
        _SPEED,
    ),
    Row(
        "gpu-pcie-calls",
        "Five other calls through host memory",
        partial(cases.through_host, calls=cases.PCIE_CALLS),
        (*_SPEED, Statistic("lowest mean of a call", ratios.variant_means, lowest)),
    ),
    Row("gpu-growth", "Allreduce from 256 MiB to 2.5 GiB", cases.gpu_growth, _GROWTH),
    Row("host-calls", "Eight calls, from 64 B to 16 MiB", cases.host_calls, _OVER_BEST),
    Row("host-plain", "Allreduce", cases.host_allreduce, _SPEED),
    Row("host-owned", "Allreduce on owned buffers", cases.host_owned, (*_SPEED, _limit(64 * MIB))),
    Row(
        "host-queued",
        "Allreduce on a stream, against `MPI_Iallreduce`",
        cases.host_queued,
        _OVER_BEST,
    ),
    Row(
        "host-halves",
        "Time of BF16 and F16 sums over that of F32",
        cases.host_halves,
        (Statistic("mean", ratios.over_f32, mean), Statistic("highest", ratios.over_f32, highest)),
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
