"""Jobs that lose ranks and go on. The ranks are forks, and rank 0 hosts the store.

Inside tests/nodes/cluster they are on its nodes, which must have four ranks.
"""

import faulthandler
import os
import signal
import socket
import sys
from collections.abc import Callable

import torch
import torch.distributed as dist
import tutti_torch
from support import NODES, TIMEOUT, enter_node, raises
from torch.distributed.device_mesh import init_device_mesh

RANKS = 4


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def lose(victim: int, group: dist.ProcessGroup | None = None) -> dist.DistBackendError:
    """The rank of that global number dies. A slower one may hear of that in the first barrier."""
    for _ in range(2):
        try:
            dist.barrier(group)
        except dist.DistBackendError as error:
            return error
        if dist.get_rank() == victim:
            die()
    raise AssertionError("a barrier ended without a rank")


def check_members(rank: int, members: list[int], group: dist.ProcessGroup | None = None) -> None:
    """Both by the ranks' first numbers."""
    gathered = torch.empty(dist.get_world_size(group), dtype=torch.int64)
    dist.all_gather(list(gathered.split(1)), torch.tensor([rank]), group=group)
    assert gathered.tolist() == members and dist.get_rank(group) == members.index(rank)


def loses_rank_0_and_another(rank: int) -> None:
    first = lose(0)
    assert tutti_torch.shrink() is dist.group.WORLD
    assert first.failed_ranks == [0] and dist.get_backend() == "tutti"
    check_members(rank, [1, 2, 3])
    pair = dist.new_group([0, 2])  # through the new store
    if rank != 2:
        with raises(dist.DistBackendError, 'communicator "group 1": .*rank 1 is global rank 3'):
            dist.all_reduce(torch.ones(rank), group=pair)
    second = lose(0)
    assert second.failed_ranks == [0] and "rank 0 is global rank 1" in str(second)
    tutti_torch.shrink()
    check_members(rank, [2, 3])
    check_members(rank, [2, 3], dist.new_group())


def trains_on(rank: int) -> None:
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)

    def step() -> None:
        model.zero_grad()
        wrapped(torch.full((1, 4), float(rank))).sum().backward()

    try:
        step()
        step()
        if rank == 1:
            die()
        step()
        raise AssertionError("a step ended without a rank")
    except dist.DistBackendError as error:
        assert error.failed_ranks == [1]
        dist.shrink_group(error.failed_ranks)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    step()
    assert torch.allclose(model.weight.grad, torch.tensor(5 / 3))


def shrinks_a_subgroup_without_the_store(rank: int) -> None:
    group = dist.new_group([1, 2, 3], group_desc="workers")
    lose(0)
    error = lose(2, group)
    assert error.failed_ranks == [2]
    assert 'communicator "group 1, workers": rank 1 ' in str(error), error
    group = dist.shrink_group([1], group, dist.distributed_c10d.SHRINK_ABORT)
    assert dist.get_process_group_ranks(group) == [1, 3] and group.group_desc == "workers"
    check_members(rank, [1, 3], group)


def names_a_rank_of_a_mesh(rank: int) -> None:
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    dist.barrier()
    try:
        # The first two wait for the others, until those begin to shrink.
        group = mesh.get_group("dp" if rank < 2 else "tp")
        dist.all_reduce(torch.ones(1 + (rank == 3)), group=group)
        raise AssertionError("there was no error")
    except dist.DistBackendError as error:
        assert error.failed_ranks == [[2], [3], [3], [3]][rank]
        assert ("mesh_dp" if rank < 2 else "mesh_tp") in str(error), error
        assert f"rank 1 is global rank {error.failed_ranks[0]}" in str(error), error
    tutti_torch.shrink()
    check_members(rank, [0, 1, 2, 3])


def excludes_a_healthy_rank(rank: int) -> None:
    tensor = torch.ones(1 << 20)
    work = dist.all_reduce(tensor, async_op=True)
    for bad in ([], [RANKS], [1, 1]):
        with raises(ValueError, "rank"):
            dist.shrink_group(bad)
    assert dist.DistBackendError("another backend's").failed_ranks == []
    if rank == 2:
        with raises(RuntimeError, "exclusion list"):
            dist.shrink_group([2])
    else:
        dist.shrink_group([2])
        check_members(rank, [0, 1, 3])
    work.wait()
    assert (tensor == RANKS).all()


def loses_the_new_host_meanwhile(rank: int) -> None:
    lose(0)
    if rank == 1:
        socket.create_server = lambda *_, **__: die()
    tutti_torch.shrink()
    check_members(rank, [2, 3])


# Each with the ranks that are killed.
JOBS: list[tuple[Callable[[int], None], set[int]]] = [
    (loses_rank_0_and_another, {0, 1}),
    (trains_on, {1}),
    (shrinks_a_subgroup_without_the_store, {0, 2}),
    (names_a_rank_of_a_mesh, set()),
    (excludes_a_healthy_rank, set()),
    (loses_the_new_host_meanwhile, {0, 1}),
]


def become_rank(job: Callable[[int], None], rank: int, port: int, listener: int) -> None:
    faulthandler.dump_traceback_later(TIMEOUT.total_seconds() / 2, exit=True)
    enter_node(rank)
    if rank > 0:
        os.close(listener)
    store = dist.TCPStore(
        "10.77.0.1" if NODES else "127.0.0.1",
        port,
        is_master=rank == 0,
        master_listen_fd=None if rank else listener,
    )
    dist.init_process_group("tutti", timeout=TIMEOUT, store=store, rank=rank, world_size=RANKS)
    job(rank)
    sys.exit()


def main() -> None:
    torch.set_num_threads(1)
    enter_node(0)
    failed = 0
    for job, killed in JOBS:
        children = []
        with socket.create_server(("10.77.0.1" if NODES else "127.0.0.1", 0)) as listener:
            for rank in range(RANKS):
                children.append(os.fork())
                if children[-1] == 0:
                    become_rank(job, rank, listener.getsockname()[1], listener.detach())
        statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
        is_right = statuses == [-signal.SIGKILL * (rank in killed) for rank in range(RANKS)]
        print("ok" if is_right else f"FAILED with {statuses}:", job.__name__, flush=True)
        failed += not is_right
    print(f"{len(JOBS) - failed} passed, {failed} failed, 0 skipped")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
