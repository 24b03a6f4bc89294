"""Dispatch and combine for mixtures of experts. The operators themselves are in experts.cpp."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ._norm import _name_of


class Plan(NamedTuple):
    """Where a dispatch sent this rank's tokens."""

    words: Tensor
    tokens: int
    capacity: int
    shape: tuple[int, int, int, int]  # num_experts, choices, alignment, max_tokens
    group_name: str


def _run(operator: Any, first: Tensor, second: Tensor | None, *rest: object) -> Any:
    """The registered gradient costs a pass through Python, even where none is needed."""
    needs_gradient = first.requires_grad or (second is not None and second.requires_grad)
    if torch.compiler.is_compiling() or (needs_gradient and torch.is_grad_enabled()):
        return operator(first, second, *rest)
    with torch._C._AutoDispatchBelowAutograd():
        return operator(first, second, *rest)


def _dispatch(
    x: Tensor,
    scales: Tensor | None,
    experts: Tensor,
    num_experts: int,
    capacity: int,
    group: dist.ProcessGroup | None,
    alignment: int,
    max_tokens: int,
    clear_unused: bool,
) -> tuple[Tensor, Tensor, Tensor, Plan]:
    if experts.dim() != 2 or experts.dtype not in (torch.int32, torch.int64):
        raise ValueError("experts must be a matrix of int64 or int32, with a row for each token")
    shape, name = (num_experts, experts.shape[1], alignment, max_tokens), _name_of(group)
    rows, row_scales, counts, words = _run(
        torch.ops.tutti.dispatch.default,
        x,
        scales,
        experts.long(),
        capacity,
        shape,
        clear_unused,
        name,
    )
    return rows, row_scales, counts, Plan(words, x.shape[0], capacity, shape, name)


def dispatch(
    x: Tensor,
    experts: Tensor,
    num_experts: int,
    capacity: int,
    group: dist.ProcessGroup | None = None,
    *,
    alignment: int = 1,
    max_tokens: int = 0,
    clear_unused: bool = False,
) -> tuple[Tensor, Tensor, Plan]:
    """Sends each token to the experts that it chose, and returns ``rows, counts, plan``.

    ``rows`` has ``capacity`` rows. They are ordered by this rank's experts, then by source rank,
    then by token, and each expert's run is padded with zeroes to a multiple of ``alignment``. Those
    after the last run are undefined, or zeroes with ``clear_unused``.
    """
    rows, _, counts, plan = _dispatch(
        x, None, experts, num_experts, capacity, group, alignment, max_tokens, clear_unused
    )
    return rows, counts, plan


def dispatch_fp8(
    x: Tensor,
    scales: Tensor,
    experts: Tensor,
    num_experts: int,
    capacity: int,
    group: dist.ProcessGroup | None = None,
    *,
    alignment: int = 1,
    max_tokens: int = 0,
    clear_unused: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Plan]:
    """The same with some ``float32`` scales for each token. It has no gradient.

    Returns ``rows, row_scales, counts, plan``.
    """
    return _dispatch(
        x.detach(),
        scales.detach(),
        experts,
        num_experts,
        capacity,
        group,
        alignment,
        max_tokens,
        clear_unused,
    )


def combine(rows: Tensor, weights: Tensor | None, plan: Plan) -> Tensor:
    """Returns, for each token of the plan's dispatch, the sum of its rows times its weights."""
    if rows.dim() != 2 or rows.shape[0] != plan.capacity:
        raise ValueError(f"rows must be a matrix of {plan.capacity} rows, as the dispatch gave")
    y: Tensor = _run(
        torch.ops.tutti.combine.default,
        rows,
        weights,
        plan.words,
        plan.tokens,
        plan.shape,
        plan.group_name,
    )
    return y


def _rows_and_scales(x: Tensor, scales: Tensor | None, capacity: int) -> list[Tensor]:
    per_token = 0 if scales is None else scales.shape[1]
    return [
        x.new_empty(capacity, x.shape[1]),
        x.new_empty(capacity, per_token, dtype=torch.float32),
    ]


def _dispatch_shapes(
    x: Tensor,
    scales: Tensor | None,
    experts: Tensor,
    capacity: int,
    shape: list[int],
    clears_unused: bool,
    group_name: Any,
) -> list[Tensor]:
    ranks = dist.distributed_c10d._resolve_process_group(group_name).size()
    words = 2 + 2 * shape[0] + x.shape[0] * shape[1]  # tutti_plan_bytes / 8
    return [
        *_rows_and_scales(x, scales, capacity),
        x.new_empty(shape[0] // ranks, dtype=torch.int32),
        x.new_empty(words, dtype=torch.int64),
    ]


def _redispatch_shapes(
    x: Tensor, scales: Tensor, plan: Tensor, capacity: int, shape: list[int], group_name: str
) -> list[Tensor]:
    return [*_rows_and_scales(x, scales, capacity), x.new_empty(capacity, dtype=torch.int32)]


def _combine_shapes(
    rows: Tensor,
    weights: Tensor | None,
    plan: Tensor,
    tokens: int,
    shape: list[int],
    group_name: str,
) -> Tensor:
    return rows.new_empty(tokens, rows.shape[1])


def _keep_dispatch(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(output[3])
    ctx.routing = inputs[0].shape[0], inputs[4], inputs[6]


def _dispatch_backward(ctx: Any, gradients: list[Tensor]) -> tuple[Tensor | None, ...]:
    of_x = torch.ops.tutti.combine(gradients[0], None, *ctx.saved_tensors, *ctx.routing)
    return of_x, *[None] * 6


def _keep_combine(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    rows, weights, plan, ctx.tokens, ctx.shape, ctx.group_name = inputs
    ctx.capacity = rows.shape[0]
    ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, weights, plan)


def _combine_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """A token's weights travel with its gradient, and each row picks its own."""
    rows, weights, plan = ctx.saved_tensors
    routing, choices = (ctx.shape, ctx.group_name), ctx.shape[1]
    sent = gradient.new_ones(ctx.tokens, choices) if weights is None else weights
    of_rows, row_weights, row_choices = torch.ops.tutti.redispatch(
        gradient, sent.float(), plan, ctx.capacity, *routing
    )
    is_own = row_choices[:, None] == torch.arange(choices, device=gradient.device)
    of_weights = None
    if ctx.needs_input_grad[1]:
        products = (of_rows * rows).sum(1, keepdim=True, dtype=torch.float32).where(is_own, 0)
        of_weights = torch.ops.tutti.combine(products, None, plan, ctx.tokens, *routing)
    of_rows *= row_weights.where(is_own, 0).sum(1, keepdim=True)
    return of_rows, of_weights, None, None, None, None


torch.library.register_fake("tutti::dispatch", _dispatch_shapes)
torch.library.register_fake("tutti::redispatch", _redispatch_shapes)
torch.library.register_fake("tutti::combine", _combine_shapes)
torch.library.register_autograd("tutti::dispatch", _dispatch_backward, setup_context=_keep_dispatch)
torch.library.register_autograd("tutti::combine", _combine_backward, setup_context=_keep_combine)
