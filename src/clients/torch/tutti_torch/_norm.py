"""Allreduce, residual and RMSNorm in one call. The operator itself is in norm.cpp."""

import importlib
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import _version

_version.check_version()
importlib.import_module("._backend", __package__)


def _name_of(group: dist.ProcessGroup | None) -> str:
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError("this rank is not in the group, or init_process_group has not been called")
    return group.group_name


def all_reduce_rms_norm(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    eps: float,
    group: dist.ProcessGroup | None = None,
    *,
    weight_offset: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Returns ``out, new_residual``, and leaves its inputs as they are.

    ``new_residual`` is the sum of all ranks' ``x``, plus ``residual``. ``out`` is its RMSNorm over
    the last dimension, times ``weight + weight_offset``. It has no gradient.
    """
    out, new_residual = torch.ops.tutti.all_reduce_rms_norm(
        x, residual, weight, eps, weight_offset, False, _name_of(group)
    )
    return out, new_residual


def all_reduce_rms_norm_fp8(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    eps: float,
    group: dist.ProcessGroup | None = None,
    *,
    weight_offset: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns ``fp8, scales, new_residual``, where ``fp8 * scales`` stands for ``out``.

    ``fp8`` is ``float8_e4m3fn``. ``scales`` is ``float32``, with a last dimension of 1.
    """
    _, new_residual, fp8, scales = torch.ops.tutti.all_reduce_rms_norm(
        x, residual, weight, eps, weight_offset, True, _name_of(group)
    )
    return fp8, scales, new_residual


def _shapes(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    eps: float,
    weight_offset: float,
    to_fp8: bool,
    group_name: str,
) -> list[Tensor]:
    outputs = [x.new_empty(x.shape), x.new_empty(x.shape)]
    if to_fp8:
        outputs.append(x.new_empty(x.shape, dtype=torch.float8_e4m3fn))
        outputs.append(x.new_empty((*x.shape[:-1], 1), dtype=torch.float32))
    return outputs


# torch.compile traces the backward pass of any weight that requires a gradient. So the refusal is
# an operator, which raises only if that pass runs.
@torch.library.custom_op("tutti::refuse_gradient", mutates_args=())
def _refuse_gradient(gradient: Tensor) -> Tensor:
    raise NotImplementedError("all_reduce_rms_norm is for inference, and has no gradient")


@_refuse_gradient.register_fake
def _(gradient: Tensor) -> Tensor:
    return gradient.new_empty(gradient.shape)


def _backward(context: Any, gradients: list[Tensor]) -> tuple[Tensor | None, ...]:
    refused = _refuse_gradient(gradients[0])
    of_inputs = refused, refused, refused.reshape(-1, refused.shape[-1]).sum(0), *[None] * 4
    needed = context.needs_input_grad
    return tuple(each if needs else None for each, needs in zip(of_inputs, needed, strict=True))


torch.library.register_fake("tutti::all_reduce_rms_norm", _shapes)
torch.library.register_autograd("tutti::all_reduce_rms_norm", _backward)
