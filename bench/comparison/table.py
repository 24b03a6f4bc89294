"""The figures as Markdown."""

from collections.abc import Iterable

from . import ratios
from .figures import Figures, Machine, Point, Record
from .rows import ROWS, Row, Statistic
from .sizes import KIB, MIB, show_size

GPU_COLUMNS = (KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB)
HOST_COLUMNS = (8, 2 * KIB, 128 * KIB, 2 * MIB, 64 * MIB)
CALL_COLUMNS = (64, 4 * KIB, 256 * KIB, MIB, 16 * MIB)


def _markdown(head: list[str], alignment: str, lines: Iterable[list[str]]) -> str:
    rule = "|" + "|".join("--:" if side == "r" else "---" for side in alignment) + "|"
    text = [
        "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        for cells in (head, *lines)
    ]
    return "\n".join([text[0], rule, *text[1:]])


def _listed(items: Iterable[object]) -> str:
    words = [str(item) for item in dict.fromkeys(items)]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def _ranks(record: Record) -> list[int]:
    return sorted({series.ranks for series in record.series})


def _peers(records: Iterable[Record]) -> str:
    return _listed(
        s.peer for record in records for s in record.series if s.peer not in ("", "copy")
    )


def hardware(machine: Machine, is_gpu: bool) -> str:
    if not is_gpu:
        return f"{machine.cores} cores of {machine.cpu}"
    if machine.gpus == 1:
        return f"one {machine.gpu}, which the ranks shared"
    return f"{machine.gpus} × {machine.gpu}, a GPU for each rank"


def _statistic(statistic: Statistic, record: Record) -> str:
    figure = statistic.measure(record)
    if figure is None:
        return ""
    where = f" ({figure.where})" if figure.where else ""
    return f"{statistic.name} **{figure.value:.2f}{statistic.unit}**{where}"


def _result(row: Row, record: Record) -> str:
    parts = [text for statistic in row.statistics if (text := _statistic(statistic, record))]
    if not parts:
        return "not measured"
    if record.skipped or not record.is_sound():
        parts.append("some cases are missing")
    return "; ".join(parts)


def _results(rows: list[Row], figures: Figures) -> str:
    lines = [
        [
            f"{row.title} (`{row.name}`)",
            ", ".join(map(str, _ranks(figures[row.name]))),
            _result(row, figures[row.name]),
        ]
        for row in rows
    ]
    return _markdown(["Case", "Ranks", "Result"], "lll", lines)


def _times_cell(point: Point | None) -> str:
    times = filter(None, (point.tutti, point.peer)) if point else ()
    return " / ".join(f"{time:.0f}" if time >= 100 else f"{time:.3g}" for time in times)


def _times(record: Record, columns: tuple[int, ...], title: str = "F32 allreduce") -> str:
    lines = [
        [f"{ranks} ranks", *(_times_cell(curve.get(size)) for size in columns)]
        for (ranks, variant), curve in ratios.curves(record).items()
        if variant == "F32"
    ]
    head = [f"{title} in µs, Tutti / peer", *map(show_size, columns)]
    return _markdown(head, "l" + "r" * len(columns), lines) if lines else ""


def _calls(record: Record) -> str:
    least, counts = ratios.least_speedups(record), _ranks(record)

    def cell(call: str, size: int) -> str:
        found = [least.get((ranks, call, size)) for ranks in counts]
        return ", ".join(f"{ratio:.2f}" if ratio else "-" for ratio in found)

    lines = [
        [call.capitalize(), *(cell(call, size) for size in CALL_COLUMNS)]
        for call in dict.fromkeys(series.variant for series in record.series)
    ]
    title = f"The best MPI's time over Tutti's, on {_listed(counts)} ranks"
    head = [title, *map(show_size, CALL_COLUMNS)]
    return _markdown(head, "l" + "r" * len(CALL_COLUMNS), lines) if lines else ""


def _machines(rows: list[Row], figures: Figures) -> str:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        machine = figures[row.name].machine
        if figures[row.name].series:
            variables = "".join(f", with `{variable}`" for variable in machine.variables)
            where = f"{hardware(machine, row.is_gpu)}, on {machine.date}{variables}"
            groups.setdefault(where, []).append(row)
    sentences = []
    for where, members in groups.items():
        subject = (
            "Measured"
            if len(groups) == 1
            else f"{_listed(f'`{row.name}`' for row in members)}: measured"
        )
        peers = _peers(figures[row.name] for row in members)
        sentences.append(f"{subject} on {where}." + (f" Against {peers}." if peers else ""))
    return "\n".join(sentences)


def _gaps(rows: list[Row], figures: Figures) -> str:
    notes: dict[str, list[str]] = {}
    for row in rows:
        record = figures[row.name]
        texts = [f"Skipped: {reason}" for reason in record.skipped]
        texts += [f"**Failed**: {reason}" for reason in record.failed]
        texts += [f"**Cut off** with {record.pending} case(s) to go"] if record.pending else []
        for text in texts:
            notes.setdefault(text, []).append(f"`{row.name}`")
    return "\n".join(f"- {text} ({_listed(names)})." for text, names in notes.items())


def section(figures: Figures, is_gpu: bool) -> str:
    rows = [row for row in ROWS if row.is_gpu == is_gpu and row.name in figures]
    if not rows:
        return ""
    plain = figures.get("gpu-plain" if is_gpu else "host-plain")
    times = _times(plain, GPU_COLUMNS if is_gpu else HOST_COLUMNS) if plain else ""
    calls = _calls(figures["host-calls"]) if "host-calls" in figures and not is_gpu else ""
    pcie = figures.get("gpu-pcie") if is_gpu else None
    pcie_times = _times(pcie, GPU_COLUMNS, "The same through host memory") if pcie else ""
    parts = (_machines(rows, figures), _results(rows, figures), _gaps(rows, figures), calls, times)
    return "\n\n".join(filter(None, (*parts, pcie_times)))


def headlines(figures: Figures) -> str:
    lines = []
    for name, manner, speedups in (
        ("gpu-plain", "", ratios.speedups),
        ("gpu-turns", " without MPS", ratios.speedups),
        ("gpu-pcie", ", through host memory over PCIe", ratios.speedups),
        ("host-plain", "", ratios.speedups),
        ("host-calls", ", eight collectives", ratios.over_best_peer),
    ):
        record = figures.get(name)
        if not record or not speedups(record):
            continue
        machine, sizes = record.machine, [point.size for s in record.series for point in s.points]
        if name.startswith("host"):
            where = f"on host memory, on {machine.cores} cores{manner}"
        elif manner or machine.gpus == 1:
            where = f"sharing one {machine.gpu}{manner or ' under MPS'}"
        else:
            where = f"with one {machine.gpu} each"
        span = f"{show_size(min(sizes))} to {show_size(max(sizes))}"
        lines.append(
            [
                f"{_listed(_ranks(record))} ranks {where}, {span}",
                f"The best of {_peers([record])}"
                if name.startswith("host")
                else f"{_peers([record])} at its best",
                f"{ratios.mean(speedups(record)).value:.1f}× as fast",
            ]
        )
    return _markdown(["Where", "Against", "Tutti is"], "llr", lines)
