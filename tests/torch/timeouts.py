"""Timeouts that differ from the one that a group was made with."""

import contextlib
import time
from collections.abc import Iterator
from datetime import timedelta

import torch.distributed as dist
from support import TIMEOUT, World, own_group, raises, same, store_barrier

BRIEF = timedelta(milliseconds=200)
set_timeout = getattr(dist, "set_timeout", dist.distributed_c10d._set_pg_timeout)


@contextlib.contextmanager
def hasty_group(world: World) -> Iterator[dist.ProcessGroup]:
    """Rank 1 enters the block too late for the timeout of rank 0."""
    with own_group() as group:
        dist.all_reduce(world.poison(1), group=group, async_op=True).wait(TIMEOUT)
        if world.rank == 0:
            set_timeout(BRIEF, group)
        dist.barrier()
        time.sleep(3 * BRIEF.total_seconds() * (world.rank == 1))
        yield group
        set_timeout(TIMEOUT, group)


def expect_a_timeout(world: World, group: dist.ProcessGroup, name: str) -> None:
    dist.barrier()
    if world.rank == 0:
        with raises(dist.DistBackendError, "TUTTI_ERR_TIMEOUT.*kept rank 0 .* 200 ms"):
            dist.barrier(group)
    store_barrier(name, world)
    group.abort()


def test_a_shorter_one_for_the_group(world: World) -> None:
    with hasty_group(world) as group:
        expect_a_timeout(world, group, "shorter")


def test_a_longer_one_for_the_group(world: World) -> None:
    with hasty_group(world) as group:
        set_timeout(TIMEOUT, group)
        dist.barrier(group)


def test_a_longer_one_for_a_call(world: World) -> None:
    """It holds although nobody waits with it, and for that call alone."""
    world.need(world.device.type == "cpu", "CPU tensors")
    options, tensor = dist.AllreduceOptions(), world.values(world.rank, 3)
    options.timeout = TIMEOUT
    with hasty_group(world) as group:
        same(group.allreduce([tensor], options).get_future().wait(), [world.total(3)])
        expect_a_timeout(world, group, "call")


def test_a_longer_one_for_a_wait(world: World) -> None:
    world.need(world.device.type == "cpu", "CPU tensors")
    with hasty_group(world) as group:
        dist.barrier(group, async_op=True).wait(TIMEOUT)
        expect_a_timeout(world, group, "wait")


def test_an_ephemeral_one(world: World) -> None:
    world.need(world.device.type == "cpu", "CPU tensors")
    world.need(hasattr(dist.ProcessGroup, "_add_ephemeral_timeout"), "a PyTorch that passes it on")
    with hasty_group(world) as group:
        group._add_ephemeral_timeout(TIMEOUT)
        dist.barrier(group)
        expect_a_timeout(world, group, "ephemeral")


def test_a_monitored_barrier(world: World) -> None:
    with hasty_group(world) as group:
        group.monitored_barrier(TIMEOUT)
        group.monitored_barrier(TIMEOUT, wait_all_ranks=True)


def test_a_monitored_barrier_names_the_late(world: World) -> None:
    others = ", ".join(map(str, world.ranks[1:]))
    for names_all, late in ((False, f"Rank {world.size - 1}"), (True, f"Ranks {others}")):
        with own_group() as group:
            if world.rank == 0:
                with raises(dist.DistBackendError, f"{late} failed to pass .* in 1000 ms"):
                    group.monitored_barrier(timedelta(seconds=1), wait_all_ranks=names_all)
            elif not names_all and world.rank < world.size - 1:
                with raises(dist.DistBackendError, "successfully reached|ABORTED"):
                    group.monitored_barrier(TIMEOUT)
