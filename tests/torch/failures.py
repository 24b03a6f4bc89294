"""Faults, each in a group of its own, and the exceptions that they become."""

import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from support import TIMEOUT, World, meet, own_group, raises

SHORT = timedelta(seconds=3)


def different_shape(world: World) -> tuple[torch.Tensor, str]:
    return world.poison(6 if world.rank == 1 else 8), r"rank 1 called allreduce\(6 x f32, sum\)"


def test_a_different_shape(world: World) -> None:
    tensor, message = different_shape(world)
    with own_group() as group:
        with raises(dist.DistBackendError, f"TUTTI_ERR_MISMATCH.*{message}"):
            dist.all_reduce(tensor, group=group)
            dist.barrier(group)
        with raises(dist.DistBackendError, message):
            dist.all_reduce(world.poison(1), group=group, async_op=True)


def test_a_failure_reaches_work_and_future(world: World) -> None:
    world.need(not world.spans_nodes, "one node, where every rank finds it in the same call")
    tensor, message = different_shape(world)
    with own_group() as group:
        work = dist.all_reduce(tensor, group=group, async_op=True)
        if not tensor.is_cuda:
            with raises(RuntimeError, message):
                work.get_future().wait()
        with raises(dist.DistBackendError, message):
            work.wait(TIMEOUT)


def test_destroying_reports_what_nobody_has_seen(world: World) -> None:
    world.need(world.device.type == "cuda", "CUDA")
    tensor, message = different_shape(world)
    group = dist.new_group()
    dist.all_reduce(tensor, group=group, async_op=True)
    with raises(dist.DistBackendError, message):
        dist.destroy_process_group(group)
    dist.destroy_process_group(group)


def test_a_late_rank(world: World) -> None:
    dist.barrier()
    with own_group(SHORT) as group:
        dist.all_reduce(world.poison(1), group=group)
        if world.rank != 1:
            with raises(dist.DistBackendError, "TUTTI_ERR_TIMEOUT.*rank 1 .*3000 ms"):
                dist.barrier(group)
        meet("late", world)
        group.abort()


def test_a_group_without_a_timeout(world: World) -> None:
    for timeout in (timedelta(0), timedelta.max):
        with own_group(timeout) as group:
            time.sleep(0.05 * world.rank)
            dist.all_reduce(world.poison(1), group=group, async_op=True).wait(timeout)


def test_a_rank_that_never_joins(world: World) -> None:
    if world.rank == 0:
        with raises(dist.DistBackendError, "rank 1 did not come within 50 ms"):
            dist.new_group([0, 1], timeout=timedelta(milliseconds=50))
    else:
        dist.distributed_c10d._world.group_count += 1


def test_abort_ends_every_wait(world: World) -> None:
    with own_group() as group:
        dist.all_reduce(world.poison(1), group=group, async_op=True).wait(TIMEOUT)
        meet("abort", world)
        if world.rank == 0:
            threading.Timer(0.05, group.abort).start()
        with raises(dist.DistBackendError, "TUTTI_ERR_ABORTED.*rank 0"):
            dist.irecv(world.poison(1), world.after, group).wait(TIMEOUT)
