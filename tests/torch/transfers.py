"""Sends and receives."""

import itertools
import threading
import time

import torch.distributed as dist
from support import TIMEOUT, World, own_group, raises, same, store_barrier, strided

LARGE = 1_500_001  # more than any transport buffers


def test_a_pair_needs_nobody_else(world: World) -> None:
    sender, receiver = world.size - 1, 0
    with own_group() as group:
        for _ in range(2):  # before and after the group's first collective
            if world.rank == sender:
                dist.send(world.values(5, LARGE), receiver, group)
                dist.send(strided(world.values(6, 3)), receiver, group)
            elif world.rank == receiver:
                first, second = world.poison(LARGE), strided(world.poison(3))
                dist.recv(first, sender, group)
                dist.recv(second, sender, group)
                same([first, second], [world.values(5, LARGE), world.values(6, 3)])
            dist.barrier(group)
            dist.all_reduce(world.poison(1), group=group)


def test_ring_of_separate_calls(world: World) -> None:
    world.need(not world.spans_nodes or world.device.type == "cpu", "one node or CPU tensors")
    sent, received = world.values(world.rank, LARGE), world.poison(LARGE)
    for work in [dist.isend(sent, world.after), dist.irecv(received, world.before)]:
        work.wait()
    same(received, world.values(world.before, LARGE))


def test_small_sends_are_buffered_alike_on_any_layout(world: World) -> None:
    world.need(world.device.type == "cpu", "CPU tensors")
    for count in [1, 1000] * 4:
        sends = 1 if count == 1 else 4
        for index in range(sends):
            dist.send(world.values(world.rank + index, count), world.after)
        for index in range(sends):
            received = world.poison(count)
            dist.recv(received, world.before)
            same(received, world.values(world.before + index, count))
        dist.barrier()


def test_a_receive_holds_up_no_collective(world: World) -> None:
    world.need(not world.spans_nodes or world.device.type == "cpu", "one node or CPU tensors")
    sent, received = world.values(world.rank, 7), world.poison(7)
    work = dist.irecv(received, world.before)
    dist.barrier(async_op=True).wait()
    assert not work.is_completed()
    store_barrier("unsent", world)
    dist.send(sent, world.after)
    work.wait()
    same(received, world.values(world.before, 7))


def test_batch_to_every_rank(world: World) -> None:
    sizes, calls, received = (LARGE, 3), [], []
    for peer in world.ranks:
        for size in sizes:
            received.append(strided(world.poison(size)))
            calls.append(dist.P2POp(dist.isend, world.values(world.rank * 9 + peer, size), peer))
            calls.append(dist.P2POp(dist.irecv, received[-1], peer))
    for work in dist.batch_isend_irecv(calls):
        work.wait()
    same(received, [world.values(p * 9 + world.rank, size) for p in world.ranks for size in sizes])


def test_a_batch_matches_single_calls(world: World) -> None:
    tensor = world.values(world.rank, 4)
    if world.rank == 0:
        dist.batch_isend_irecv([dist.P2POp(dist.isend, tensor, 1)])[0].wait()
    elif world.rank == 1:
        dist.recv(tensor, 0)
        same(tensor, world.values(0, 4))


def test_tags_in_order(world: World) -> None:
    for tag in (3, 0, 3, 1 << 30):
        tensor = world.values(world.rank * 9 + tag % 7, 4)
        if world.rank == 0:
            dist.send(tensor, 1, tag=tag)
        elif world.rank == 1:
            dist.recv(tensor, 0, tag=tag)
            same(tensor, world.values(tag % 7, 4))


def test_tags_in_any_order(world: World) -> None:
    """Each tag has two messages, which keep their order."""
    world.need(world.device.type == "cpu", "CPU tensors")
    sizes = {0: 3, 1: 3, 2: LARGE, 3: LARGE, 4: 5000}
    sent = [
        (tag, world.values(world.rank + 9 * i, sizes[tag])) for i, tag in enumerate([*sizes] * 2)
    ]
    wanted = [world.values(world.before + 9 * i, len(each)) for i, (_, each) in enumerate(sent)]
    for is_batch, sends_first in itertools.product((False, True), repeat=2):
        received = [strided(world.poison(len(each))) for each in wanted]
        sends = [dist.P2POp(dist.isend, each, world.after, tag=tag) for tag, each in sent]
        receives = [
            dist.P2POp(dist.irecv, received[i], world.before, tag=sent[i][0])
            for i in sorted(range(len(sent)), key=lambda i: -sent[i][0])
        ]
        calls = sends + receives if sends_first else receives + sends
        if is_batch:
            works = dist.batch_isend_irecv(calls)
        else:
            works = [call.op(call.tensor, call.peer, tag=call.tag) for call in calls]
        for work in works:
            work.wait()
        same(received, wanted)


def test_a_receive_holds_up_no_other_tag(world: World) -> None:
    world.need(world.device.type == "cpu", "CPU tensors")
    stop, tensor = world.values(world.rank, 9), world.values(world.rank, LARGE)
    if world.rank == 0:
        dist.send(tensor, 1)
        dist.recv(tensor, 1)
        dist.send(stop, 1, tag=1)
    elif world.rank == 1:
        work = dist.irecv(stop, 0, tag=1)
        dist.recv(tensor, 0)
        assert not work.is_completed()
        dist.send(tensor, 0)
        work.wait()
        same([stop, tensor], [world.values(0, 9), world.values(0, LARGE)])


def test_from_any_source(world: World) -> None:
    """In the subgroup, ranks differ from the global ones."""
    world.need(world.device.type == "cpu", "CPU tensors")
    members = list(world.ranks)[-2:]
    pair = dist.new_group(members)
    for group, ranks in ((None, list(world.ranks)), (pair, members)):
        for size in (3, LARGE):
            if world.rank == ranks[0]:
                sources = []
                for _ in ranks[1:]:
                    tensor = strided(world.poison(size))
                    sources.append(dist.recv(tensor, group=group, tag=size))
                    same(tensor, world.values(sources[-1], size))
                assert sorted(sources) == ranks[1:]
            elif world.rank in ranks:
                dist.send(world.values(world.rank, size), ranks[0], group, tag=size)
    if world.rank in members:
        dist.destroy_process_group(pair)


def test_a_blocked_thread_holds_up_no_send(world: World) -> None:
    world.need(world.device.type == "cpu", "CPU tensors")
    tensor, total = world.values(world.rank, 3), world.values(world.rank, 3)
    thread = threading.Thread(target=dist.all_reduce, args=[total])
    if world.rank == 1:
        dist.recv(tensor, 0)
        same(tensor, world.values(0, 3))
    thread.start()
    if world.rank == 0:
        time.sleep(0.05)
        dist.send(tensor, 1)
    thread.join()
    same(total, world.total(3))


def test_another_thread_passes_a_batch_by(world: World) -> None:
    tensor = world.values(world.rank, 3)
    with dist._coalescing_manager(device=world.device):
        thread = threading.Thread(target=lambda: dist.group.WORLD.allreduce([tensor]).wait(TIMEOUT))
        thread.start()
        thread.join()
        same(tensor, world.total(3))


def test_objects(world: World) -> None:
    objects = ["from", world.rank]
    if world.rank == 0:
        dist.send_object_list(objects, 1, device=world.device)
    elif world.rank == 1:
        dist.recv_object_list(objects, 0, device=world.device)
        assert objects == ["from", 0]


def test_refusals(world: World) -> None:
    if world.device.type == "cuda":
        with raises(NotImplementedError, "pass src"):
            dist.recv(world.poison(1))
    with own_group() as group:
        with raises(ValueError, "there is no rank"):
            group.send([world.poison(1)], world.size, 0)
        with raises(ValueError, "there is no rank"):
            group.recv([world.poison(1)], -2, 0)
        with raises(ValueError, "Tutti's own"):
            group.send([world.poison(1)], world.after, -(1 << 31))
        outputs = (world.poison(3), world.poison(1).expand(3))
        calls = [dist.P2POp(dist.irecv, output, world.after, group) for output in outputs]
        with raises(ValueError, "expanded tensor"):
            dist.batch_isend_irecv(calls)
        tensor = world.values(world.rank, 3)
        dist.all_reduce(tensor, group=group)
        same(tensor, world.total(3))
