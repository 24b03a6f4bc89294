"""Faults, each in a group of its own, and the exceptions that they become."""

import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from support import BUSY_CYCLES, SHORT, TIMEOUT, World, own_group, raises, same, store_barrier


def different_shape(world: World) -> tuple[torch.Tensor, str]:
    return world.poison(6 if world.rank == 1 else 8), r"rank 1 called allreduce\(6 x f32, sum\)"


def test_a_different_shape(world: World) -> None:
    tensor, message = different_shape(world)
    with own_group() as group:
        with raises(dist.DistBackendError, f"TUTTI_ERR_MISMATCH.*{message}"):
            dist.all_reduce(tensor, group=group)
            dist.barrier(group)
        with raises(dist.DistBackendError, message):
            dist.all_reduce(tensor, group=group, async_op=True)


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
        with raises(dist.DistBackendError, message):
            work.is_completed()


def test_a_failed_call_holds_its_stream(world: World) -> None:
    world.need(world.device.type == "cuda", "CUDA")
    tensor, message = different_shape(world)
    for end in (dist.ProcessGroup.abort, dist.destroy_process_group):
        group = dist.new_group()
        dist.all_reduce(world.poison(1), group=group)
        dist.barrier(group)
        store_barrier(f"held/{end.__name__}", world)
        torch.cuda._sleep(BUSY_CYCLES)  # so that every rank has queued its call
        with raises(dist.DistBackendError, message):
            dist.all_reduce(tensor, group=group)
            dist.barrier(group)
        behind = torch.cuda.current_stream().record_event()
        time.sleep(0.5)
        assert not behind.query()
        end(group)
        behind.synchronize()
        if end is dist.ProcessGroup.abort:
            dist.destroy_process_group(group)


def groups_on_the_gpu(world: World, name: str) -> list[dist.ProcessGroup]:
    """Two of them, idle, whose communicators exist."""
    world.need(world.device.type == "cuda", "CUDA")
    groups = [dist.new_group(), dist.new_group()]
    for group in groups:
        dist.all_reduce(world.poison(1), group=group)
    dist.barrier()
    store_barrier(name, world)
    return groups


def test_destroying_a_group_behind_another_failure(world: World) -> None:
    tensor, message = different_shape(world)
    first, second = groups_on_the_gpu(world, "two groups")
    torch.cuda._sleep(BUSY_CYCLES)
    dist.all_reduce(tensor, group=first)
    dist.all_reduce(tensor, group=second)
    store_barrier("two groups called", world)
    time.sleep(1)
    second._get_backend(world.device).abort()
    with raises(dist.DistBackendError, message):
        dist.destroy_process_group(second)
    dist.destroy_process_group(second)
    dist.destroy_process_group(first)


def test_destroying_a_healthy_group_behind_a_failure(world: World) -> None:
    tensor, message = different_shape(world)
    other = world.poison(1)
    failed, healthy = groups_on_the_gpu(world, "healthy behind")
    torch.cuda._sleep(BUSY_CYCLES)
    dist.all_reduce(tensor, group=failed)
    dist.all_reduce(other, group=healthy)
    with raises(dist.DistBackendError, message):
        dist.barrier(failed)
    store_barrier("healthy behind called", world)
    with raises(dist.DistBackendError, "TUTTI_ERR_ABORTED"):
        dist.destroy_process_group(healthy)
    dist.destroy_process_group(healthy)
    dist.destroy_process_group(failed)
    torch.cuda.synchronize()


def test_dropping_a_group_hides_no_other_failure(world: World) -> None:
    tensor, message = different_shape(world)
    groups = groups_on_the_gpu(world, "dropped")
    torch.cuda._sleep(BUSY_CYCLES)
    dist.all_reduce(tensor, group=groups[0])
    behind = torch.cuda.current_stream().record_event()
    time.sleep(1)
    dist.distributed_c10d._abort_process_group(groups.pop())
    time.sleep(0.5)
    assert not behind.query()
    with raises(dist.DistBackendError, message):
        dist.destroy_process_group(groups[0])
    dist.destroy_process_group(groups[0])


def test_a_replay_is_held_after_another_group_has_gone(world: World) -> None:
    tensor = world.poison(1)
    destroyed, replayed = groups_on_the_gpu(world, "replayed")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(tensor, group=replayed)
    store_barrier("replayed captured", world)
    if world.rank == 0:
        destroyed.abort()
        replayed.abort()
    time.sleep(1)
    dist.destroy_process_group(destroyed)
    if world.rank != 0:
        graph.replay()
        behind = torch.cuda.current_stream().record_event()
        time.sleep(0.5)
        assert not behind.query()
        replayed.abort()
    dist.destroy_process_group(replayed)


def test_destroying_reports_what_nobody_has_seen(world: World) -> None:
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
        store_barrier("late", world)
        group.abort()


def test_a_transfer_times_out_only_in_a_wait(world: World) -> None:
    """For longer than the timeout, rank 0 has a receive and a send that nobody waits for."""
    world.need(world.device.type == "cpu", "CPU tensors")
    flag, large = world.values(world.rank, 1), world.values(world.rank, 1 << 20)
    dist.barrier()
    with own_group(SHORT) as group:
        if world.rank == 0:
            works = [dist.irecv(flag, 1, group), dist.isend(large, 1, group)]
        for _ in range(7):
            dist.all_reduce(world.poison(1), group=group)
            assert world.rank != 0 or not any(work.is_completed() for work in works)
            time.sleep(SHORT.total_seconds() / 6)
        dist.barrier(group)
        if world.rank == 0:
            for work in works:
                work.wait()
            same(flag, world.values(1, 1))
            with raises(dist.DistBackendError, r"TIMEOUT.*rank 1 kept rank 0 .*tag 5.*3000 ms"):
                dist.recv(flag, 1, group, tag=5)
        elif world.rank == 1:
            dist.send(flag, 0, group)
            dist.recv(large, 0, group)
            same(large, world.values(0, 1 << 20))


def test_a_future_of_a_late_transfer_ends(world: World) -> None:
    world.need(world.device.type == "cpu", "CPU tensors")
    dist.barrier()
    with own_group(SHORT) as group:
        if world.rank == 0:
            with raises(RuntimeError, "TUTTI_ERR_TIMEOUT.*rank 1 kept rank 0"):
                dist.irecv(world.poison(1), 1, group).get_future().wait()


def test_tags_that_differ_on_a_gpu(world: World) -> None:
    world.need(world.device.type == "cuda", "CUDA")
    with own_group() as group:
        dist.all_reduce(world.poison(1), group=group)
        dist.barrier(group)
        store_barrier("tags", world)
        with raises(dist.DistBackendError, "TUTTI_ERR_MISMATCH.*tag 1.*tag 2"):
            if world.rank == 0:
                dist.send(world.poison(1), 1, group, tag=1)
            elif world.rank == 1:
                dist.recv(world.poison(1), 0, group, tag=2)
            dist.barrier(group)


def test_split_sizes_on_one_rank_only(world: World) -> None:
    world.need(world.device.type == "cuda", "CUDA")
    splits = [[1] * world.size] * 2 if world.rank == 1 else []
    with own_group() as group, raises(dist.DistBackendError, "MISMATCH.*rank 1 called alltoallv"):
        tensors = world.poison(world.size), world.poison(world.size)
        dist.all_to_all_single(*tensors, *splits, group=group)
        dist.barrier(group)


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
    tensor = world.poison(1)
    with own_group() as group:
        dist.all_reduce(tensor, group=group, async_op=True).wait(TIMEOUT)
        store_barrier("abort", world)
        if world.rank == 0:
            threading.Timer(0.05, group.abort).start()
        with raises(dist.DistBackendError, "TUTTI_ERR_ABORTED.*rank 0"):
            dist.irecv(tensor, world.after, group).wait(TIMEOUT)
