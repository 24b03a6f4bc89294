"""Times calls that every rank makes."""

import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

Call = Callable[[], object]


def time_calls(calls: list[Call], repeats: int, rounds: int) -> list[float]:
    """The seconds of each: the median round's, on its slowest rank. The calls take turns."""
    seconds = torch.zeros(len(calls), rounds, dtype=torch.float64)
    for turn in range(rounds):
        for index, call in enumerate(calls):
            dist.barrier()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            seconds[index, turn] = (time.perf_counter() - start) / repeats
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return [statistics.median(each) for each in seconds.tolist()]


def checked_all_reduce(size: int, group: dist.ProcessGroup | None, is_async: bool = False) -> Call:
    """An all_reduce of `size` bytes, whose first result is checked."""

    def call() -> None:
        if work := dist.all_reduce(tensor, group=group, async_op=is_async):
            work.wait()

    rank, ranks = dist.get_rank(), dist.get_world_size()
    pattern = torch.arange(251.0).repeat(size // 1004 + 1)[: size // 4]
    tensor = pattern * (rank + 1)
    call()
    assert torch.equal(tensor, pattern * (ranks * (ranks + 1) // 2)), "a wrong result"
    tensor.zero_()
    return call
