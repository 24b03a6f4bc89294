"""Draws latency and bandwidth against size: python -m comparison.plots FIGURES FOLDER"""

import io
import sys
from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from .figures import Figures, Point, Record, load, write_whole
from .ratios import curves
from .sizes import show_size
from .table import hardware

TUTTI, LIMIT = "#0072b2", "#555555"
PEERS = ("#d55e00", "#e69f00", "#cc79a7", "#009e73")


@dataclass(frozen=True)
class Line:
    label: str
    colour: str
    style: str
    times: dict[int, float]


def _times(points: list[Point], of_peer: bool) -> dict[int, float]:
    return {p.size: time for p in points if (time := p.peer if of_peer else p.tutti)}


def _lines(plain: Record, owned: Record | None, ranks: int, is_gpu: bool) -> list[Line]:
    def curve(record: Record | None, variant: str) -> list[Point]:
        return list(curves(record).get((ranks, variant), {}).values()) if record else []

    lines = [
        Line("Tutti", TUTTI, "-", _times(curve(plain, "F32"), False)),
        Line(
            "Tutti, owned buffers",
            TUTTI,
            "--",
            _times(curve(owned, "F32") or curve(owned, "limit"), False),
        ),
    ]
    names = list(dict.fromkeys(series.peer for series in plain.series))
    for series in plain.series:
        if (series.ranks, series.variant) == (ranks, "F32"):
            colour = PEERS[names.index(series.peer) % len(PEERS)]
            lines.append(Line(series.peer, colour, "-", _times(series.points, True)))
    if is_gpu:
        lines.append(
            Line("NCCL, symmetric windows", PEERS[0], "--", _times(curve(owned, "F32"), True))
        )
    lines.append(Line("The copy limit", LIMIT, ":", _times(curve(owned, "limit"), True)))
    return [line for line in lines if line.times]


def _draw_column(latency: Axes, bandwidth: Axes, lines: list[Line]) -> None:
    for line in lines:
        sizes, times = list(line.times), list(line.times.values())
        latency.plot(sizes, times, line.style, color=line.colour, label=line.label)
        bandwidth.plot(
            sizes, [s / t / 1e3 for s, t in line.times.items()], line.style, color=line.colour
        )
    bandwidth.set_xscale("log", base=2)
    sizes = sorted({size for line in lines for size in line.times})
    ticks = sizes[:: max(len(sizes) // 3, 1)]
    bandwidth.set_xticks(ticks, [show_size(size) for size in ticks])
    bandwidth.xaxis.set_minor_locator(NullLocator())
    bandwidth.set_ylim(bottom=0)
    latency.set_yscale("log")
    latency.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    for axes in (latency, bandwidth):
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)


def draw(figures: Figures, memory: str, folder: Path) -> None:
    plain, owned = figures.get(f"{memory}-plain"), figures.get(f"{memory}-owned")
    counts = sorted({s.ranks for s in plain.series if s.variant == "F32"}) if plain else []
    if not plain or not counts:
        return
    if owned and (owned.machine.gpu if memory == "gpu" else owned.machine.cpu) != (
        plain.machine.gpu if memory == "gpu" else plain.machine.cpu
    ):
        owned = None  # one picture, one machine
    picture = Figure(figsize=(11, 6.4), layout="constrained")
    grid = picture.subplots(2, len(counts), sharex="col", squeeze=False)
    for column, ranks in enumerate(counts):
        _draw_column(grid[0][column], grid[1][column], _lines(plain, owned, ranks, memory == "gpu"))
        grid[0][column].set_title(f"{ranks} ranks")
    grid[0][0].set_ylabel("Time of a call (µs)")
    grid[1][0].set_ylabel("A rank's bytes / time (GB/s)")
    grid[0][0].legend(frameon=False, fontsize="small")
    picture.suptitle(f"Allreduce of F32 on {hardware(plain.machine, memory == 'gpu')}")
    image = io.BytesIO()
    picture.savefig(image, format="png", dpi=100)
    write_whole(folder / f"{memory}.png", image.getvalue())


if __name__ == "__main__":
    for kind in ("gpu", "host"):
        draw(load(Path(sys.argv[1])), kind, Path(sys.argv[2]))
