"""Measuring, publishing and checking, from the command line to the exit status."""

import argparse
import signal
import tempfile
import time
from pathlib import Path

from . import pages, rows, table
from .arguments import parse
from .environment import PROJECT, Environment, detect
from .figures import Figures, Record, RefusalError, load, merge, save, write_whole
from .mps import Mps
from .plan import Case, Plan
from .runner import Runner, say

EXIT_FAILED, EXIT_REFUSED, EXIT_INTERRUPTED = 1, 2, 130


def _plan(
    environment: Environment, chosen: list[rows.Row], arguments: argparse.Namespace
) -> tuple[Figures, list[Case]]:
    figures, cases = {}, []
    for row in chosen:
        record = figures[row.name] = Record(environment.machine)
        plan = Plan(
            environment, row.name, record, arguments.ranks, arguments.largest, arguments.once
        )
        row.plan(plan)
        record.pending = len(plan.cases)
        cases += plan.cases
    return figures, cases


def _show(figures: Figures) -> None:
    for title, is_gpu in (("GPU", True), ("Host memory", False)):
        if text := table.section(figures, is_gpu):
            print(f"## {title}\n\n{text}\n", flush=True)


def _measure(arguments: argparse.Namespace) -> int:
    chosen = rows.choose(arguments.rows)
    folder = arguments.output or PROJECT / "build-compare" / time.strftime("%F-%H%M%S")
    file = folder / "figures.json"
    if file.exists():
        raise RefusalError(f"{file} exists; name another --output")
    environment = detect(arguments, any(row.is_gpu for row in chosen))
    figures, cases = _plan(environment, chosen, arguments)
    folder.mkdir(parents=True, exist_ok=True)
    save(figures, file)
    say(f"{len(cases)} cases; the figures go to {file}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        mps, deadline = Mps(Path(scratch)), time.monotonic() + arguments.time_limit
        runner = Runner(
            environment,
            Path(scratch),
            folder / "log.txt",
            arguments.patience,
            deadline,
            lambda: save(figures, file),
            mps,
        )
        try:
            runner.run(cases)
        finally:
            mps.stop()
    _show(figures)
    if not arguments.no_plots:
        pages.draw_plots(file)
    return EXIT_FAILED if not cases or any(record.failed for record in figures.values()) else 0


def _publish(arguments: argparse.Namespace) -> int:
    store = arguments.manual / pages.STORE
    figures = load(store)
    for file in arguments.publish:
        for name in merge(figures, load(file)):
            say(f"kept the stored {name}, since that of {file} is less complete")
    texts = pages.regenerated(figures, arguments.manual)
    save(figures, store)
    for path, text in texts.items():
        write_whole(path, text)
    if not arguments.no_plots:
        pages.draw_plots(store)
    return 0


def _check(root: Path) -> int:
    texts = pages.regenerated(load(root / pages.STORE), root)
    stale = [path for path, text in texts.items() if path.read_text(encoding="utf-8") != text]
    for path in stale:
        say(f"{path} does not match {pages.STORE}; run bench/compare --publish")
    return EXIT_FAILED if stale else 0


def main() -> int:
    arguments = parse()
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that they too end the ranks and MPS
        signal.signal(number, signal.default_int_handler)
    try:
        if arguments.show:
            _show(load(arguments.show))
            return 0
        if arguments.check:
            return _check(arguments.manual)
        return _measure(arguments) if arguments.publish is None else _publish(arguments)
    except (RefusalError, OSError) as error:
        say(str(error))
        return EXIT_REFUSED
    except KeyboardInterrupt:
        say("interrupted; the cases that had finished are saved")
        return EXIT_INTERRUPTED
