from torch._C import _distributed_c10d as c10d

class Backend(c10d.Backend):
    def cancel_batch(self) -> None: ...

def create(
    store: c10d.Store,
    rank: int,
    size: int,
    timeout_ms: int,
    name: str,
    mpi_connect: int,
    mpi_rank: int,
    /,
) -> Backend: ...
def close_all(aborts: bool, /) -> str: ...
