"""Other process groups, and what PyTorch builds on them."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from support import TIMEOUT, World, own_group, raises, same, store_barrier, strided


def check_sum(world: World, group: dist.ProcessGroup, members: list[int]) -> None:
    tensor = world.values(world.rank, 9)
    dist.all_reduce(tensor, group=group)
    same(tensor, sum(world.values(rank, 9) for rank in members))


def test_subgroups(world: World) -> None:
    known = dist.distributed_c10d._world
    for members in ([0, world.size - 1], list(world.ranks)[1:], [1]):
        for is_local in (False, True):
            made = known.group_count
            group = dist.new_group(members, use_local_synchronization=is_local)
            known.group_count = made + 1  # PyTorch 2.16 would count a local one on its members only
            if world.rank in members:
                check_sum(world, group, members)
                tensor = world.values(world.rank, 4)
                dist.broadcast(tensor, members[-1], group)
                same(tensor, world.values(members[-1], 4))
                dist.barrier(group)
                dist.destroy_process_group(group)


def test_split(world: World) -> None:
    """DeviceMesh splits, where init_process_group was given a device_id."""
    members = list(world.ranks)[1:]
    group = dist.group.WORLD.split_group(members, group_name=f"split-{world.device.type}")
    assert (group is None) == (world.rank == 0)
    if group:
        tensor = world.values(world.rank, 9)
        group.allreduce([tensor]).wait()
        same(tensor, world.total(9) - world.values(0, 9))
        group.shutdown()


def test_cpu_and_cuda_in_one_group(world: World) -> None:
    world.need(world.device.type == "cuda", "CUDA")
    tensors = [world.values(world.rank, 9), world.values(world.rank, 9).cpu()]
    for work in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
        work.wait()
    same(tensors, [world.total(9)] * 2)


def test_gloo_shares_the_store(world: World) -> None:
    world.need(not world.spans_nodes and dist.is_gloo_available(), "Gloo and one node")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    group = dist.new_group(backend="gloo")
    check_sum(world, group, list(world.ranks))
    dist.destroy_process_group(group)


def test_functional_collectives(world: World) -> None:
    functional, name = torch.ops._c10d_functional, dist.group.WORLD.group_name
    total = functional.all_reduce(world.values(world.rank, world.size), "sum", name)
    share = functional.reduce_scatter_tensor(functional.wait_tensor(total), "max", world.size, name)
    whole = functional.all_gather_into_tensor(functional.wait_tensor(share), world.size, name)
    same(functional.wait_tensor(whole), world.total(world.size))


def test_groups_share_their_threads(world: World) -> None:
    """Rank 0 calls first, so that it has a call queued on every group at once."""
    world.need(world.device.type == "cpu", "CPU tensors")
    world.need(not world.spans_nodes, "one node")

    def threads() -> int:
        return len(list(Path("/proc/self/task").iterdir()))

    groups = [dist.new_group() for _ in range(20)]
    tensors = [strided(world.values(world.rank, 3)) for _ in groups]
    before = threads()
    if world.rank != 0:
        store_barrier("all queued", world)
    works = [
        dist.all_reduce(tensor, group=group, async_op=True)
        for tensor, group in zip(tensors, groups, strict=True)
    ]
    if world.rank == 0:
        store_barrier("all queued", world)
    for work in works:
        work.wait()
    same(tensors, [world.total(3)] * len(groups))
    deadline = time.monotonic() + TIMEOUT.total_seconds()
    while threads() > before + 6:  # the pools keep four streams and two callback threads
        assert time.monotonic() < deadline, f"{threads() - before} threads have stayed"
        time.sleep(0.01)
    for group in groups:
        dist.destroy_process_group(group)


def test_a_destroyed_group_leaves_nothing(world: World) -> None:
    def resources(moment: str) -> tuple[int, ...]:
        store_barrier(f"{moment}/quiet", world)
        return tuple(len(list(Path("/proc/self", kind).iterdir())) for kind in ("fd", "task"))

    def cycle() -> dist.ProcessGroup:
        with own_group() as group:
            dist.all_reduce(world.poison(3), group=group, async_op=True).wait()
        return group

    cycle()
    before = resources("before")
    groups = [cycle() for _ in range(4)]
    assert all(now < then + 4 for now, then in zip(resources("after"), before, strict=True))
    with raises(dist.DistBackendError, "has been destroyed"):
        groups[0].allreduce([world.poison(3)])
