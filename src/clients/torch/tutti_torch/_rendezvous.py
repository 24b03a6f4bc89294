"""Lets PyTorch's default rendezvous, env://, work under mpirun with no variable set."""

from __future__ import annotations

import ctypes
import importlib
import os
import socket
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist

from . import _mpi, _network

_LOOPBACK = "127.0.0.1"
_MAX_ADDRESSES = 32


def _namespace() -> str:
    """Equal for processes that share a loopback interface, whatever their host names."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{Path('/proc/self/ns/net').stat().st_ino}"


def _reach(addresses: list[str], port: int) -> str:
    """An address that this node has too, such as Docker's bridge, would lead back here."""
    own = _network.ipv4_addresses()
    others = [address for address in addresses if address not in own]
    if path := _network.reach(others, port):
        return path[0]
    raise dist.DistNetworkError(
        f"rank 0 does not answer on port {port} of {others}; set MASTER_ADDR and MASTER_PORT"
    )


def _host_store(is_private: bool, timeout: timedelta) -> dist.TCPStore:
    listener = socket.create_server((_LOOPBACK if is_private else "", 0))
    return dist.TCPStore(
        _LOOPBACK,
        listener.getsockname()[1],
        is_master=True,
        timeout=timeout,
        master_listen_fd=listener.detach(),
    )


class Ranks(Protocol):
    rank: int

    def allgather(self, words: list[str]) -> list[list[str]]: ...


def make_store(job: Ranks, timeout: timedelta) -> dist.Store:
    """Collective. Rank 0 hosts it."""
    networks = job.allgather([_namespace()])
    if job.rank == 0:
        store = _host_store(all(network == networks[0] for network in networks), timeout)
        job.allgather([str(store.port), *list(_network.ipv4_addresses())[:_MAX_ADDRESSES]])
        return store
    port, *addresses = job.allgather([])[0]
    host = _LOOPBACK if networks[job.rank] == networks[0] else _reach(addresses, int(port))
    return dist.TCPStore(host, int(port), timeout=timeout)


def serve_mpirun() -> None:
    """Under mpirun, fills in what env:// would refuse to go without."""
    launched = _mpi.launcher_variables()
    if not launched:
        return
    handlers = importlib.import_module("torch.distributed.rendezvous")._rendezvous_handlers
    usual = handlers["env"]

    def rendezvous(url: str, **options: Any) -> Iterator[tuple[dist.Store, int, int]]:
        given = dict(parse_qsl(urlparse(url).query))
        size = given.get("world_size", os.environ.get("WORLD_SIZE", launched["WORLD_SIZE"]))
        started_ranks = size == launched["WORLD_SIZE"]  # and not just their parents
        if started_ranks:
            os.environ.update({name: launched[name] for name in launched.keys() - os.environ})
        if not started_ranks or os.environ.get("MASTER_ADDR"):
            yield from usual(url, **options)
            return
        try:
            job = _mpi.start()
        except _mpi.UnusableError as error:
            raise ValueError(f"set MASTER_ADDR and MASTER_PORT, since {error}") from error
        store = make_store(job, options.get("timeout", dist.constants.default_pg_timeout))
        if job.rank == 0:
            # It serves the others until MPI_Finalize, which comes after the interpreter's end.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(store))
        yield store, int(given.get("rank", os.environ["RANK"])), job.size

    handlers["env"] = rendezvous
