"""tutti_torch.all_reduce_rms_norm."""

import torch
import torch.distributed as dist
import tutti_torch
from support import World, own_group, raises, same, strided
from torch import Tensor


def inputs(world: World, *shape: int, dtype: torch.dtype = torch.bfloat16) -> list[Tensor]:
    draw = torch.Generator().manual_seed(world.rank)
    residual, weight = torch.randn(shape, generator=draw), torch.randn(shape[-1], generator=draw)
    x = world.values(world.rank, *shape, dtype=dtype)
    return [x, residual.to(x), weight.to(x)]


def formula(rows: Tensor, weight: Tensor, eps: float) -> Tensor:
    rows = rows.double()
    return rows / (rows.square().mean(-1, keepdim=True) + eps).sqrt() * weight.double()


# It comes first, so that the compiler is the first to ask for the function.
def test_compile(world: World) -> None:
    def layer(x: Tensor, residual: Tensor, weight: Tensor) -> list[Tensor]:
        out, residual = tutti_torch.all_reduce_rms_norm(x * 2, residual, weight, 1e-5)
        fp8, scales, residual = tutti_torch.all_reduce_rms_norm_fp8(x, residual, weight, 0.1, group)
        return [-out, fp8.float(), scales, residual]

    with own_group() as group:
        compiled = torch.compile(layer, fullgraph=True, dynamic=True)
        for rows in (3, 17):
            x, residual, weight = inputs(world, rows, 72)
            weight.requires_grad_()
            results = compiled(x, residual, weight)
            same(results, layer(x, residual, weight))
        with raises(NotImplementedError, "has no gradient"):
            results[0].sum().backward()


def test_results(world: World) -> None:
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        for shape in ((5,), (2, 3, 2880), (0, 8)):
            x, residual, weight = given = inputs(world, *shape, dtype=dtype)
            out, new_residual = tutti_torch.all_reduce_rms_norm(x, residual, weight, 0.5)
            same(given, inputs(world, *shape, dtype=dtype))
            same(new_residual, world.total(*shape).to(dtype) + residual)
            torch.testing.assert_close(out, formula(new_residual, weight, 0.5).to(dtype))


def test_options_and_strides(world: World) -> None:
    x, _, weight = map(strided, inputs(world, 4, 100, dtype=torch.float32))
    out, total = tutti_torch.all_reduce_rms_norm(x, None, weight, 1e-6, weight_offset=1)
    same(total, world.total(4, 100))
    torch.testing.assert_close(out, formula(total, weight + 1, 1e-6).float())

    fp8, scales, _ = tutti_torch.all_reduce_rms_norm_fp8(x, None, weight, 1e-6, weight_offset=1)
    same(scales, out.cpu().abs().amax(-1, keepdim=True) / 448)
    same(fp8.float(), (out / scales).to(torch.float8_e4m3fn).float())


def test_a_row_ignores_the_batch_and_the_device(world: World) -> None:
    x, residual, weight = inputs(world, 300, 1032)
    whole = tutti_torch.all_reduce_rms_norm(x, residual, weight, 1e-6)
    alone = tutti_torch.all_reduce_rms_norm(x[77].cpu(), residual[77].cpu(), weight.cpu(), 1e-6)
    same([each[77] for each in whole], list(alone))


def test_graph_replay(world: World) -> None:
    world.need(world.device.type == "cuda", "a GPU")
    x, residual, weight = inputs(world, 8, 4096)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = tutti_torch.all_reduce_rms_norm(x, residual, weight, 1e-6)
    for _ in range(2):
        x += 1
        graph.replay()
        same(list(captured), list(tutti_torch.all_reduce_rms_norm(x, residual, weight, 1e-6)))


def test_refusals(world: World) -> None:
    norm = tutti_torch.all_reduce_rms_norm
    x, residual, weight = inputs(world, 2, 8)
    with raises(ValueError, r"weight has shape \[7\], but must be \[8\]"):
        norm(x, residual, weight[1:], 1e-6)
    with raises(ValueError, r"residual has shape \[8\], but must be \[2, 8\]"):
        norm(x, residual[0], weight, 1e-6)
    with raises(ValueError, r"x has shape \[2, 0\]"):
        norm(x[:, :0], None, weight[:0], 1e-6)
    with raises(TypeError, "not Double"):
        norm(x.double(), None, weight.double(), 1e-6)
    with raises(TypeError, "one type"):
        norm(x, residual, weight.float(), 1e-6)
    with raises(ValueError, "epsilon is -1"):
        norm(x, residual, weight, -1)
    with raises(ValueError, "part of a batch"), dist._coalescing_manager(device=world.device):
        norm(x, residual, weight, 1e-6)
    with raises(NotImplementedError, "has no gradient"):
        norm(x, residual, weight.requires_grad_(), 1e-6)[0].sum().backward()


def test_another_backend_is_refused(world: World) -> None:
    world.need(not world.spans_nodes, "one node")
    group = dist.new_group(backend="gloo")
    with raises(ValueError, "is gloo"):
        tutti_torch.all_reduce_rms_norm(*inputs(world, 2, 8), 1e-6, group)
    dist.destroy_process_group(group)


def test_widths_that_differ(world: World) -> None:
    shape = (2, 16) if world.rank else (4, 8)
    with own_group() as group, raises(dist.DistBackendError, r"allreduce_rms_norm\(4 x 8 x bf16"):
        tutti_torch.all_reduce_rms_norm(*(x.cpu() for x in inputs(world, *shape)), 1e-6, group)
