"""Reductions with another type on the wire, and DDP and FSDP on them."""

from collections.abc import Callable

import torch
import torch.distributed as dist
import training
import tutti_torch
from support import World, own_group, raises, same, strided
from torch import Tensor, nn
from torch.distributed import ReduceOp


def normal(world: World, rank: int, *shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(rank)).to(world.device)


def through(wire: str, values: Tensor) -> Tensor:
    """What arrives of them, worked out on the CPU."""
    values = values.cpu().float()
    if wire != "int8":
        return values.bfloat16().float() if wire == "bf16" else values
    parts = []
    for block in values.flatten().split(128):
        scale = block.abs().max() / torch.tensor(127.0)
        parts.append((block * (torch.tensor(1.0) / scale)).round() * scale)
    return torch.cat(parts).view(values.shape)


# It comes first, so that the compiler is the first to ask for the functions.
def test_compile(world: World) -> None:
    world.need(not world.spans_nodes, "one node")

    def step(x: Tensor) -> list[Tensor]:
        doubled, share = x * 2, torch.empty_like(x[0], dtype=torch.bfloat16)
        tutti_torch.all_reduce(doubled, ReduceOp.AVG, wire="int8")
        tutti_torch.all_reduce(x, wire="bf16")
        tutti_torch.reduce_scatter_tensor(share, doubled, wire="int8")
        return [-doubled, share, x]

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    for width in (70, 300):
        x = normal(world, world.rank, world.size, width)
        same(compiled(x.clone()), step(x))


def test_all_reduce(world: World) -> None:
    for wire in ("bf16", "int8"):
        for dtype, is_async in ((torch.float32, False), (torch.bfloat16, True)):
            inputs = [normal(world, rank, 3, 301).to(dtype) for rank in world.ranks]
            wanted = through(wire, sum(through(wire, each) for each in inputs)).to(dtype)
            for tensor in (
                strided(inputs[world.rank]),
                inputs[world.rank].clone().requires_grad_(),
            ):
                if work := tutti_torch.all_reduce(tensor, wire=wire, async_op=is_async):
                    work.wait()
                assert bool(work) == is_async
                same(tensor, wanted)
    tensor = world.values(world.rank, 9) + 2**-12
    tutti_torch.all_reduce(tensor)
    same(tensor, world.total(9) + world.size * 2**-12)


def test_reduce_scatter(world: World) -> None:
    inputs = [normal(world, rank, world.size, 200).bfloat16() for rank in world.ranks]
    for wire in ("exact", "int8"):
        share = world.poison(200)
        tutti_torch.reduce_scatter_tensor(share, inputs[world.rank], ReduceOp.AVG, wire=wire)
        total = sum(through(wire, each[world.rank]) for each in inputs)
        same(share, total / torch.full_like(total, world.size))


def test_graph_replay(world: World) -> None:
    world.need(world.device.type == "cuda", "a GPU")
    x, graph = world.poison(5000), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tutti_torch.all_reduce(x, wire="int8")
    for seed in range(2):
        eager = normal(world, world.rank + seed, 5000)
        x.copy_(eager)
        graph.replay()
        tutti_torch.all_reduce(eager, wire="int8")
        same(x, eager)


def check_training(world: World, wrap: Callable[[nn.Module], nn.Module]) -> None:
    alone = training.train(world, lambda model: model, world.ranks)
    error = (training.train(world, wrap, [world.rank]) - alone).abs().max()
    assert 1e-5 < error < 1e-2, f"the error is {error}"


def test_ddp(world: World) -> None:
    def wrap(model: nn.Module) -> nn.Module:
        model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1e-4)
        model.register_comm_hook(None, tutti_torch.ddp_hook(wire="int8"))
        return model

    check_training(world, wrap)


def test_fsdp(world: World) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def wrap(model: nn.Module) -> nn.Module:
        fully_shard(model, mesh=init_device_mesh(world.device.type, (world.size,)))
        tutti_torch.set_fsdp_wire(model, "int8")
        if factor:
            model.set_gradient_divide_factor(factor)
        return model

    for factor in (None, world.size * (1 + 1e-6)):  # noqa: B007
        check_training(world, wrap)


def test_refusals(world: World) -> None:
    x = world.poison(world.size)
    with raises(ValueError, 'wire is "fp4"; it takes exact, bf16 or int8'):
        tutti_torch.all_reduce(x, wire="fp4")
    with raises(ValueError, 'wire is "fp4"'):
        tutti_torch.ddp_hook(wire="fp4")
    with raises(ValueError, "SUM or ReduceOp.AVG"):
        tutti_torch.all_reduce(x, ReduceOp.MAX, wire="int8")
    with raises(TypeError, "not Double"):
        tutti_torch.all_reduce(x.double(), wire="int8")
    with raises(ValueError, "times as large"):
        tutti_torch.reduce_scatter_tensor(world.poison(2), x, wire="int8")
    with raises(ValueError, "part of a batch"), dist._coalescing_manager(device=world.device):
        tutti_torch.all_reduce(x, wire="int8")
    with raises(ValueError, "call fully_shard first"):
        tutti_torch.set_fsdp_wire(nn.Linear(1, 1), "int8")


def test_wires_that_differ(world: World) -> None:
    with own_group() as group, raises(dist.DistBackendError, "8 x f32 to f32, wire bf16"):
        tutti_torch.all_reduce(torch.ones(8), group=group, wire="int8" if world.rank else "bf16")
