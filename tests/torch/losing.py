"""The elastic example loses a rank to SIGKILL at a random moment, and takes in a replacement.

All ranks must end with the weights of a replay in one process. The seed fixes the victim and the
delays, though not the timing. The ranks are forks, and rank 0 hosts the store. Inside
tests/nodes/cluster they are on its nodes, which must have four ranks.
"""

import argparse
import faulthandler
import json
import multiprocessing
import os
import random
import runpy
import signal
import socket
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from support import NODES, TIMEOUT, enter_node, raises
from torch.optim.optimizer import register_optimizer_step_post_hook
from tutti_torch import Elastic, _elastic, _shrink
from tutti_torch._requests import Requests

RANKS, STEPS, SLOW_STEPS = 4, 80, 40
HOST = "10.77.0.1" if NODES else "127.0.0.1"
example = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "docs/examples/elastic.py"))


class Job:
    """Its processes are numbered as they start, so the first ones by their ranks."""

    def __init__(self, device: str, folder: str) -> None:
        self.device, self.folder, self.directory = device, Path(folder), f"{folder}/job"
        self.processes: list[int] = []
        # For each size, how many steps some rank has finished, and when the first of them ended.
        self.counts = multiprocessing.RawArray("i", RANKS + 2)
        self.first_ends = multiprocessing.RawArray("d", RANKS + 2)
        self.may_finish = multiprocessing.RawValue("b", True)

    def fork(self, body: Callable[[], object]) -> None:
        self.processes.append(os.fork())
        if self.processes[-1] != 0:
            return
        faulthandler.dump_traceback_later(TIMEOUT.total_seconds() / 2, exit=True)
        try:
            (self.folder / str(len(self.processes) - 1)).write_text(json.dumps(body()))
            if dist.is_initialized():
                dist.destroy_process_group()
        except SystemExit as exit:
            os._exit(int(exit.code or 0))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def start(self, body: Callable[[int], object]) -> None:
        def become_rank() -> object:
            rank, port = len(self.processes) - 1, listener.getsockname()[1]
            enter_node(rank)
            own = listener.detach() if rank == 0 else listener.close()
            store = dist.TCPStore(HOST, port, is_master=rank == 0, master_listen_fd=own)
            dist.init_process_group(
                "tutti", timeout=TIMEOUT, store=store, rank=rank, world_size=RANKS
            )
            return body(rank)

        with socket.create_server((HOST, 0)) as listener:
            for _ in range(RANKS):
                self.fork(become_rank)

    def train(self, place: int) -> object:
        def note_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            size = dist.get_world_size()
            self.first_ends[size] = self.first_ends[size] or time.monotonic()
            self.counts[size] += dist.get_rank() == 0
            self.may_finish.value |= is_new
            done = next(iter(optimizer.state.values()))["step"]
            if done > STEPS - SLOW_STEPS and not self.may_finish.value:
                time.sleep(0.5)

        is_new = not dist.is_initialized()
        enter_node(place)
        if self.device == "cuda":
            torch.cuda.set_device(place % torch.cuda.device_count())
        register_optimizer_step_post_hook(note_step)
        return example.train(self.device, STEPS, self.directory)

    def await_steps(self, size: int, count: int) -> None:
        end = time.monotonic() + TIMEOUT.total_seconds() / 2
        while self.counts[size] < count:
            assert time.monotonic() < end, f"there was no step {count} on {size} ranks"
            time.sleep(0.0005)

    def finish(self, killed: set[int]) -> list[Any]:
        """Gives the results of those that have any."""
        ends = [os.waitstatus_to_exitcode(os.waitpid(each, 0)[1]) for each in self.processes]
        self.processes.clear()
        assert all(
            end == 0 or (end == -signal.SIGKILL and i in killed) for i, end in enumerate(ends)
        ), ends
        paths = [self.folder / str(i) for i, end in enumerate(ends) if end == 0]
        results = [json.loads(path.read_text()) for path in paths if path.exists()]
        for path in paths:
            path.unlink(missing_ok=True)
        return results

    def check(self, killed: set[int]) -> list[int]:
        """Gives the sizes that the job went through."""
        results = self.finish(killed)
        weights, sizes = results[0]
        assert all(result == results[0] for result in results), results
        self.fork(lambda: replay(self.device, sizes))
        assert self.finish(set()) == [weights], f"the replay of {sizes} differs"
        return list(sizes.values())


def replay(device: str, sizes: dict[str, int]) -> object:
    model, optimizer, schedule = example.build(device)
    parameters, size = list(model.parameters()), 0
    for step in range(STEPS):
        size = sizes.get(str(step), size)
        losses = [example.loss_of(model, device, step, rank) for rank in range(size)]
        gradients = [torch.autograd.grad(loss, parameters) for loss in losses]
        for parameter, *of_ranks in zip(parameters, *gradients, strict=True):
            parameter.grad = sum(of_ranks[1:], of_ranks[0]) / torch.tensor(size, device=device)
        optimizer.step()
        schedule.step()
    return example.digest_of(model)


def seeded_run(job: Job, seed: int, kills_twice: bool) -> float:
    """Gives the time from the kill to the end of the first step without the victim."""
    draw = random.Random(seed)
    victim, killed = seed % RANKS, {seed % RANKS}
    job.may_finish.value = False
    job.start(job.train)
    job.await_steps(RANKS, draw.randrange(1, 20))
    time.sleep(draw.uniform(0, 0.01))
    killed_at = time.monotonic()
    os.kill(job.processes[victim], signal.SIGKILL)
    job.await_steps(RANKS - 1, draw.randrange(1, 10))
    job.fork(lambda: job.train(victim))
    if kills_twice:
        time.sleep(draw.uniform(0, 0.8 if NODES else 0.2))
        killed.add(second := draw.choice([each for each in range(RANKS + 1) if each != victim]))
        os.kill(job.processes[second], signal.SIGKILL)
        job.may_finish.value |= second == RANKS
    sizes = job.check(killed)
    assert kills_twice or sizes == [RANKS, RANKS - 1, RANKS], sizes
    return job.first_ends[RANKS - 1] - killed_at


def one_survivor_makes_the_last_step(job: Job) -> None:
    """Rank 2 alone sees the last allreduce succeed, and rank 0 dies. All must apply that step."""

    def train(rank: int) -> object:
        usual, calls = _elastic._average, []

        def average(gradients: list[torch.Tensor]) -> None:
            usual(gradients)
            calls.append(None)
            if len(calls) == STEPS:
                all_have_it.wait()
                if rank == 0:
                    os.kill(os.getpid(), signal.SIGKILL)
                if rank != 2:
                    raise dist.DistBackendError("as if the allreduce had failed here")

        _elastic._average = average
        return job.train(rank)

    all_have_it = multiprocessing.Barrier(RANKS)
    job.start(train)
    assert job.check({0}) == [RANKS]


def replacements_come_to_nothing(job: Job) -> None:
    """One has died as it waited, one has left garbage, and one comes after the end."""

    def train(rank: int) -> object:
        from tutti_torch import _backend

        def leave_requests(requests: Requests) -> None:
            Path(job.directory, "dead.waiting").write_bytes(_backend.make_id())
            Path(job.directory, "garbage.waiting").write_bytes(b"no id")

        _shrink._GROW_TIMEOUT = timedelta(seconds=0.2)
        Requests.clear = leave_requests
        return job.train(rank)

    job.start(train)
    assert job.check(set()) == [RANKS]
    assert not list(Path(job.directory).glob("*.waiting"))
    job.fork(lambda: job.train(0))
    assert job.finish(set()) == []


def starts_from_rank_0_and_averages_what_is_used(job: Job) -> None:
    def train(rank: int) -> None:
        kinds = (torch.float32, torch.float64, torch.float32)
        start = [torch.full((1,), rank + 8, dtype=kind, device=job.device) for kind in kinds]
        model = torch.nn.ParameterList(start)
        elastic = Elastic(model, steps=6, first_step=5)
        for step in elastic:
            (model[0] * rank + (model[1] * 8 if rank == 1 else 0)).backward()
            assert elastic.average_gradients() and step == 5
        assert [each.item() for each in model] == [8, 8, 8] and elastic.step == 6
        assert [model[0].grad.item(), model[1].grad.item(), model[2].grad] == [1.5, 2, None]
        with raises(RuntimeError, "one loop"):
            list(elastic)

    job.start(train)
    job.finish(set())


def refuses_mistakes(job: Job) -> None:
    def train(rank: int) -> None:
        model = torch.nn.Linear(1, 1)
        with raises(TypeError, "without DDP"):
            Elastic(torch.nn.parallel.DistributedDataParallel(model), steps=1)
        with raises(ValueError, "first_step"):
            Elastic(model, steps=1, first_step=2)
        elastic = Elastic(model, steps=1)
        with raises(dist.DistBackendError, "rank 3 called allreduce"):
            for _ in elastic:
                model.bias.requires_grad = rank != 3
                assert not elastic.average_gradients()

    with raises(ValueError, "init_process_group"):
        Elastic(torch.nn.Identity(), steps=1)
    Path(job.directory).mkdir()
    Path(job.directory).chmod(0o777)
    with raises(PermissionError, "other users"):
        Elastic(torch.nn.Identity(), steps=1, directory=job.directory)
    job.start(train)
    job.finish(set())


CASES = [
    one_survivor_makes_the_last_step,
    replacements_come_to_nothing,
    starts_from_rank_0_and_averages_what_is_used,
    refuses_mistakes,
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    parser.add_argument(
        "--twice", action="store_true", help="kill another as the replacement comes"
    )
    options = parser.parse_args()
    os.environ["TUTTI_DETERMINISTIC"] = "1"  # or sums across nodes would have another order
    torch.set_num_threads(1)
    example.build("cpu")  # which imports much of PyTorch, once for all forks
    enter_node(0)

    times: list[float] = []
    cases: dict[str, Callable[[Job], None]] = {} if NODES else {c.__name__: c for c in CASES}
    for seed in range(options.seed, options.seed + options.runs):
        cases[f"seed {seed}"] = lambda job, seed=seed: times.append(
            seeded_run(job, seed, options.twice)
        )
    failed = 0
    for name, case in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            job = Job(options.device, folder)
            try:
                case(job)
                print("ok", name, flush=True)
            except AssertionError as error:
                print(f"FAILED {name}: {error}", flush=True)
                failed += 1
            for process in job.processes:
                os.kill(process, signal.SIGKILL)
                os.waitpid(process, 0)
    if times:
        print(
            f"from the kill to the next step's end: median {statistics.median(times):.3f} s,",
            f"most {max(times):.3f} s",
        )
    print(f"{len(cases) - failed} passed, {failed} failed, 0 skipped")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
