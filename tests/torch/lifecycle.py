"""How whole jobs start and end. The ranks are forks, so that PyTorch is imported once.

lifecycle.py [cpu|cuda]

Inside tests/nodes/cluster, it puts the ranks on that one's nodes.
"""

import atexit
import faulthandler
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from support import TIMEOUT, enter_node, raises

RANKS = 3
DEVICE = sys.argv[1] if len(sys.argv) > 1 else "cpu"
Start = Callable[[str], None]


def exits_without_destroying(rank: int, start: Start) -> None:
    def handler() -> None:
        dist.broadcast(torch.ones(1 << 20, device=DEVICE), 0, async_op=True)
        print("the handler had its group", file=sys.stderr)

    atexit.register(handler)
    start("tutti")


def starts_again(rank: int, start: Start) -> None:
    for backend in ("tutti", "TUTTI", f"{DEVICE}:tutti"):
        start(backend)
        tensor = torch.ones(3, device=DEVICE)
        dist.all_reduce(tensor)
        assert tensor.tolist() == [RANKS] * 3
        dist.destroy_process_group()


def survives_a_fork(rank: int, start: Start) -> None:
    start("tutti")
    dist.all_reduce(torch.ones(1), async_op=True).wait()
    if os.fork() == 0:
        sys.exit()
    assert os.wait()[1] == 0
    dist.barrier()


def refuses_a_forked_child(rank: int, start: Start) -> None:
    start("tutti")
    tensor = torch.ones(1)
    work = dist.irecv(tensor, (rank + 1) % RANKS)
    if os.fork() == 0:
        signal.alarm(100)
        for call in (work.wait, dist.barrier, lambda: dist.send(tensor, (rank - 1) % RANKS)):
            with raises(dist.DistBackendError, "forked process"):
                call()
        dist.group.WORLD.abort()
        dist.destroy_process_group()
        sys.exit()
    assert os.wait()[1] == 0
    assert sum(torch.utils.data.DataLoader(range(5), num_workers=1)) == 10
    dist.barrier()
    dist.send(tensor + rank, (rank - 1) % RANKS)
    work.wait()
    dist.barrier()


def starts_after_crashes(rank: int, start: Start) -> None:
    """In each attempt that crashes one rank is absent, and the others leave their keys."""
    store = dist.FileStore("attempts")
    for late in range(RANKS):
        for absent in range(RANKS):
            if os.fork() == 0:
                if rank != absent:
                    threading.Timer(0.2, os._exit, [0]).start()
                    start("tutti")
                os._exit(0)
            os.wait()
            store.set(f"{late}/{absent}/{rank}", "")
            store.wait([f"{late}/{absent}/{each}" for each in range(RANKS)])
        time.sleep(0.2 * (rank == late))
        start("tutti")
        tensor = torch.ones(1)
        dist.all_reduce(tensor)
        assert tensor.item() == RANKS
        dist.destroy_process_group()


def ends_with_transfers_unmatched(rank: int, start: Start) -> None:
    for destroys in (True, False):
        start("tutti")
        receive = dist.irecv(torch.ones(1), (rank + 1) % RANKS, tag=1)
        dist.isend(torch.ones(1 << 20), (rank + 1) % RANKS, tag=2)
        dist.barrier()
        if destroys:
            dist.destroy_process_group()
            with raises(dist.DistBackendError, "destroyed its communicator"):
                receive.wait()


def exits_with_a_listening_thread(rank: int, start: Start) -> None:
    def listen() -> None:
        with raises(dist.DistBackendError, "destroyed its communicator"):
            dist.recv(torch.ones(1), (rank + 1) % RANKS)

    start("tutti")
    threading.Thread(target=listen, daemon=True).start()
    time.sleep(0.1)


def destroys_in_a_callback(rank: int, start: Start) -> None:
    start("tutti")
    time.sleep(0.1 * rank)
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    future.then(lambda _: dist.destroy_process_group()).wait()


def exits_before_a_slow_peer(rank: int, start: Start) -> None:
    start("tutti")
    tensor = torch.full((1 << 20,), rank)
    if rank != 1:
        dist.all_reduce(tensor, async_op=True)
        return
    time.sleep(11)
    dist.all_reduce(tensor)
    assert tensor[-1] == sum(range(RANKS))


def is_a_forked_worker(rank: int, start: Start) -> None:
    def work() -> None:
        signal.alarm(100)
        start("tutti")
        if rank != 1:
            with raises(dist.DistBackendError, "rank 1 .*destroyed its communicator"):
                dist.barrier()

    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join()
    os._exit(worker.exitcode)


def loses_a_rank(rank: int, start: Start) -> None:
    with raises(dist.DistBackendError, "TUTTI_ERR_PEER_LOST.*rank 1 .*died"):
        start("tutti")
        dist.barrier()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        dist.all_reduce(torch.ones(1), async_op=True).wait()
    dist.destroy_process_group()


def raises_with_a_call_pending(rank: int, start: Start) -> None:
    start("tutti")
    if rank == 1:
        dist.irecv(torch.ones(1), 0)
        raise KeyError("a bug in the script")
    with raises(dist.DistBackendError, "TUTTI_ERR_ABORTED.*rank 1"):
        dist.barrier()


def never_looks_at_a_mismatch(rank: int, start: Start) -> None:
    start("tutti")
    dist.all_reduce(torch.ones(6 if rank == 1 else 8, device=DEVICE))


def never_waits_for_a_mismatch(rank: int, start: Start) -> None:
    start("tutti")
    dist.all_reduce(torch.ones(6 if rank == 1 else 8), async_op=True)


def reads_a_failed_result(rank: int, start: Start) -> None:
    os.environ["TUTTI_HOLD_MS"] = "1500"
    start("tutti")
    tensor = torch.ones(6 if rank == 1 else 8, device=DEVICE)
    with raises(RuntimeError, "MISMATCH|CUDA error"):
        dist.all_reduce(tensor)
        tensor.cpu()
    os._exit(0)


def has_a_timeout_variable(rank: int, start: Start) -> None:
    """It replaces PyTorch's default, and lengthens but never cuts a timeout of the program's."""
    os.environ["TUTTI_TIMEOUT_MS"] = "1500"
    start("tutti")
    time.sleep(2.5 * (rank == 0))
    dist.barrier()
    for given in (None, timedelta(milliseconds=10)):
        backend = dist.new_group(timeout=given)._get_backend(torch.device("cpu"))
        assert backend.options._timeout == timedelta(milliseconds=1500)


def has_another_pytorch(rank: int, start: Start) -> None:
    torch.__version__ = "1.0.0"
    with raises(ImportError, r"but this is 1.0.0. To build it again, run.*:\n.* -m pip install "):
        start("tutti")


# Each job, its ranks' exit statuses, and what rank 1 must print.
JOBS = [
    (exits_without_destroying, [0, 0, 0], "the handler had its group"),
    (starts_again, [0, 0, 0], ""),
    (survives_a_fork, [0, 0, 0], ""),
    (refuses_a_forked_child, [0, 0, 0], ""),
    (starts_after_crashes, [0, 0, 0], ""),
    (ends_with_transfers_unmatched, [0, 0, 0], ""),
    (exits_with_a_listening_thread, [0, 0, 0], ""),
    (destroys_in_a_callback, [0, 0, 0], ""),
    (exits_before_a_slow_peer, [0, 0, 0], ""),
    (is_a_forked_worker, [0, 0, 0], ""),
    (loses_a_rank, [0, -signal.SIGKILL, 0], ""),
    (raises_with_a_call_pending, [0, 1, 0], "a bug in the script"),
    (never_looks_at_a_mismatch, [1, 1, 1], "rank 1 called allreduce(6 x f32, sum)"),
    (never_waits_for_a_mismatch, [1, 1, 1], "rank 1 called allreduce(6 x f32, sum)"),
    (reads_a_failed_result, [0, 0, 0], ""),
    (has_a_timeout_variable, [0, 0, 0], ""),
    (has_another_pytorch, [0, 0, 0], ""),
]


def become_rank(job: Callable[[int, Start], None], rank: int, folder: Path) -> None:
    """It leaves by an exception, so that the interpreter ends as a script's does."""
    os.dup2(os.open(folder / str(rank), os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
    os.chdir(folder)
    enter_node(rank)
    faulthandler.register(signal.SIGALRM, chain=True)
    signal.alarm(100)
    store = dist.FileStore(str(folder / "store"))

    def start(backend: str) -> None:
        dist.init_process_group(backend, store=store, rank=rank, world_size=RANKS, timeout=TIMEOUT)

    job(rank, start)
    sys.exit()


def main() -> None:
    torch.set_num_threads(1)
    failed = 0
    for job, wanted, message in JOBS:
        folder, children = Path(tempfile.mkdtemp()), []
        for rank in range(RANKS):
            children.append(os.fork())
            if children[-1] == 0:
                become_rank(job, rank, folder)
        statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
        logs = [(folder / str(rank)).read_text() for rank in range(RANKS)]
        if statuses == wanted and message in logs[1]:
            print("ok", job.__name__, flush=True)
        else:
            print(f"FAILED with {statuses}: {job.__name__}", *logs, sep="\n", flush=True)
            failed += 1
        shutil.rmtree(folder)
    print(f"{len(JOBS) - failed} passed, {failed} failed, 0 skipped")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
