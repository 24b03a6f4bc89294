"""Reductions with another type on the wire, also for DDP and FSDP2. See mixed.cpp."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import ReduceOp
from torch.futures import Future

from ._norm import _name_of

_Op = ReduceOp | ReduceOp.RedOpType
_Group = dist.ProcessGroup | None


def _check_wire(wire: str) -> None:
    if wire not in ("exact", "bf16", "int8"):
        raise ValueError(f'wire is "{wire}"; it takes exact, bf16 or int8')


def _averages(op: _Op) -> bool:
    # PyTorch 2.11 can compile only a test of identity.
    if op is ReduceOp.SUM or op is ReduceOp.AVG:
        return op is ReduceOp.AVG
    if op != ReduceOp.SUM and op != ReduceOp.AVG:
        raise ValueError("a call with a wire takes ReduceOp.SUM or ReduceOp.AVG")
    return bool(op == ReduceOp.AVG)


def _reduce(
    output: Tensor, input: Tensor | None, op: _Op, group: _Group, wire: str, async_op: bool
) -> dist.Work | None:
    arguments = output.detach(), input, _averages(op), wire, _name_of(group)
    if async_op:
        return dist.Work.unbox(torch.ops.tutti.start_reduce_mixed(*arguments))
    torch.ops.tutti.reduce_mixed(*arguments)
    return None


def all_reduce(
    tensor: Tensor,
    op: _Op = ReduceOp.SUM,
    group: _Group = None,
    wire: str = "exact",
    *,
    async_op: bool = False,
) -> dist.Work | None:
    """As ``dist.all_reduce``, in place. ``wire`` is ``"exact"``, ``"bf16"`` or ``"int8"``."""
    return _reduce(tensor, None, op, group, wire, async_op)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: _Op = ReduceOp.SUM,
    group: _Group = None,
    wire: str = "exact",
    *,
    async_op: bool = False,
) -> dist.Work | None:
    """As ``dist.reduce_scatter_tensor``, with a ``wire``. The two tensors' types may differ."""
    return _reduce(output, input.detach(), op, group, wire, async_op)


def ddp_hook(wire: str) -> Callable[[_Group, dist.GradBucket], Future[Tensor]]:
    """For ``model.register_comm_hook(group, ...)``, where ``None`` is the default group."""
    _check_wire(wire)

    def hook(group: _Group, bucket: dist.GradBucket) -> Future[Tensor]:
        work = all_reduce(bucket.buffer(), ReduceOp.AVG, group, wire, async_op=True)
        assert work is not None
        averaged: Future[Tensor] = work.get_future().then(lambda done: done.value()[0])
        return averaged

    return hook


class _ReduceScatter:
    """What FSDP2 takes for a ReduceScatter, whose class is private."""

    def __init__(self, wire: str) -> None:
        self.wire = wire

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(size, dtype=dtype, device=device)

    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, group: _Group, op: Any) -> None:
        is_scaled = op == ReduceOp.PREMUL_SUM  # after set_gradient_divide_factor
        plain = ReduceOp.SUM if is_scaled else op
        reduce_scatter_tensor(output_tensor, input_tensor, plain, group, self.wire)
        if is_scaled:
            output_tensor.mul_(op.__getstate__()[1])


def set_fsdp_wire(model: nn.Module, wire: str) -> None:
    """Sets the wire of the gradients' reduce-scatter, wherever ``fully_shard`` has been applied."""
    from torch.distributed.fsdp import FSDPModule

    _check_wire(wire)
    sharded: list[Any] = [part for part in model.modules() if isinstance(part, FSDPModule)]
    if not sharded:
        raise ValueError("the model has no FSDP2 module; call fully_shard first")
    for part in sharded:
        part.set_custom_reduce_scatter(_ReduceScatter(wire))


torch.library.register_fake("tutti::reduce_mixed", lambda *arguments: None)
