"""The MPI job that mpirun has made this process a part of."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
from importlib import resources

_MESSAGE_BYTES = 1024

# What Open MPI's mpirun and MPICH's call torchrun's variables.
_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_LAUNCHERS = (
    tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)


class UnusableError(RuntimeError):
    """The package cannot join the MPI job."""


def launcher_variables() -> dict[str, str]:
    """torchrun's variables, from mpirun's. It is empty under any other launcher."""
    if "TORCHELASTIC_RUN_ID" in os.environ:  # mpirun may have started torchrun
        return {}
    for names in _LAUNCHERS:
        if all(name in os.environ for name in names):
            return {ours: os.environ[name] for ours, name in zip(_VARIABLES, names, strict=True)}
    return {}


class Job:
    def __init__(self) -> None:
        path = resources.files("tutti_torch") / "lib" / "libtutti-torch-mpi.so"
        if not path.is_file():
            raise UnusableError("tutti-torch was built without MPI")
        try:
            # Open MPI's plug-ins look for its symbols globally.
            self._library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise UnusableError(f"tutti-torch cannot load its MPI: {error}") from error
        rank, size, allows_threads = ctypes.c_int(), ctypes.c_int(), ctypes.c_bool()
        self._library.tutti_torch_mpi_start(
            ctypes.byref(rank), ctypes.byref(size), ctypes.byref(allows_threads)
        )
        self.rank, self.size = rank.value, size.value
        # Otherwise no call could go on in the background, so Gloo carries them.
        self.carries_data = allows_threads.value
        if self.size != int(launcher_variables()["WORLD_SIZE"]):
            raise UnusableError("tutti-torch was built for another MPI than this mpirun's")
        connect = ctypes.cast(self._library.tutti_torch_mpi_connect, ctypes.c_void_p)
        self.connect_address = connect.value or 0

    def allgather(self, words: list[str]) -> list[list[str]]:
        mine = ctypes.create_string_buffer(json.dumps(words).encode(), _MESSAGE_BYTES)
        everyone = (type(mine) * self.size)()
        self._library.tutti_torch_mpi_allgather(mine, everyone, _MESSAGE_BYTES)
        return [json.loads(message.value) for message in everyone]


_job: Job | None = None
_stays_out = False


def running() -> Job | None:
    return _job


def start() -> Job:
    """Collective over all of mpirun's processes."""
    global _job
    _job = _job or Job()
    return _job


def stay_out() -> None:
    """For a replacement, which may have inherited mpirun's variables from the rank that died."""
    global _stays_out
    _stays_out = True


def start_if_world(size: int) -> None:
    """Starts MPI, if it can be had, for a group that has as many ranks as mpirun started."""
    if not _stays_out and launcher_variables().get("WORLD_SIZE") == str(size):
        with contextlib.suppress(UnusableError):
            start()
