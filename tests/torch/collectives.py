"""The results of each collective."""

import functools
import warnings
from collections.abc import Callable

import torch
import torch.distributed as dist
from support import World, raises, same, strided
from torch.distributed import ReduceOp

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
LAYOUTS = (torch.clone, strided)

# Later versions of PyTorch have new names for some of these functions.
warnings.filterwarnings("ignore", category=FutureWarning)


def check_reduction(world: World, dtype: torch.dtype, op: ReduceOp, combine: object) -> None:
    inputs = [world.values(rank, 67, dtype=dtype) for rank in world.ranks]
    tensor = inputs[world.rank].clone()
    dist.all_reduce(tensor, op)
    same(tensor, functools.reduce(combine, [each.cpu() for each in inputs]))


def test_types_and_operations(world: World) -> None:
    arithmetic = {ReduceOp.SUM: torch.add, ReduceOp.PRODUCT: torch.mul}
    order = {ReduceOp.MIN: torch.minimum, ReduceOp.MAX: torch.maximum}
    bits = {
        ReduceOp.BAND: torch.bitwise_and,
        ReduceOp.BOR: torch.bitwise_or,
        ReduceOp.BXOR: torch.bitwise_xor,
    }
    for dtype in (*INTEGERS, *FLOATS, torch.bool):
        for op, combine in (arithmetic | order | ({} if dtype in FLOATS else bits)).items():
            check_reduction(world, dtype, op, combine)
    for dtype in (torch.complex64, torch.complex128):
        check_reduction(world, dtype, ReduceOp.SUM, torch.add)
    for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.uint16, torch.uint32, torch.uint64):
        tensor = world.values(world.rank, 67, dtype=dtype)
        dist.all_reduce(tensor)
        same(tensor.cpu().float(), world.total(67).cpu().to(dtype).float())


def test_a_sum_of_bools_stays_a_bool(world: World) -> None:
    tensor = torch.ones(5, dtype=torch.bool, device=world.device)
    dist.all_reduce(tensor)
    assert tensor.view(torch.uint8).tolist() == [1] * 5


def test_min_and_max_keep_nan(world: World) -> None:
    """Element r is NaN on rank r alone, and the last is a number on all."""
    for dtype in (*FLOATS, torch.float8_e4m3fn, torch.float8_e5m2):
        for op, wanted in ((ReduceOp.MIN, 0), (ReduceOp.MAX, world.size - 1)):
            mine = torch.full((world.size + 1,), float(world.rank))
            mine[world.rank] = torch.nan
            tensor = mine.to(dtype).to(world.device)
            dist.all_reduce(tensor, op)
            got = tensor.cpu().float()
            assert got[:-1].isnan().all() and got[-1] == wanted, f"{op} of {dtype} is {got}"


def test_autograd_sees_outputs_change(world: World) -> None:
    def rest() -> list[torch.Tensor]:
        return [world.poison(4) for _ in world.ranks[1:]]

    def gather(output: torch.Tensor) -> None:
        for root in world.ranks:
            dist.gather(mine, [output, *rest()] if world.rank == root else None, root)

    def is_seen(output: torch.Tensor, call: Callable[[torch.Tensor], object]) -> bool:
        loss = (torch.ones_like(output, requires_grad=True) * output).sum()
        call(output)
        try:
            loss.backward()
        except RuntimeError as error:
            assert "inplace" in str(error)
            return True
        return False

    mine, whole = world.poison(4), world.poison(4 * world.size)
    for call in (
        lambda output: dist.all_gather([output, *rest()], mine),
        lambda output: dist.all_gather([output, *rest()], mine, async_op=True).wait(),
        lambda output: dist.all_to_all([output, *rest()], [mine] * world.size),
        gather,
    ):
        assert is_seen(world.poison(4), call)
    assert is_seen(strided(world.poison(4)), dist.all_reduce)
    assert not is_seen(world.poison(4), dist.all_reduce)
    assert not is_seen(
        strided(world.poison(4)), lambda sent: dist.all_gather([mine, *rest()], sent)
    )
    for output, call in (
        (world.poison(4 * world.size), lambda output: dist.all_gather_into_tensor(output, mine)),
        (world.poison(4), lambda output: dist.reduce_scatter_tensor(output, whole)),
        (world.poison(4), lambda output: dist.reduce_scatter(output, [mine] * world.size)),
        (world.poison(4), lambda output: dist.all_reduce_coalesced([output])),
    ):
        assert is_seen(output, call) == output.is_cpu


def test_average(world: World) -> None:
    tensor = world.values(world.rank, 9) * world.size
    dist.all_reduce(tensor, ReduceOp.AVG)
    same(tensor, world.total(9))


def test_premultiplied_sum(world: World) -> None:
    for dtype in FLOATS:
        wanted = sum((rank + 0.5) * world.values(rank, 9, dtype=dtype) for rank in world.ranks)
        number = world.rank + 0.5
        for factor in (number, torch.tensor([number]), torch.tensor([number], device=world.device)):
            tensor = world.values(world.rank, 9, dtype=dtype)
            dist.all_reduce(tensor, dist._make_nccl_premul_sum(factor), async_op=True).wait()
            same(tensor, wanted)


def test_shapes_and_layouts(world: World) -> None:
    for shape in ((), (0,), (3, 0), (1,), (5, 7), (700_001,)):
        for layout in LAYOUTS:
            tensor = layout(world.values(world.rank, *shape))
            dist.all_reduce(tensor)
            same(tensor, world.total(*shape))


def test_ranks_with_different_strides(world: World) -> None:
    tensor = world.values(world.rank, 5, 7)
    tensor = tensor.t().contiguous().t() if world.rank == 1 else tensor
    dist.all_reduce(tensor, async_op=True).wait()
    same(tensor, world.total(5, 7))


def test_gaps_stay_untouched(world: World) -> None:
    whole = world.poison(6, 3)
    whole[:, 1] = world.values(world.rank, 6)
    dist.all_reduce(whole[:, 1])
    same(list(whole.t()), [world.poison(6), world.total(6), world.poison(6)])


def test_parameters_and_inference_tensors(world: World) -> None:
    parameter = torch.nn.Parameter(strided(world.values(world.rank, 8)))
    with torch.inference_mode():
        inferred = strided(world.values(world.rank, 8))
    for tensor in (parameter, inferred):
        dist.broadcast(tensor, 0, async_op=True).wait()
        same(tensor.detach(), world.values(0, 8))


def test_broadcast_and_reduce(world: World) -> None:
    for root in world.ranks:
        for layout in LAYOUTS:
            tensor = layout(world.values(world.rank, 11))
            dist.reduce(tensor, root)
            same(tensor, world.total(11) if world.rank == root else world.values(world.rank, 11))
            dist.broadcast(tensor, root)
            same(tensor, world.total(11))


def test_moves_take_any_type(world: World) -> None:
    tensor = world.values(world.rank, 9, dtype=torch.uint8)
    dist.broadcast(tensor.view(torch.float8_e4m3fnuz), 0)
    same(tensor, world.values(0, 9, dtype=torch.uint8))
    for dtype in (torch.bool, torch.complex64):
        outputs = [world.poison(9, dtype=dtype) for _ in world.ranks]
        dist.all_gather(outputs, world.values(world.rank, 9, dtype=dtype))
        same(outputs, [world.values(rank, 9, dtype=dtype) for rank in world.ranks])


def test_all_gather(world: World) -> None:
    for layout in LAYOUTS:
        for rows in ([4] * world.size, list(world.ranks)):
            wanted = [world.values(rank, rows[rank], 3) for rank in world.ranks]
            outputs = [layout(world.poison(count, 3)) for count in rows]
            dist.all_gather(outputs, layout(wanted[world.rank]))
            same(outputs, wanted)
        output = layout(world.poison(world.size, 5))
        dist.all_gather_into_tensor(output, layout(world.values(world.rank, 1, 5)))
        same(output, torch.cat([world.values(rank, 1, 5) for rank in world.ranks]))


def test_reduce_scatter(world: World) -> None:
    for layout in LAYOUTS:
        for counts in ([4] * world.size, list(world.ranks)):
            output = layout(world.poison(counts[world.rank]))
            shares = world.values(world.rank, sum(counts)).split(counts)
            dist.reduce_scatter(output, [layout(share) for share in shares])
            same(output, world.total(sum(counts)).split(counts)[world.rank])
        output = layout(world.poison(5))
        dist.reduce_scatter_tensor(output, layout(world.values(world.rank, 5 * world.size)))
        same(output, world.total(5 * world.size).chunk(world.size)[world.rank])


def test_in_place_forms(world: World) -> None:
    whole = world.values(world.rank, 5 * world.size)
    share = whole.chunk(world.size)[world.rank]
    dist.reduce_scatter_tensor(share, whole)
    dist.all_gather_into_tensor(whole, share)
    same(whole, world.total(5 * world.size))


def test_other_overlaps(world: World) -> None:
    """The smaller tensor lies at the start of the larger, or across two shares."""
    length = 5 * world.size
    for start in (0, 2):
        whole = world.values(world.rank, length)
        dist.all_gather_into_tensor(whole, whole[start : start + 5], async_op=True).wait()
        same(whole, torch.cat([world.values(r, length)[start : start + 5] for r in world.ranks]))
        whole = world.values(world.rank, length)
        dist.reduce_scatter_tensor(whole[start : start + 5], whole)
        same(whole[start : start + 5], world.total(length).chunk(world.size)[world.rank])
        for splits in ([], [[5] * world.size] * 2):
            room = torch.cat([world.values(world.rank, length), world.poison(start)])
            dist.all_to_all_single(room[start:], room[:length], *splits)
            wanted = [world.values(r, length).chunk(world.size)[world.rank] for r in world.ranks]
            same(room[start:], torch.cat(wanted))


def test_split_sizes_on_some_ranks(world: World) -> None:
    """Rank 0 has none. The others exchange two rows with it, and three with each other."""
    world.need(world.device.type == "cpu", "CPU tensors")

    def message(sender: int, receiver: int) -> torch.Tensor:
        return world.values(sender * world.size + receiver, 3 if sender and receiver else 2, 4)

    inputs = [message(world.rank, peer) for peer in world.ranks]
    wanted = torch.cat([message(peer, world.rank) for peer in world.ranks])
    output, splits = world.poison(*wanted.shape), [len(each) for each in inputs]
    dist.all_to_all_single(output, torch.cat(inputs), *([splits] * 2 if world.rank else []))
    same(output, wanted)


def test_gather_and_scatter(world: World) -> None:
    wanted = [world.values(rank, 2, 3) for rank in world.ranks]
    for root in world.ranks:
        at_root = [strided(world.poison(2, 3)) for _ in world.ranks] if world.rank == root else None
        dist.gather(wanted[world.rank], at_root, root)
        if at_root:
            same(at_root, wanted)
        output = world.poison(2, 3)
        dist.scatter(output, at_root, root)
        same(output, wanted[world.rank])


def test_gather_into_one_tensor(world: World) -> None:
    world.need(hasattr(dist, "gather_single"), "a PyTorch with gather_single")
    output = world.poison(world.size * 3) if world.rank == 0 else None
    dist.gather_single(world.values(world.rank, 3), output, 0)
    if world.rank == 0:
        same(output, torch.cat([world.values(rank, 3) for rank in world.ranks]))


def test_all_to_all(world: World) -> None:
    def message(sender: int, receiver: int, is_even: bool) -> torch.Tensor:
        rows = 2 if is_even else sender * (receiver + 1) % 4  # rank 0 sends nothing
        return world.values(sender * world.size + receiver, rows, 3)

    for is_even in (True, False):
        inputs = [message(world.rank, peer, is_even) for peer in world.ranks]
        wanted = [message(peer, world.rank, is_even) for peer in world.ranks]
        splits = [] if is_even else [[len(each) for each in side] for side in (wanted, inputs)]
        for layout in LAYOUTS:
            outputs = [layout(world.poison(*each.shape)) for each in wanted]
            output = layout(torch.cat(outputs))
            dist.all_to_all(outputs, inputs)
            same(outputs, wanted)
            dist.all_to_all_single(output, layout(torch.cat(inputs)), *splits)
            same(output, torch.cat(wanted))


def test_coalesced_forms(world: World) -> None:
    sizes = [world.size, 4 * world.size]
    tensors = [strided(world.values(world.rank, size)) for size in sizes]
    dist.all_reduce_coalesced(tensors)
    same(tensors, [world.total(size) for size in sizes])

    rows = [[world.poison(size) for size in sizes] for _ in world.ranks]
    dist.all_gather_coalesced(rows, [world.values(world.rank, size) for size in sizes])
    for rank in world.ranks:
        same(rows[rank], [world.values(rank, size) for size in sizes])

    for device in (None, world.device):
        shares = [world.poison(size // world.size) for size in sizes]
        wholes = [world.poison(size) for size in sizes]
        with dist._coalescing_manager(device=device):
            for share, size in zip(shares, sizes, strict=True):
                dist.reduce_scatter_tensor(share, world.values(world.rank, size))
        with dist._coalescing_manager(device=device, async_ops=True) as manager:
            for whole, share in zip(wholes, shares, strict=True):
                dist.all_gather_into_tensor(whole, share)
        manager.wait()
        same(wholes, [world.total(size) for size in sizes])


def test_objects(world: World) -> None:
    wanted = [{"rank": rank, "text": "x" * rank} for rank in world.ranks]
    gathered = [None] * world.size
    dist.all_gather_object(gathered, wanted[world.rank])
    assert gathered == wanted
    objects = [wanted[world.rank], world.rank]
    dist.broadcast_object_list(objects, 1, device=world.device)
    assert objects == [wanted[1], 1]
    gathered = [None] * world.size if world.rank == 0 else None
    dist.gather_object(wanted[world.rank], gathered, 0)
    mine = [None]
    dist.scatter_object_list(mine, gathered, 0)
    assert mine == [wanted[world.rank]]


def test_refusals_leave_the_group_usable(world: World) -> None:
    tensor = world.poison(world.size + 1)
    with raises(ValueError, "TUTTI_ERR_ARGUMENT.*f32"):
        dist.all_reduce(tensor, ReduceOp.BAND)
    with raises(ValueError, "TUTTI_ERR_ARGUMENT.*f32"):
        dist.all_reduce_coalesced([tensor, tensor.clone()], ReduceOp.BAND, async_op=True)
    with raises(ValueError, "TUTTI_ERR_RANK"):
        dist.group.WORLD.broadcast(tensor, world.size)
    with raises(TypeError, "cannot be averaged"):
        dist.all_reduce(tensor.bool(), ReduceOp.AVG)
    with raises(ValueError, "times as large"):
        dist.all_gather_into_tensor(tensor, world.poison(2))
    with raises(TypeError, "one type"):
        dist.all_gather_into_tensor(world.poison(world.size), world.poison(1, dtype=torch.int32))
    with raises(ValueError, "the list has 1 tensors"):
        dist.all_gather([tensor], tensor)
    with raises(ValueError, "cannot be shared"):
        dist.all_to_all_single(tensor.clone(), tensor)
    with raises(ValueError, "add up to"):
        dist.all_to_all_single(tensor.clone(), tensor, [1] * world.size, [1] * world.size)
    if world.rank == 0:
        with raises(ValueError, "expanded tensor"):
            dist.all_reduce(world.poison(1).expand(3))
    for kind, message, call in (
        (TypeError, "be averaged", lambda: dist.all_reduce(tensor.bool(), ReduceOp.AVG)),
        (ValueError, "as large", lambda: dist.all_gather_into_tensor(tensor, world.poison(2))),
        (ValueError, "as large", lambda: dist.reduce_scatter_tensor(world.poison(2), tensor)),
    ):
        with raises(kind, message), dist._coalescing_manager(device=world.device):
            call()
    dist.all_reduce(tensor)
    same(tensor, world.poison(world.size + 1) * world.size)
