from typing import Any

from torch._C import _distributed_c10d as c10d

class Backend(c10d.Backend):
    def cancel_batch(self) -> None: ...

def create(
    store: c10d.Store,
    rank: int,
    global_ranks: list[int],
    timeout_ms: int,
    name: str,
    mpi_connect: int,
    mpi_rank: int,
    /,
) -> Backend: ...
def close_all(aborts: bool, /) -> str: ...
def keep_flight_entries(count: int, /) -> None: ...
def flight_entries(with_frames: bool, /) -> list[dict[str, Any]]: ...
