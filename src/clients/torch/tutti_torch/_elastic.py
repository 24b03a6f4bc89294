"""Data-parallel training that outlives its ranks, and takes in replacements.

An allreduce may succeed on some ranks and fail on others. So between steps the ranks compare their
step numbers, and those that are behind copy the state of one that is ahead. A replacement is just
the furthest behind.
"""

from __future__ import annotations

import contextlib
import io
import os
import time
from collections.abc import Iterator
from typing import Any, Protocol

import torch
import torch.distributed as dist

from . import _patches, _shrink
from ._requests import Requests

# In place of a step number: the state of a replacement, and a first rank's before it has rank 0's.
_NO_STATE, _OWN_STATE = -2, -1


class Stateful(Protocol):
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


def _average(gradients: list[torch.Tensor]) -> None:
    """The host must know the outcome before the optimizer runs, and `wait` only orders streams."""
    flat = torch.cat([each.reshape(-1) for each in gradients])
    work = dist.all_reduce(flat, dist.ReduceOp.AVG, async_op=True)
    assert work is not None
    while not work.is_completed():
        time.sleep(2e-5)
    work.wait()
    for each, part in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
        each.copy_(part.view_as(each))


def _broadcast(state: object, source: int) -> memoryview | bytearray:
    """Gives it as torch.save writes it."""
    file = io.BytesIO()
    if dist.get_rank() == source:
        torch.save(state, file)
    length = torch.tensor(file.tell())
    dist.broadcast(length, source)
    data = file.getbuffer() if dist.get_rank() == source else bytearray(int(length))
    dist.broadcast(torch.frombuffer(data, dtype=torch.uint8), source)
    return data


class Elastic:
    """Iterates over the steps of a job on the default group, in place of DistributedDataParallel.

    `others` are the optimizer and all else that has a state_dict. Replacements are taken in if
    there is a `directory` that all nodes share. A process that has no default group is one.

    `step` is the number of the present step, and `sizes` maps each step at which the number of
    ranks changed to that number.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        *others: Stateful,
        steps: int,
        first_step: int = 0,
        directory: str | os.PathLike[str] | None = None,
    ) -> None:
        if isinstance(model, torch.nn.parallel.DistributedDataParallel):
            raise TypeError("Elastic averages the gradients itself; pass the model without DDP")
        if not 0 <= first_step <= steps:
            raise ValueError(f"first_step is {first_step}, which is outside 0 to {steps}")
        if not dist.is_initialized() and directory is None:
            raise ValueError("call init_process_group first, or name the directory of a job")
        if dist.is_initialized() and dist.get_backend() != "tutti":
            raise ValueError(f'the default group\'s backend is "{dist.get_backend()}", not "tutti"')
        self.step = first_step
        self.sizes: dict[int, int] = {}
        self._model, self._steps = model, steps
        self._parts: list[Stateful] = [model, *others]
        self._requests = None if directory is None else Requests(directory)
        self._lack: int | None = _NO_STATE
        self._failure: dist.DistError | None = None
        self._stuck_at: int | None = None
        self._has_begun = False

    def __iter__(self) -> Iterator[int]:
        """A step whose gradients could not be averaged comes again, unless another rank made it."""
        if self._has_begun:
            raise RuntimeError("an Elastic serves one loop; count the steps of all epochs")
        self._has_begun = True
        self._begin()
        while self._agree() < self._steps:
            size = dist.get_world_size()
            yield self.step
            if self._failure is None:
                if size != next(reversed(self.sizes.values()), None):
                    self.sizes[self.step] = size
                self.step += 1
        if self._requests:
            self._requests.finish()

    def average_gradients(self) -> bool:
        """Collective, after the backward pass. Run the optimizer only if this gives True."""
        parameters = [each for each in self._model.parameters() if each.requires_grad]
        with self._catching():
            used = torch.tensor([each.grad is not None for each in parameters], dtype=torch.bool)
            dist.all_reduce(used, dist.ReduceOp.MAX)
            kinds: dict[tuple[torch.device, torch.dtype], list[torch.Tensor]] = {}
            for each, is_used in zip(parameters, used.tolist(), strict=True):
                if is_used:
                    each.grad = torch.zeros_like(each) if each.grad is None else each.grad
                    kinds.setdefault((each.device, each.grad.dtype), []).append(each.grad.detach())
            for gradients in kinds.values():
                _average(gradients)
        if self._failure:
            self._model.zero_grad()
        return self._failure is None

    @contextlib.contextmanager
    def _catching(self) -> Iterator[None]:
        """The abort releases the streams that a failed call holds, and brings all to the shrink."""
        try:
            yield
        except dist.DistError as error:
            self._failure = self._failure or error
            dist.distributed_c10d._get_default_group().abort()

    def _begin(self) -> None:
        if dist.is_initialized():
            # A successor then connects its GPUs in a step, where a further loss is caught.
            dist.distributed_c10d._get_default_group().bound_device_id = None
            self._lack = _OWN_STATE
            if self._requests and dist.get_rank() == 0:
                self._requests.clear()
        elif self._requests and not _shrink.join(self._requests.ask):
            raise SystemExit  # it has no weights, so it must not go on to save them

    def _agree(self) -> int:
        """Returns the step, once all ranks are known to have its state."""
        while True:
            if self._failure:
                self._recover(self._failure)
            is_agreed = is_wanted = False
            with self._catching():
                is_agreed, is_wanted = self._compare()
            if is_agreed and not (is_wanted and self._admit()):
                return self.step

    def _recover(self, failure: dist.DistError) -> None:
        """A failure that recurs although nobody is lost is the program's own."""
        size = dist.get_world_size()
        _shrink.shrink()
        if dist.get_world_size() == size:
            if self._stuck_at == self.step:
                raise failure
            self._stuck_at = self.step
        self._failure = None

    def _compare(self) -> tuple[bool, bool]:
        """Gives whether all had the same state already, and whether a replacement waits."""
        is_wanted = bool(self._requests and dist.get_rank() == 0 and self._requests.has_any())
        rows = torch.zeros(dist.get_world_size(), 2, dtype=torch.int64)
        rows[dist.get_rank()] = torch.tensor([self._lack or self.step, is_wanted])
        dist.all_reduce(rows)
        steps, wanted = rows.T.tolist()
        if max(steps) == _NO_STATE:
            raise RuntimeError("all ranks that had the weights are lost")
        if min(steps) == max(steps) != _OWN_STATE:
            return True, bool(wanted[0]) and self.step < self._steps
        self._catch_up(steps.index(max(steps)), steps)
        return False, False

    def _catch_up(self, source: int, steps: list[int]) -> None:
        """Nothing is loaded until all has come, since the source may be lost meanwhile."""
        backend = _patches.tutti_of(dist.group.WORLD)
        assert backend is not None
        rank = dist.get_rank()
        states = [part.state_dict() for part in self._parts if rank == source]
        data = _broadcast((self.step, self.sizes, backend.options._timeout, states), source)
        if rank != source and (self._lack or self.step < steps[source]):
            self.step, self.sizes, timeout, states = torch.load(
                io.BytesIO(data), "cpu", weights_only=False
            )
            backend.set_timeout(timeout)
            for part, state in zip(self._parts, states, strict=True):
                part.load_state_dict(state)
        self._lack = None

    def _admit(self) -> bool:
        requests = self._requests if dist.get_rank() == 0 else None
        return _shrink.grow(requests.accept(dist.get_world_size()) if requests else b"")
