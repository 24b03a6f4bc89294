"""Who is at fault in a failure, going on without them, and taking in a new rank.

The ranks agree on a communicator, and on a store of their own. PyTorch then makes an ordinary
group, whose backend takes that communicator over.
"""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from . import _groups, _mpi, _patches, _rendezvous
from ._version import check_version

if TYPE_CHECKING:
    from ._backend import Backend, Communicator

# The store's host has answered by then, so this only bounds the wait for one that has since died.
_CONNECT_TIMEOUT = timedelta(seconds=10)
# For a new rank that has just been accepted. A dead one holds the job up for this long.
_GROW_TIMEOUT = timedelta(seconds=5)


def _failed_ranks(error: Exception) -> list[int]:
    """The ranks at fault, as dist.get_rank() numbered them. It is empty if they are not known."""
    extension = sys.modules.get(f"{__package__}._backend")
    blames: list[tuple[str, list[int]]] = extension.blames()[::-1] if extension else []
    message = str(error)
    found = [ranks for reason, ranks in blames if reason in message]
    # An early error may say less than the final reason, but has the same communicator's name.
    found += [ranks for reason, ranks in blames if reason.partition('": ')[0] + '": ' in message]
    return found[0] if found else []


class _Meeting:
    """The ranks of a new communicator, as _rendezvous.make_store takes them."""

    def __init__(self, communicator: Communicator) -> None:
        self.communicator = communicator
        own = dist.get_rank() if dist.is_initialized() else -1
        self.members = [int(rank) for (rank,) in self.allgather([str(own)])]
        self.rank = communicator.rank

    def allgather(self, words: list[str]) -> list[list[str]]:
        return [json.loads(each) for each in self.communicator.allgather(json.dumps(words))]

    def make_store(self) -> dist.Store:
        """A host that does not answer may have died, and then the ranks must shrink again."""
        try:
            store = _rendezvous.make_store(self, _CONNECT_TIMEOUT)
        except (dist.DistNetworkError, dist.DistStoreError):
            self.allgather([])
            raise
        self.allgather([])  # the host may exit once all have connected
        return store


def _meet(communicator: Communicator) -> tuple[_Meeting, dist.Store]:
    """Another rank may be lost meanwhile."""
    while True:
        try:
            try:
                meeting = _Meeting(communicator)
                return meeting, meeting.make_store()
            except dist.DistBackendError:
                successor = communicator.shrink([])
        except BaseException:
            communicator.close()
            raise
        communicator.close()
        communicator = successor


def _make_default(
    meeting: _Meeting, store: dist.Store, timeout: timedelta, backend: str, **options: Any
) -> dist.ProcessGroup:
    store.set_timeout(timeout)
    with _groups.taking_over(meeting.communicator, store):
        size = len(meeting.members)
        dist.init_process_group(
            backend, timeout=timeout, world_size=size, rank=meeting.rank, store=store, **options
        )
    return c10d._get_default_group()


def _replace(
    group: dist.ProcessGroup, meeting: _Meeting, store: dist.Store, timeout: timedelta
) -> dist.ProcessGroup:
    backend, device, description = dist.get_backend(group), group.bound_device_id, group.group_desc
    is_default, members, hook = group is dist.group.WORLD, meeting.members, sys.excepthook
    dist.destroy_process_group(group)
    if is_default:
        default = _make_default(meeting, store, timeout, backend, device_id=device)
        sys.excepthook = hook  # which already puts a rank before each line
        return default
    store.set_timeout(timeout)
    with _groups.taking_over(meeting.communicator, store):
        order: dict[str, Any] = {} if members == sorted(members) else {"sort_ranks": False}
        successor: dist.ProcessGroup = dist.new_group(
            members,
            timeout,
            backend,
            use_local_synchronization=True,
            group_desc=description,
            **order,
        )
        return successor


def _succeed(
    group: dist.ProcessGroup, backend: Backend, successor: Communicator
) -> dist.ProcessGroup:
    meeting, store = _meet(successor)
    try:
        if backend.has_failed():
            group.abort()
        return _replace(group, meeting, store, backend.options._timeout)
    except BaseException:
        meeting.communicator.close()
        raise


def _shrink(group: dist.ProcessGroup, exclude: Sequence[int], aborts: bool) -> dist.ProcessGroup:
    backend = _patches.tutti_of(group)
    if backend is None:
        raise ValueError("this rank is no member of the group, or its backend is not Tutti")
    # Ranks that wait in those for this one would never come.
    for other in list(c10d._world.pg_map) if group is dist.group.WORLD else []:
        if other is not group:
            other.abort()
    if aborts or backend.has_failed():
        group.abort()
    return _succeed(group, backend, backend.shrink_host(list(exclude)))


def shrink(group: dist.ProcessGroup | None = None) -> dist.ProcessGroup:
    """Replaces a group by one of its survivors, who all call this. They keep their order.

    Shrinking the default group destroys all others, and gives the ranks new numbers.
    """
    return _shrink(c10d._get_default_group() if group is None else group, [], False)


def grow(id: bytes) -> bool:
    """Replaces the default group by one with a further rank, whose id one rank has. If that does
    not come, it gives False and the group stays."""
    group = c10d._get_default_group()
    backend = _patches.tutti_of(group)
    assert backend is not None
    try:
        successor = backend.grow_host(id, group.size() + 1, _GROW_TIMEOUT)
    except (dist.DistBackendError, ValueError):
        return False
    _succeed(group, backend, successor)
    return True


def join(ask: Callable[[bytes, timedelta], int | None]) -> bool:
    """The new rank's side. `ask` brings an id to the job, and gives a rank or None to give up."""
    check_version()
    _mpi.stay_out()
    from . import _backend

    timeout = dist.constants.default_pg_timeout
    for tries_left in reversed(range(3)):
        id = _backend.make_id()
        if (rank := ask(id, timeout)) is None:
            return False
        try:
            communicator = _backend.join(id, rank, rank + 1, _GROW_TIMEOUT, timeout)
            break
        except dist.DistBackendError:
            if not tries_left:
                raise
    _make_default(*_meet(communicator), timeout, "tutti")
    return True


def extend_pytorch() -> None:
    """Its own shrink_group needs the old store, and calls the new backend Gloo."""
    usual = c10d.shrink_group

    @functools.wraps(usual)
    def shrink_group(
        ranks_to_exclude: list[int],
        group: dist.ProcessGroup | None = None,
        shrink_flags: int = c10d.SHRINK_DEFAULT,
        pg_options: Any = None,
    ) -> dist.ProcessGroup:
        if not _patches.tutti_of(dist.group.WORLD if group is None else group):
            return usual(ranks_to_exclude, group, shrink_flags, pg_options)
        c10d._validate_shrink_inputs(ranks_to_exclude, shrink_flags)
        target = c10d._prepare_shrink_target_group(group)
        c10d._validate_and_process_excluded_ranks(ranks_to_exclude, target)
        return _shrink(target["process_group"], ranks_to_exclude, shrink_flags == c10d.SHRINK_ABORT)

    for module in (c10d, dist):
        vars(module)["shrink_group"] = shrink_group
    failed_ranks = functools.cached_property(_failed_ranks)
    failed_ranks.__set_name__(dist.DistBackendError, "failed_ranks")
    dist.DistBackendError.failed_ranks = failed_ranks  # type: ignore[attr-defined]
