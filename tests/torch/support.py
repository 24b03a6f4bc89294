"""What the cases share. Every rank runs every case, and can work out every rank's input."""

import contextlib
import ctypes
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

TIMEOUT = timedelta(seconds=120)
SHORT = timedelta(seconds=3)
BUSY_CYCLES = 100_000_000
NODES = os.environ.get("CLUSTER_RANK_NODES", "").split()
CLONE_NEWNET = 0x40000000


class SkipError(Exception):
    """The case does not apply. All ranks raise it, or none."""


@dataclass
class World:
    rank: int
    size: int
    device: torch.device
    spans_nodes: bool

    @property
    def ranks(self) -> range:
        return range(self.size)

    @property
    def after(self) -> int:
        return (self.rank + 1) % self.size

    @property
    def before(self) -> int:
        return (self.rank - 1) % self.size

    def values(self, seed: int, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """Small whole numbers, whose sums are exact in any order."""
        draw = torch.Generator().manual_seed(seed)
        numbers = torch.randint(0, 2 if dtype == torch.bool else 4, (2, *shape), generator=draw)
        chosen = torch.complex(*numbers.float()) if dtype.is_complex else numbers[0]
        return chosen.to(dtype).to(self.device)

    def poison(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.full(shape, 77).to(dtype).to(self.device)

    def total(self, *shape: int, offset: int = 0) -> torch.Tensor:
        return sum(self.values(offset + rank, *shape) for rank in self.ranks)

    def need(self, condition: bool, reason: str) -> None:
        if not condition:
            raise SkipError(f"it needs {reason}")


def same(got: torch.Tensor | list[torch.Tensor], wanted: torch.Tensor | list[torch.Tensor]) -> None:
    if isinstance(got, torch.Tensor):
        got, wanted = [got], [wanted]
    for one, other in zip(got, wanted, strict=True):
        assert one.dtype == other.dtype and one.shape == other.shape, f"{one} is unlike {other}"
        assert torch.equal(one.cpu(), other.cpu()), f"got {one}, and not {other}"


def strided(tensor: torch.Tensor) -> torch.Tensor:
    """An equal tensor, with gaps between its elements."""
    return torch.stack([tensor, tensor], dim=-1)[..., 0]


@contextlib.contextmanager
def raises(kind: type[Exception], pattern: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), f"{error} does not match {pattern}"
    else:
        raise AssertionError(f"there was no {kind.__name__}")


@contextlib.contextmanager
def own_group(timeout: timedelta = TIMEOUT) -> Iterator[dist.ProcessGroup]:
    """It ends with a barrier on the host, since a failed call may hold the GPU's stream."""
    group = dist.new_group(timeout=timeout)
    yield group
    dist.all_reduce(torch.zeros(1))
    dist.destroy_process_group(group)


def store_barrier(name: str, world: World) -> None:
    """A barrier that takes no communicator."""
    store = dist.distributed_c10d._get_default_store()
    store.set(f"{name}/{world.device.type}/{world.rank}", "")
    store.wait([f"{name}/{world.device.type}/{rank}" for rank in world.ranks])


def enter_node(rank: int) -> None:
    """Inside tests/nodes/cluster, it moves this process to that rank's node."""
    if NODES:
        with Path(f"/run/netns/node{NODES[rank]}").open() as node:
            assert ctypes.CDLL(None).setns(node.fileno(), CLONE_NEWNET) == 0
