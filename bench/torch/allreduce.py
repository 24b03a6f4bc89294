"""Times all_reduce of CPU tensors on one node, in the same processes: on Tutti, on Gloo, and on
PyTorch's backend "fake", which does nothing."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # registers it
from forks import run_ranks
from timing import checked_all_reduce, time_calls


@contextlib.contextmanager
def own_core() -> Iterator[None]:
    """Or else the scheduler may leave two ranks on one core for the whole of a short run."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[dist.get_rank() % len(cores)]])
    yield
    os.sched_setaffinity(0, cores)


def measure(size: int) -> list[float]:
    gloo, fake = dist.new_group(backend="gloo"), dist.new_group(backend="fake")
    tensor = torch.zeros(size // 4)
    repeats = max(2, min(500, (16 << 20) // size))
    quick = [
        checked_all_reduce(size, dist.group.WORLD),
        lambda: dist.all_reduce(tensor, group=fake),
    ]
    slow = [checked_all_reduce(size, None, is_async=True), checked_all_reduce(size, gloo)]
    with own_core():
        quick_times = time_calls(quick, repeats, 15)
    return quick_times + time_calls(slow, min(repeats, 50), 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--bytes", type=int, nargs="+", default=[1 << 10, 64 << 20])
    options = parser.parse_args()
    print(
        "| Ranks | Bytes | Tutti, µs | Nothing, µs | Tutti with async_op, µs | Gloo, µs "
        "| Tutti / nothing | Gloo / Tutti |"
    )
    for ranks in options.ranks:
        for size in options.bytes:
            results = run_ranks("tutti", ranks, 300, lambda size=size: measure(size))
            if not results:
                sys.exit("a rank has failed")
            tutti, nothing, _, gloo = results[0]
            times = " | ".join(f"{seconds * 1e6:.1f}" for seconds in results[0])
            ratios = f"{tutti / nothing:.2f} | {gloo / tutti:.1f}"
            print(f"| {ranks} | {size} | {times} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
