from torch._C._distributed_c10d import Backend, Store

def create(
    store: Store,
    rank: int,
    size: int,
    timeout_ms: int,
    name: str,
    mpi_connect: int,
    mpi_rank: int,
    /,
) -> Backend: ...
def close_all(grace_ms: int, /) -> str: ...
