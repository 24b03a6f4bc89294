"""The figures that the table derives from a row's raw times."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from .figures import Point, Record
from .sizes import MIB, show_size


@dataclass(frozen=True)
class Figure:
    value: float
    where: str = ""


Curves = dict[tuple[int, str], dict[int, Point]]


def curves(record: Record) -> Curves:
    """For each count of ranks and variant, the point of the fastest peer at each size.

    Tutti's time stays that of the same launch. Where no launch timed both, it is the median.
    """
    groups: dict[tuple[int, str], dict[int, list[Point]]] = {}
    for series in record.series:
        group = groups.setdefault((series.ranks, series.variant), {})
        for point in series.points:
            group.setdefault(point.size, []).append(point)
    return {
        key: {size: _best(points) for size, points in sorted(groups[key].items())}
        for key in sorted(groups, key=lambda key: key[0])
    }


def _best(points: list[Point]) -> Point:
    best = min(points, key=lambda point: point.peer or float("inf"))
    times = [point.tutti for point in points if point.tutti]
    if not times or (best.peer and best.tutti):
        return best
    return replace(best, tutti=statistics.median(times))


def _place(ranks: int, variant: str, size: int) -> str:
    return ", ".join(filter(None, (f"{ranks} ranks", variant, show_size(size))))


def speedups(record: Record) -> list[Figure]:
    return [
        Figure(point.peer / point.tutti, _place(ranks, variant, size))
        for (ranks, variant), curve in curves(record).items()
        for size, point in curve.items()
        if variant != "limit" and point.peer and point.tutti
    ]


def variant_means(record: Record) -> list[Figure]:
    found: dict[str, list[Figure]] = {}
    for (_, variant), curve in curves(record).items():
        found.setdefault(variant, []).extend(
            Figure(point.peer / point.tutti)
            for point in curve.values()
            if point.peer and point.tutti
        )
    return [Figure(mean(figures).value, variant) for variant, figures in found.items() if figures]


def least_speedups(record: Record) -> dict[tuple[int, str, int], float]:
    """For each count of ranks, variant and size, the lowest of the peers' ratios.

    Each ratio comes from one launch, so a peer loses nothing by a slow spell of the machine.
    """
    least: dict[tuple[int, str, int], float] = {}
    for series in record.series:
        for point in series.points:
            if point.peer and point.tutti:
                key = series.ranks, series.variant, point.size
                least[key] = min(point.peer / point.tutti, least.get(key, float("inf")))
    return least


def over_best_peer(record: Record) -> list[Figure]:
    return [Figure(ratio, _place(*key)) for key, ratio in least_speedups(record).items()]


def drawn_speedups(record: Record) -> list[Figure]:
    """Each point is a case of its own, whatever its size."""
    return [
        Figure(point.peer / point.tutti, _place(series.ranks, point.drawn or "", point.size))
        for series in record.series
        for point in series.points
        if point.peer and point.tutti
    ]


def product_speedups(record: Record) -> list[Figure]:
    return [
        Figure(point.peer_products / point.tutti_products, _place(ranks, variant, size))
        for (ranks, variant), curve in curves(record).items()
        for size, point in curve.items()
        if point.peer_products and point.tutti_products
    ]


def over_limit(size: int) -> Callable[[Record], list[Figure]]:
    return lambda record: [
        Figure(point.tutti / point.peer, f"{series.ranks} ranks")
        for series in record.series
        for point in series.points
        if series.variant == "limit" and point.size == size and point.tutti and point.peer
    ]


def over_f32(record: Record) -> list[Figure]:
    found = curves(record)
    return [
        Figure(point.tutti / base.tutti, _place(ranks, variant, size))
        for (ranks, variant), curve in found.items()
        for size, point in curve.items()
        if variant != "F32" and (base := found.get((ranks, "F32"), {}).get(size))
        if point.tutti and base.tutti
    ]


def time_per_byte(record: Record) -> list[Figure]:
    """Of the larger sizes, over that of the first."""
    return [
        Figure(point.tutti / point.size / (first.tutti / first.size), f"at {show_size(point.size)}")
        for series in record.series
        for first in series.points[:1]
        for point in series.points[1:]
        if point.tutti and first.tutti
    ]


def memory_growth(record: Record) -> list[Figure]:
    """In MiB, since the first size. The buffers are there from the start."""
    return [
        Figure(
            (point.bytes_in_use - first.bytes_in_use) / MIB,
            f"a rank holds {(series.bytes_per_rank or 0) / MIB:.1f} MiB",
        )
        for series in record.series
        for first in series.points[:1]
        for point in series.points[1:]
        if point.bytes_in_use and first.bytes_in_use
    ]


def mean(figures: Iterable[Figure]) -> Figure:
    return Figure(statistics.geometric_mean(figure.value for figure in figures))


def lowest(figures: Iterable[Figure]) -> Figure:
    return min(figures, key=lambda figure: figure.value)


def highest(figures: Iterable[Figure]) -> Figure:
    return max(figures, key=lambda figure: figure.value)
