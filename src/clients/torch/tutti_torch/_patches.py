"""Extends those of PyTorch's functions to Tutti that know only its own backends."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch.distributed as dist

if TYPE_CHECKING:
    from ._backend import Backend


def backends_of(group: object) -> list[Any]:
    """One for each device, without the wrapper of TORCH_DISTRIBUTED_DEBUG=DETAIL."""
    if not isinstance(group, dist.ProcessGroup):
        return []
    backends = [group._get_backend(device) for device in group._device_types]
    return [getattr(backend, "wrapped_pg", backend) for backend in backends]


def tutti_of(group: object) -> Backend | None:
    extension = sys.modules.get(f"{__package__}._backend")
    ours = [each for each in backends_of(group) if extension and type(each) is extension.Backend]
    return ours[0] if ours else None


def extend_set_timeout() -> None:
    """Before the program imports it by name. Later versions ask any backend."""
    if hasattr(dist, "set_timeout"):
        return
    usual = dist.distributed_c10d._set_pg_timeout

    @functools.wraps(usual)
    def set_timeout(timeout: timedelta, group: dist.ProcessGroup | None = None) -> None:
        chosen = group or dist.group.WORLD
        if tutti := tutti_of(chosen):
            tutti.set_timeout(timeout)
        if not tutti or any(each is not tutti for each in backends_of(chosen)):
            usual(timeout, group)

    dist.distributed_c10d._set_pg_timeout = set_timeout


@functools.cache
def extend_groups() -> None:
    """PyTorch calls any other backend "custom", and may refuse it sequence numbers."""
    group_class: Any = dist.ProcessGroup
    type_name = group_class.name

    def forward(method: str, to: str, naming: Callable[[dist.ProcessGroup], str]) -> None:
        usual = getattr(group_class, method)

        def forwarded(group: dist.ProcessGroup) -> Any:
            tutti = tutti_of(group) if naming(group) in ("custom", "undefined") else None
            return getattr(tutti, to)() if tutti else usual(group)

        setattr(group_class, method, forwarded)

    for method in ("name", "_get_backend_name"):
        forward(method, "name", getattr(group_class, method))
    for method in ("_get_sequence_number_for_group", "_set_sequence_number_for_group"):
        forward(method, method, type_name)
