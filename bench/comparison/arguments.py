"""The command line."""

import argparse
import textwrap
from pathlib import Path

from .environment import PROJECT
from .rows import ROWS
from .sizes import KIB, size


def counts(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def seconds(text: str) -> float:
    if not float(text) > 0:
        raise ValueError(text)
    return float(text)


def parse() -> argparse.Namespace:
    names = "Rows: gpu, host, " + ", ".join(row.name for row in ROWS)
    parser = argparse.ArgumentParser(
        prog="bench/compare",
        description="Measures Tutti against NCCL, MPI and the copy limit: see docs/benchmark.md.",
        epilog=textwrap.fill(names, 78, break_on_hyphens=False),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="the rows to measure (all)")
    add(
        "--output",
        type=Path,
        metavar="FOLDER",
        help="for the figures, plots and log (build-compare/TIME)",
    )
    add("--no-plots", action="store_true", help="draw nothing, and so need no matplotlib")

    add = parser.add_argument_group("programs and peers").add_argument
    add(
        "--programs",
        type=Path,
        metavar="FOLDER",
        help="use this build folder or prefix, and build nothing",
    )
    add("--revision", metavar="NAME", help="what those programs were built from (git's)")
    add("--nccl", metavar="LIBRARY", help="NCCL ($TUTTI_NCCL_LIBRARY, or libnccl.so.2)")
    add(
        "--nccl-shm",
        metavar="LIBRARY",
        help="an NCCL that goes through host memory even between ranks of one GPU",
    )
    add("--nccl-tests", metavar="PROGRAM", help="all_reduce_perf, built for the first MPI")
    add(
        "--mpi",
        nargs=2,
        action="append",
        default=[],
        metavar=("LAUNCHER", "PERF"),
        help="for each MPI, its launcher with any flags, and a tutti-perf built for it (mpirun)",
    )

    add = parser.add_argument_group("a shorter run").add_argument
    add("--ranks", type=counts, metavar="N,N...", help="only these of a row's counts of ranks")
    add("--largest", type=size, metavar="SIZE", help="no size above this")
    add("--once", action="store_true", help="time one call of each size, to try the set-up")
    add(
        "--patience",
        type=seconds,
        default=120,
        metavar="SECONDS",
        help="end a launch that is silent for this long (120)",
    )
    add(
        "--time-limit",
        type=seconds,
        default=float("inf"),
        metavar="SECONDS",
        help="give up what has not run by then",
    )

    group = parser.add_argument_group("without measuring")
    add = group.add_mutually_exclusive_group().add_argument
    add("--show", type=Path, metavar="FILE", help="print the tables of a figures.json")
    add(
        "--publish",
        type=Path,
        nargs="*",
        metavar="FILE",
        help="merge these into the manual's figures, and regenerate its tables and plots",
    )
    add("--check", action="store_true", help="fail unless the manual matches its figures")
    group.add_argument(
        "--manual",
        type=Path,
        default=PROJECT,
        metavar="FOLDER",
        help="where README.md and docs/ are (this checkout)",
    )

    arguments = parser.parse_args()
    if arguments.largest is not None and arguments.largest < KIB:
        parser.error("--largest must be at least 1K")
    if arguments.rows and (arguments.show or arguments.check or arguments.publish is not None):
        parser.error("--show, --publish and --check measure nothing, so they take no rows")
    return arguments
