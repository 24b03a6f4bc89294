"""The allreduce of sparse tensors."""

import copy

import torch
import torch.distributed as dist
from support import World, own_group, raises, same
from torch import nn


def test_sums(world: World) -> None:
    """Rank 0 has no entries, and the others' are not coalesced."""
    world.need(world.device.type == "cpu", "CPU tensors")

    def entries(rank: int, shape: tuple[int, ...], dims: int, dtype: torch.dtype) -> torch.Tensor:
        count = 900 * rank
        indices = world.values(rank, dims, count, dtype=torch.int64)
        values = world.values(rank + 9, count, *shape[dims:], dtype=dtype)
        return torch.sparse_coo_tensor(indices, values, shape, check_invariants=True)

    for layout in (((4,), 1, torch.int64), ((5, 4), 2, torch.double), ((6, 9000), 1, torch.float)):
        tensor = entries(world.rank, *layout)
        dist.all_reduce(tensor)
        assert tensor.is_coalesced()
        same(tensor.to_dense(), sum(entries(rank, *layout).to_dense() for rank in world.ranks))
    nothing = torch.zeros(3, 2).to_sparse()
    dist.all_reduce(nothing)
    assert nothing._nnz() == 0


def test_in_the_background_and_in_order(world: World) -> None:
    """Rank 1 starts only once rank 0 has queued all its calls."""
    world.need(world.device.type == "cpu", "CPU tensors")
    tensor, dense = world.values(world.rank, 7, 3).to_sparse(1), world.values(world.rank, 5)
    if world.rank == 1:
        dist.recv(world.poison(1), 0)
    works = [dist.all_reduce(each, async_op=True) for each in (tensor, dense, tensor)]
    if world.rank == 0:
        dist.send(world.poison(1), 1)
    same(works[-1].get_future().wait()[0].to_dense(), world.total(7, 3) * world.size)
    same(dense, world.total(5))


def test_an_embedding_under_ddp(world: World) -> None:
    world.need(world.device.type == "cpu", "CPU tensors")
    torch.manual_seed(0)
    alone = nn.EmbeddingBag(20, 4, sparse=True)
    shared = nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
    words = torch.tensor([[rank, 9, 2 * rank] for rank in world.ranks])
    alone(words).mean().backward()
    shared(words[world.rank, None]).mean().backward()
    torch.testing.assert_close(shared.module.weight.grad.to_dense(), alone.weight.grad.to_dense())


def test_refusals(world: World) -> None:
    tensor = world.values(world.rank, 4, 4).to_sparse()
    with own_group() as group:
        if tensor.is_cuda:
            with raises(ValueError, "only on the CPU"):
                dist.all_reduce(tensor, group=group)
            return
        with raises(ValueError, "only be summed"):
            dist.all_reduce(tensor, dist.ReduceOp.MAX, group)
        with raises(TypeError, "complex sparse"):
            dist.all_reduce(tensor.to(torch.cfloat), group=group)
        for other in (torch.ones(4, 5).to_sparse(), tensor.int(), tensor.to_dense().to_sparse(1)):
            with raises(dist.DistBackendError, "ranks 0 and 1 differ in shape or type"):
                dist.all_reduce(other if world.rank == 1 else tensor, group=group)
        dist.all_reduce(tensor, group=group)
        same(tensor.to_dense(), world.total(4, 4))
        with raises(dist.DistBackendError, "MISMATCH.*rank 1"):
            mine = tensor.to_dense() if world.rank == 1 else tensor
            dist.all_reduce(mine, group=group, async_op=True).wait()
            dist.barrier(group)
