"""Runs a function on ranks that are forks of this process, so that PyTorch is imported once."""

import json
import multiprocessing
import multiprocessing.connection
import os
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist


def run_ranks(backend: str, ranks: int, seconds: float, work: Callable[[], Any]) -> list[Any]:
    """Gives each rank's result, or nothing if one fails. The caller must not have used CUDA."""

    def be_rank(rank: int, folder: Path) -> None:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        torch.set_num_threads(1)
        store, timeout = dist.FileStore(str(folder / "store")), timedelta(seconds=seconds)
        dist.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=timeout)
        (folder / str(rank)).write_text(json.dumps(work()))
        dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as name:
        folder, deadline = Path(name), time.monotonic() + seconds
        fork = multiprocessing.get_context("fork").Process
        processes = [fork(target=be_rank, args=(rank, folder)) for rank in range(ranks)]
        for process in processes:
            process.start()
        while (running := [each.sentinel for each in processes if each.is_alive()]) and not any(
            each.exitcode for each in processes
        ):
            if not multiprocessing.connection.wait(running, deadline - time.monotonic()):
                print(f"the ranks have not finished within {seconds} s", flush=True)
                break
        for process in processes:
            process.kill()
            process.join()
        if any(process.exitcode for process in processes):
            return []
        return [json.loads((folder / str(rank)).read_text()) for rank in range(ranks)]
