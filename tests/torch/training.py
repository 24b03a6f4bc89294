"""DDP and FSDP, against one process that sees every rank's data."""

from collections.abc import Callable, Iterable

import torch
from support import World
from torch import nn


def train(
    world: World, wrap: Callable[[nn.Module], nn.Module], ranks: Iterable[int]
) -> torch.Tensor:
    torch.manual_seed(0)
    model = wrap(nn.Sequential(nn.Linear(6, 31), nn.Tanh(), nn.Linear(31, 1)).to(world.device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(4):
        inputs = torch.cat([world.values(step * 9 + rank, 4, 6) for rank in ranks])
        optimizer.zero_grad()
        (model(inputs) - inputs[:, :1]).square().mean().backward()
        optimizer.step()
    return model(world.values(99, 4, 6)).detach()


def check(world: World, wrap: Callable[[nn.Module], nn.Module]) -> None:
    alone = train(world, lambda model: model, world.ranks)
    torch.testing.assert_close(train(world, wrap, [world.rank]), alone)


def test_ddp(world: World) -> None:
    check(world, lambda model: nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1e-4))


def test_fsdp(world: World) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(world.device.type, (1, world.size), mesh_dim_names=("copy", "shard"))
    check(world, lambda model: fully_shard(model, mesh=mesh))
