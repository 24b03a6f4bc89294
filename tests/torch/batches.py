"""Batches of calls, and what is left of one after an exception."""

import torch.distributed as dist
from support import World, raises, same, strided

# Programs import it by name, and do so before they make a group.
from torch.distributed import _coalescing_manager


def check_sum(world: World) -> None:
    tensor = world.values(world.rank, 5)
    dist.all_reduce(tensor)
    dist.broadcast(tensor, 0)
    same(tensor, world.total(5))


def test_calls_work_after_an_exception(world: World) -> None:
    for device in (None, world.device):
        tensor = world.values(world.rank, 5)
        with raises(KeyError, "a bug"), _coalescing_manager(device=device):
            dist.all_reduce(tensor)
            raise KeyError("a bug")
        check_sum(world)
        same(tensor, world.values(world.rank, 5))


def test_a_dropped_call_says_so(world: World) -> None:
    with raises(KeyError, "a bug"), _coalescing_manager(device=world.device):
        work = dist.broadcast(world.poison(1), 0, async_op=True)
        raise KeyError("a bug")
    with raises(dist.DistBackendError, "has not run"):
        work.wait()
    check_sum(world)


def test_calls_work_after_a_bad_batch_of_transfers(world: World) -> None:
    calls = [dist.P2POp(dist.irecv, world.poison(1), world.after) for _ in range(2)]
    calls[1].tag = "no number"
    with raises(TypeError, "incompatible"):
        dist.batch_isend_irecv(calls)
    check_sum(world)


def test_a_batch_that_was_never_ended(world: World) -> None:
    group = dist.group.WORLD
    group._start_coalescing(world.device)
    dist.broadcast(world.poison(1), 0)
    with raises(dist.DistBackendError, "never ended"):
        group._start_coalescing(world.device)
    check_sum(world)


def test_a_call_uses_a_staged_output_of_its_batch(world: World) -> None:
    """There is a transfer in it too."""
    parts, received = [world.poison(5) for _ in world.ranks], strided(world.poison(5))
    mine, total = world.values(world.rank, 5), world.poison(5)
    with _coalescing_manager(device=world.device):
        dist.irecv(received, world.before)
        dist.all_gather(parts, mine)
        dist.reduce_scatter(total, parts)
        dist.isend(mine, world.after)
    same([total, received], [mine * world.size, world.values(world.before, 5)])
