"""Ends a batch that an exception has left.

PyTorch's _coalescing_manager, which batch_isend_irecv uses too, leaves it open. PyTorch then holds
back the group's later calls for a batch that never ends, so that no backend could notice.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch.distributed as dist

from . import _patches

_Manager = Callable[..., Iterator[Any]]


def _cancel(group: Any) -> None:
    if tutti := _patches.tutti_of(group):
        tutti.cancel_batch()
        dist.distributed_c10d._world.pg_coalesce_state.pop(group, None)


def _guard(manager: _Manager) -> _Manager:
    def guarded(group: dist.ProcessGroup | None = None, *rest: Any, **named: Any) -> Iterator[Any]:
        try:
            yield from manager(group, *rest, **named)
        except BaseException:
            _cancel(group or dist.group.WORLD)
            raise

    return guarded


@functools.cache
def cancel_on_exceptions() -> None:
    """It replaces the generator inside the manager, since programs import the manager by name."""
    manager: Any = dist.distributed_c10d._coalescing_manager
    for cell in manager.__closure__:
        if cell.cell_contents is manager.__wrapped__:
            cell.cell_contents = _guard(manager.__wrapped__)
