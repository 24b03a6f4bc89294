"""Times all_reduce of CPU tensors through PyTorch, on Tutti and on Gloo, in the same processes."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from forks import run_ranks

ROUNDS = 5


def time_calls(call: Callable[[torch.Tensor], object], pattern: torch.Tensor) -> float:
    """One round's seconds per call, after a call whose result is checked."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    tensor = pattern * (rank + 1)
    call(tensor)
    assert torch.equal(tensor, pattern * (ranks * (ranks + 1) // 2)), "a wrong result"
    tensor.zero_()
    calls = max(2, min(100, (16 << 20) // tensor.nbytes))
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        call(tensor)
    return (time.perf_counter() - start) / calls


def measure(size: int) -> list[list[float]]:
    gloo = dist.new_group(backend="gloo")
    pattern = (torch.arange(size // 4) % 251).float()
    calls = [
        dist.all_reduce,
        lambda tensor: dist.all_reduce(tensor, async_op=True).wait(),
        lambda tensor: dist.all_reduce(tensor, group=gloo),
    ]
    return [[time_calls(call, pattern) for call in calls] for _ in range(ROUNDS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--bytes", type=int, nargs="+", default=[1 << 10, 64 << 20])
    options = parser.parse_args()
    print("| Ranks | Bytes | Tutti, µs | Tutti with async_op, µs | Gloo, µs | Gloo / Tutti |")
    for ranks in options.ranks:
        for size in options.bytes:
            results = run_ranks("tutti", ranks, 300, lambda size=size: measure(size))
            if not results:
                sys.exit("a rank has failed")
            slowest = torch.tensor(results).amax(0).t().tolist()
            tutti, queued, gloo = (statistics.median(rounds) * 1e6 for rounds in slowest)
            times = f"{tutti:.1f} | {queued:.1f} | {gloo:.1f}"
            print(f"| {ranks} | {size} | {times} | {gloo / tutti:.1f} |", flush=True)


if __name__ == "__main__":
    main()
