"""dispatch and combine, and their gradients, against plain indexing."""

import random
from collections.abc import Callable

import torch
import torch.distributed as dist
import tutti_torch
from support import World, own_group, raises, same, strided
from torch import Tensor


def choose(seed: int, tokens: int, choices: int, num_experts: int) -> Tensor:
    draw = torch.Generator().manual_seed(seed)
    experts = torch.rand(tokens, num_experts, generator=draw).topk(choices).indices
    return experts.where(torch.rand(tokens, choices, generator=draw) < 0.8, -1)


def rows_for(world: World, x: Tensor, experts: Tensor, local: int, alignment: int) -> Tensor:
    """Of all ranks' tokens, in rank order."""
    runs = [x[(experts == world.rank * local + each).any(1)] for each in range(local)]
    return torch.cat(
        [torch.cat([run, x.new_zeros(-len(run) % alignment, x.shape[1])]) for run in runs]
    )


def layer(x: Tensor, weights: Tensor, experts: Tensor, factor: int, ranks: int) -> Tensor:
    """Each rank has 3 experts, which square a token and multiply it by the rank's factor."""
    rows, _, plan = tutti_torch.dispatch(x, experts, 3 * ranks, 40 * ranks, max_tokens=12)
    return tutti_torch.combine(rows * rows * factor, weights, plan)


def check_layer(
    world: World, run: Callable[..., Tensor], seed: int, tokens: int, dtype: torch.dtype
) -> None:
    """The values are small whole numbers, so every sum is exact."""
    experts = choose(seed + world.rank, tokens, 2, 3 * world.size).to(world.device)
    x = (world.values(seed + world.rank, tokens, 5, dtype=dtype) - 1).requires_grad_()
    weights = (world.values(seed, tokens, 2, dtype=dtype) - 1).requires_grad_()
    gradient = world.values(seed + 9, tokens, 5, dtype=dtype) - 2
    factors = (experts // 3 % 2 + 1).where(experts >= 0, 0)
    wanted = (weights * factors).sum(1, keepdim=True) * (x * x)
    y = run(x, weights, experts, world.rank % 2 + 1, world.size)
    same(y, wanted)
    same(*(list(torch.autograd.grad(each, [x, weights], gradient)) for each in (y, wanted)))


# It comes first, so that the compiler is the first to ask for the functions.
def test_compile(world: World) -> None:
    world.need(not world.spans_nodes, "one node")
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens in (7, 11):
        check_layer(world, compiled, tokens, tokens, torch.float32)


def test_gradients(world: World) -> None:
    for seed, dtype in enumerate([torch.float32, torch.bfloat16, torch.float16] * 2):
        check_layer(world, layer, seed, 5 * (seed + world.rank) % 13, dtype)


def test_rows(world: World) -> None:
    for seed in range(6):
        draw = random.Random(seed)
        local, alignment, width = draw.randint(2, 4), draw.choice([1, 4]), draw.randint(1, 40)
        tokens = [draw.choice([0, 1, 9, 30]) for _ in world.ranks]
        x = world.values(seed, sum(tokens), width)
        experts = choose(seed, sum(tokens), 2, local * world.size).to(world.device)
        wanted = rows_for(world, x, experts, local, alignment)
        own, chosen = x.split(tokens)[world.rank], experts.split(tokens)[world.rank]
        arguments = chosen.int(), local * world.size, len(wanted) + 2
        options = {"alignment": alignment, "clear_unused": True}
        rows, counts, plan = tutti_torch.dispatch(strided(own), *arguments, **options)
        same(rows, torch.cat([wanted, x.new_zeros(2, width)]))
        assert counts.tolist() == [(experts == world.rank * local + i).sum() for i in range(local)]
        same(tutti_torch.combine(rows, None, plan), own * (chosen >= 0).sum(1, keepdim=True))
        fp8, scales, _, _ = tutti_torch.dispatch_fp8(
            own.to(torch.float8_e4m3fn), own[:, :3], *arguments, **options
        )
        same([fp8.float(), scales], [rows, rows[:, :3]])


def test_a_token_ignores_the_batch_and_the_device(world: World) -> None:
    def through(x: Tensor, weights: Tensor, experts: Tensor) -> Tensor:
        rows, _, plan = tutti_torch.dispatch(x, experts, 4 * world.size, 200 * world.size)
        return tutti_torch.combine(rows, weights, plan)

    draw = torch.Generator().manual_seed(world.rank)
    inputs = [torch.randn(50, 1032, generator=draw).bfloat16(), torch.randn(50, 4, generator=draw)]
    inputs.append(choose(world.rank, 50, 4, 4 * world.size))
    whole = through(*(each.to(world.device) for each in inputs))
    same(whole[7:9], through(*(each[7:9] for each in inputs)))


def test_graph_replay(world: World) -> None:
    world.need(world.device.type == "cuda", "a GPU")
    x, weights = world.values(world.rank, 12, 512), world.values(1, 12, 2)
    experts = choose(0, 12, 2, 3 * world.size).to(world.device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = layer(x, weights, experts, 2, world.size)
    for seed in (1, 2):
        experts.copy_(choose(seed + world.rank, 12, 2, 3 * world.size))
        graph.replay()
        same(captured, layer(x, weights, experts, 2, world.size))


def test_refusals(world: World) -> None:
    x, experts = world.values(0, 4, 8), choose(0, 4, 1, world.size).to(world.device)
    with raises(ValueError, r"experts has shape \[3, 1\]"):
        tutti_torch.dispatch(x, experts[1:], world.size, 99)
    with raises(ValueError, "matrix of int64"):
        tutti_torch.dispatch(x, experts.float(), world.size, 99)
    with raises(ValueError, "must not be negative"):
        tutti_torch.dispatch(x, experts, world.size, -1)
    rows, _, plan = tutti_torch.dispatch(x, experts, world.size, 99)
    with raises(ValueError, "matrix of 99 rows"):
        tutti_torch.combine(rows[1:], None, plan)
    with raises(ValueError, r"weights has shape \[4, 8\], but must be \[4, 1\]"):
        tutti_torch.combine(rows, x, plan)
    with raises(TypeError, "not Double"):
        tutti_torch.combine(rows.double(), None, plan)


def test_too_many_rows(world: World) -> None:
    x, experts = torch.ones(4, 8), torch.zeros(4, 1, dtype=torch.long)
    said = f"rank 0 is sent {4 * world.size} rows, but its capacity is 3"
    with own_group() as group, raises(dist.DistBackendError, said):
        tutti_torch.dispatch(x, experts, world.size, 3, group)
