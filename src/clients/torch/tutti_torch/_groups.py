"""Loads the extension, makes each process group's backend, and closes them at exit."""

from __future__ import annotations

import contextlib
import functools
import inspect
import multiprocessing.util
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

import torch.distributed as dist

from . import _flight_recorder, _mpi, _patches
from ._version import check_version

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Backend, _DistributedBackendOptions

    from ._backend import Communicator

_successor = threading.local()


def close_at_exit() -> None:
    """Peers would take an exit with open communicators for a death."""
    if f"{__package__}._backend" not in sys.modules:
        return
    from . import _backend

    has_crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    has_crashed |= isinstance(sys.exc_info()[1], Exception)  # a worker's is still on its way up
    failure = _backend.close_all(has_crashed)
    if failure:
        sys.stdout.flush()
        print(f"tutti: calls failed that nobody waited for: {failure}", file=sys.stderr, flush=True)
        if not has_crashed:
            os._exit(1)  # an exception here would leave the exit status 0


def _close_worker() -> None:
    """Python may not have joined the threads yet, and those may still make calls."""
    if all(each.daemon or each is threading.current_thread() for each in threading.enumerate()):
        close_at_exit()


@functools.cache
def _close_with_worker(process: int) -> None:
    """A worker that multiprocessing has forked does not run the exit handlers that it inherits."""
    if multiprocessing.parent_process() and multiprocessing.get_start_method() != "spawn":
        multiprocessing.util.Finalize(None, _close_worker, exitpriority=0)


@contextlib.contextmanager
def taking_over(communicator: Communicator, store: dist.Store) -> Iterator[None]:
    """Meanwhile, the backend that this thread creates has these, and so needs no other rank."""
    _successor.parts = communicator, store
    try:
        yield
    finally:
        del _successor.parts


def _description() -> str:
    """Such as "mesh_tp". PyTorch tells a backend only after its creation."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals is vars(dist.distributed_c10d) and "group_desc" in frame.f_locals:
            description = str(frame.f_locals["group_desc"])
            return "" if description in ("undefined", "default_pg") else description
    return ""


def create_backend(group: _DistributedBackendOptions, options: object) -> Backend:
    check_version()
    _close_with_worker(os.getpid())
    from . import _backend, _batches

    _batches.cancel_on_exceptions()
    _patches.extend_groups()
    _flight_recorder.start_if_asked()
    host, store = getattr(_successor, "parts", (None, group.store))
    if not group.global_ranks_in_group or group.group_size == dist.get_world_size():
        _mpi.start_if_world(group.group_size)
    job = _mpi.running()
    return _backend.create(
        store,
        group.group_rank,
        group.global_ranks_in_group or list(range(group.group_size)),
        group.timeout // timedelta(milliseconds=1),
        group.group_id,
        job.connect_address if job else 0,
        job.rank if job and job.carries_data else -1,
        _description(),
        host,
    )
