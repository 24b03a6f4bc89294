"""Runs the cases in as few launches as it can, and saves each one's figures as they come."""

import itertools
import re
import shlex
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .environment import Environment
from .figures import Series
from .launch import launch
from .mps import Mps
from .plan import Case, LaunchKind
from .readers import Reading, read_nccl_tests, read_perf

# After this many launches in a row that finish no case, the rest of their batch is given up.
MAX_FAILED_LAUNCHES = 2

# As allow_any_mpirun in bench/setup.sh.
ANY_MPIRUN = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
SHARED_GPU = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_TESTS_DEVICE": "0"}


def say(text: str) -> None:
    print(f"compare: {text}", file=sys.stderr, flush=True)


def batches(cases: list[Case]) -> list[list[Case]]:
    """The cases that can share a launch, since starting one takes longer than most of them."""
    found: dict[object, list[Case]] = {}
    for case in sorted(cases, key=lambda case: (case.kind, case.ranks)):
        alone = case.words if case.kind == LaunchKind.NCCL_TESTS else ()
        found.setdefault((case.kind, case.ranks, case.mpi, case.variables, alone), []).append(case)
    return list(found.values())


def _error_message(output: str) -> str:
    match = re.search(
        r"^(?:tutti-perf|tutti): (.{1,200})|(Test \w+ failure.{0,160})", output, re.MULTILINE
    )
    return f": {match[1] or match[2]}" if match else ""


@dataclass
class Runner:
    environment: Environment
    scratch: Path
    log: Path
    patience: float
    deadline: float
    save: Callable[[], None]
    mps: Mps
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def run(self, cases: list[Case]) -> None:
        for batch in batches(cases):
            first, start = batch[0], time.monotonic()
            title = f"{', '.join(dict.fromkeys(case.row for case in batch))}: {first.ranks} ranks"
            self._run_batch(batch)
            say(f"{title}, {time.monotonic() - start:.1f} s")

    def _run_batch(self, waiting: list[Case]) -> None:
        """A case that fails is left out, and those after it get a new launch."""
        failures = 0
        while waiting and failures < MAX_FAILED_LAUNCHES and time.monotonic() < self.deadline:
            count = len(waiting)
            variables = self._variables(waiting[0].kind)
            if variables is None:
                self._give_up(waiting, "the MPS daemon did not start")
            elif failure := self._launch(waiting, variables | dict(waiting[0].variables)):
                say(f"{failure}; see {self.log}")
                self.mps.stop()  # a client that was killed may have wedged its server
            failures = failures + 1 if len(waiting) == count - 1 else 0
        is_late = time.monotonic() >= self.deadline
        self._give_up(
            waiting, "the time limit was reached" if is_late else "the launches before it failed"
        )

    def _give_up(self, waiting: list[Case], reason: str) -> None:
        while waiting:
            self._store_result(waiting.pop(0), Reading(), reason)

    def _variables(self, kind: LaunchKind) -> dict[str, str] | None:
        if kind.is_host:
            return ANY_MPIRUN
        variables = {**ANY_MPIRUN, "TUTTI_NCCL_LIBRARY": self.environment.gpus.nccl}
        if kind != LaunchKind.TIME_SLICED and self.environment.gpus.count > 1:
            return variables
        sharing = self.mps.avoid() if kind == LaunchKind.TIME_SLICED else self.mps.join()
        return None if sharing is None else {**variables, **SHARED_GPU, **sharing}

    def _start_of_command(self, case: Case) -> list[str]:
        launcher = [*case.mpi.launcher, "-np", str(case.ranks)] if case.mpi else []
        if case.kind == LaunchKind.NCCL_TESTS:
            return launcher
        memory = ["--device", "host" if case.kind.is_host else "cuda"]
        if case.mpi:
            return [*launcher, case.mpi.perf, *memory]
        return [self.environment.perf, "--ranks", str(case.ranks), *memory]

    def _launch(self, waiting: list[Case], variables: dict[str, str]) -> str:
        """Takes from `waiting` the cases that finish, and the one that fails."""
        patience = self.patience * (4 if waiting[0].kind == LaunchKind.HUGE_HOST else 1)
        command = self._start_of_command(waiting[0])
        if waiting[0].kind == LaunchKind.NCCL_TESTS:
            case = waiting.pop()
            failure, output = launch(
                [*command, *case.words],
                variables,
                self.log,
                patience,
                self.deadline,
                lambda: None,
            )
            self._store_result(
                case, read_nccl_tests(output, case), failure + _error_message(output)
            )
            return failure

        files = [self.scratch / f"{next(self._numbers)}.json" for _ in waiting]
        # tutti-perf's own timeout comes first, since it ends the kernels before the process.
        timeout = str(max(int(patience / 2), 1))
        for case, file in zip(waiting, files, strict=True):
            command += [*case.words, "-T", timeout, "-J", str(file), "--then"]

        def collect_results() -> None:
            while waiting and (reading := read_perf(files[0], waiting[0])).is_finished:
                files.pop(0)
                self._store_result(waiting.pop(0), reading, "")

        failure, output = launch(
            command[:-1], variables, self.log, patience, self.deadline, collect_results
        )
        collect_results()
        if waiting:
            case = waiting.pop(0)
            self._store_result(case, read_perf(files[0], case), failure + _error_message(output))
            waiting.sort(key=lambda other: other.row == case.row)  # those may fail too: last
        return failure

    def _store_result(self, case: Case, reading: Reading, failure: str) -> None:
        record = case.record
        if reading.points:
            words = [*map("=".join, case.variables), *self._start_of_command(case), *case.words]
            command = shlex.join(re.sub(r"(^|=)/.*/", r"\1", word) for word in words)
            record.series.append(
                Series(
                    case.ranks,
                    case.variant,
                    reading.peer,
                    command,
                    reading.points,
                    reading.bytes_per_rank,
                )
            )
        faults = reading.faults[:1] if reading.is_finished else [failure or "it did not finish"]
        record.failed += [
            ", ".join(filter(None, (f"{case.ranks} ranks", case.variant, reading.peer)))
            + f": {fault}"
            for fault in faults
        ]
        record.pending -= 1
        self.save()
