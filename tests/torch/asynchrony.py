"""Work objects, futures, and CUDA's streams and allocator."""

import itertools
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from support import (
    BUSY_CYCLES,
    SHORT,
    TIMEOUT,
    World,
    own_group,
    raises,
    same,
    store_barrier,
    strided,
)


def test_a_call_returns_before_its_peers_come(world: World) -> None:
    tensor = world.values(world.rank, 1000)
    if world.rank == 0:
        work = dist.all_reduce(tensor, async_op=True)
        assert not work.is_completed()
        assert tensor.is_cuda or not work.get_future().done()
        with raises(dist.DistBackendError, "TUTTI_ERR_TIMEOUT.*within 20 ms"):
            work.wait(timedelta(milliseconds=20))
    store_barrier("started", world)
    if world.rank != 0:
        work = dist.all_reduce(tensor, async_op=True)
    assert work.wait(timedelta(days=365_000)) and work.is_completed()
    same(work.get_future().value(), [world.total(1000)])
    assert work.result()[0].data_ptr() == tensor.data_ptr()


def test_calls_keep_their_order(world: World) -> None:
    tensor = world.values(world.rank, 100_000)
    works = [dist.all_reduce(tensor, async_op=True) for _ in range(4)]
    dist.all_reduce(tensor)
    for work in reversed(works):
        work.wait()
    same(tensor, world.total(100_000) * world.size**4)


def test_staged_calls_keep_their_order(world: World) -> None:
    """Each call reads the last one's output. Rank 0 makes its first before the peers do."""
    count = 100_000
    for layouts in itertools.product((torch.clone, strided), repeat=2):
        for is_async in (True, False):
            tensor = layouts[0](world.values(world.rank, count))
            parts = [layouts[1](world.poison(count)) for _ in world.ranks]
            total = world.poison(count)
            time.sleep(0.02 * bool(world.rank))
            works = [
                dist.all_reduce(tensor, async_op=True),
                dist.all_gather(parts, tensor, async_op=is_async),
                dist.reduce_scatter(total, parts, async_op=True),
                dist.all_reduce(parts[0], async_op=is_async),
            ]
            for work in filter(None, works):
                work.wait()
            same([total, parts[0]], [world.total(count) * world.size] * 2)


def test_a_barrier_follows_staged_outputs(world: World) -> None:
    """On a GPU the barrier must wait for the host's calls too."""
    for device in dict.fromkeys((world.device, torch.device("cpu"))):
        for is_async in (False, True) * 3:
            mine = torch.ones(1 << 20, device=device)
            parts, tensor = [torch.zeros_like(mine) for _ in world.ranks], strided(mine)
            dist.all_gather(parts, mine, async_op=True)
            work = dist.all_reduce(tensor, async_op=True)
            dist.barrier(async_op=True).wait() if is_async else dist.barrier()
            assert tensor[-1] == world.size and parts[-1][-1] == 1
            assert tensor.is_cuda or work.is_completed()


def test_a_callback_may_wait_for_any_future(world: World) -> None:
    """The later calls end only once the callback runs, and their own callbacks keep their order."""
    world.need(world.device.type == "cpu", "CPU tensors")
    order, entered = [], threading.Event()
    tensors = [world.values(world.rank, 5) for _ in range(3)]

    def first(_: torch.futures.Future) -> None:
        entered.set()
        later.wait()
        received.then(lambda _: order.append("receive")).wait()
        order.append("first")

    if world.rank == 0:
        ends = [dist.all_reduce(tensors[0], async_op=True).get_future().then(first)]
        later = dist.all_reduce(tensors[1], async_op=True).get_future()
        ends.append(later.then(lambda _: order.append("second")))
        received = dist.irecv(tensors[2], 1).get_future()
    store_barrier("callbacks chained", world)
    if world.rank != 0:
        dist.all_reduce(tensors[0])
    assert world.rank != 0 or entered.wait(TIMEOUT.total_seconds())
    store_barrier("callback entered", world)
    if world.rank != 0:
        dist.all_reduce(tensors[1])
    if world.rank == 1:
        dist.send(tensors[2], 0)
    if world.rank == 0:
        torch.futures.wait_all(ends)
        assert order == ["receive", "first", "second"], order
        same(tensors, [world.total(5), world.total(5), world.values(1, 5)])


def test_callbacks_that_wait_for_each_other_fail(world: World) -> None:
    world.need(world.device.type == "cpu", "CPU tensors")

    def start() -> torch.futures.Future:
        return dist.all_reduce(world.poison(1), group=group, async_op=True).get_future()

    dist.barrier()
    with own_group(SHORT) as group:
        if world.rank == 0:
            first = start().then(lambda _: second.wait())
            second = start().then(lambda _: start())
        store_barrier("callbacks crossed", world)
        if world.rank == 0:
            with raises(RuntimeError, "a callback cannot start a collective while an earlier"):
                first.wait()
        else:
            torch.futures.wait_all([start(), start()])


def test_a_callback_may_wait_for_a_collective(world: World) -> None:
    def again(done: torch.futures.Future) -> torch.Tensor:
        return dist.all_reduce(done.value()[0] + 1, async_op=True).get_future().wait()[0]

    def start() -> torch.futures.Future:
        return dist.all_reduce(tensor, async_op=True).get_future().then(again)

    tensor = strided(world.values(world.rank, 50))
    future = start() if world.rank == 0 else None
    store_barrier("chained", world)
    same((future or start()).wait(), (world.total(50) + 1) * world.size)


def test_dropped_tensors_and_work_stay_valid(world: World) -> None:
    """Rank 0 frees its input and asks for as much again, while its call waits for the others."""
    output, mine = world.poison(world.size * 100_000), world.values(world.rank, 100_000)
    mine.clone().fill_(9)  # loading a kernel would wait for the call
    if world.rank == 0:
        dist.all_reduce(mine.clone(), async_op=True)
        dist.all_gather_into_tensor(output, mine.clone(), async_op=True)
        reused = [torch.empty_like(mine).fill_(9) for _ in range(4)]
    store_barrier("dropped", world)
    if world.rank != 0:
        dist.all_reduce(mine.clone())
        dist.all_gather_into_tensor(output, mine)
    dist.barrier()
    same(output, torch.cat([world.values(rank, 100_000) for rank in world.ranks]))
    if world.rank == 0:
        same(reused, [torch.full_like(mine, 9)] * 4)


def test_the_profiler_sees_calls(world: World) -> None:
    with torch.autograd.profiler.profile() as profile:
        dist.all_reduce(world.poison(3), async_op=True).wait()
    assert "tutti:all_reduce" in [event.name for event in profile.function_events]


def test_streams_are_ordered_both_ways(world: World) -> None:
    world.need(world.device.type == "cuda", "CUDA")
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    for wait in (lambda work: work.wait(), lambda work: work.get_future().wait()):
        mine, tensor, seen = world.values(world.rank, 999), world.poison(999), world.poison(999)
        torch.cuda.synchronize()
        with torch.cuda.stream(producer):
            torch.cuda._sleep(BUSY_CYCLES)
            tensor.copy_(mine)
            work = dist.all_reduce(tensor, async_op=True)
        with torch.cuda.stream(consumer):
            wait(work)
            seen.copy_(tensor)
        consumer.synchronize()
        same(seen, world.total(999))


def test_a_future_without_a_result_orders_streams(world: World) -> None:
    world.need(world.device.type == "cuda", "CUDA")
    tensor, consumer = world.poison(999), torch.cuda.Stream()
    if world.rank == 0:
        torch.cuda._sleep(BUSY_CYCLES)
        slept = torch.cuda.current_stream().record_event()
        work = dist.isend(tensor, 1)
        with torch.cuda.stream(consumer):
            work.get_future().wait()
        consumer.synchronize()
        assert slept.query()
    elif world.rank == 1:
        dist.recv(tensor, 0)


def test_a_barrier_waits_for_the_stream(world: World) -> None:
    world.need(world.device.type == "cuda", "CUDA")
    torch.cuda._sleep(BUSY_CYCLES)
    slept = torch.cuda.current_stream().record_event()
    dist.barrier()
    assert slept.query()


def test_memory_does_not_pile_up(world: World) -> None:
    world.need(world.device.type == "cuda", "CUDA")
    tensor = strided(world.poison(4 << 20) * 0)
    dist.all_reduce(tensor, async_op=True).wait()
    reserved = torch.cuda.memory_reserved()
    torch.cuda._sleep(BUSY_CYCLES)
    works = []
    for _ in range(20):
        works.append(dist.all_reduce(tensor, async_op=True))
        works[-1].wait()
    assert torch.cuda.memory_reserved() <= reserved


def test_graph_replay(world: World) -> None:
    world.need(world.device.type == "cuda", "CUDA")
    tensor, graph = strided(world.poison(999)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(tensor)
        dist.all_reduce(tensor, async_op=True).wait()
    for replay in range(3):
        tensor.copy_(world.values(replay + world.rank, 999))
        graph.replay()
        same(tensor, world.total(999, offset=replay) * world.size)


def test_staged_calls_keep_their_order_in_a_graph(world: World) -> None:
    world.need(world.device.type == "cuda", "CUDA")
    tensor, graph = strided(world.poison(999)), torch.cuda.CUDAGraph()
    parts = [world.poison(999) for _ in world.ranks]
    with torch.cuda.graph(graph):
        work = dist.all_reduce(tensor, async_op=True)
        dist.all_gather(parts, tensor)
        work.wait()
    for replay in range(3):
        tensor.copy_(world.values(replay + world.rank, 999))
        graph.replay()
        same(parts, [world.total(999, offset=replay)] * world.size)


def test_replays_on_two_streams_and_beside_eager_calls(world: World) -> None:
    world.need(world.device.type == "cuda", "CUDA")
    count = 300_000
    inputs = [world.values(100 * index + world.rank, count) for index in range(3)]
    tensors = [world.poison(count) for _ in inputs]
    graphs = [torch.cuda.CUDAGraph() for _ in range(2)]
    for graph, tensor, mine in zip(graphs, tensors, inputs, strict=False):
        with torch.cuda.graph(graph):
            dist.all_reduce(tensor.copy_(mine))
    streams = [torch.cuda.Stream() for _ in graphs]
    totals = [world.total(count, offset=100 * index) for index in range(3)]
    for iteration in range(20):
        for index, graph in enumerate(graphs):
            with torch.cuda.stream(streams[index]):
                torch.cuda._sleep(200_000 * ((iteration + index + world.rank) % 2))
                graph.replay()
        dist.all_reduce(tensors[2].copy_(inputs[2]))
        torch.cuda.synchronize()
        same(tensors, totals)
