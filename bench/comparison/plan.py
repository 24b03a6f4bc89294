"""Fits the cases of a row to this machine, and notes why some cannot run."""

import enum
from dataclasses import dataclass, field

from .environment import Environment, Mpi
from .figures import Record
from .sizes import show_size, steps

NCCL_THAT_SHARES = 23200


class LaunchKind(enum.IntEnum):
    """Where a case runs, in the order of running."""

    GPU = enum.auto()  # a GPU each, or one under MPS
    HOST = enum.auto()
    NCCL_TESTS = enum.auto()
    TIME_SLICED = enum.auto()  # one GPU, without MPS
    HUGE_HOST = enum.auto()  # gigabytes, which a virtual machine may take a minute to page in

    @property
    def is_host(self) -> bool:
        return self in (LaunchKind.HOST, LaunchKind.HUGE_HOST)


@dataclass(frozen=True)
class Case:
    record: Record
    row: str
    kind: LaunchKind
    ranks: int
    variant: str
    words: tuple[str, ...]  # tutti-perf's arguments, or the whole command of nccl-tests
    mpi: Mpi | None = None
    peer: str = ""  # where the program does not name it
    setting: str = ""
    variables: tuple[tuple[str, str], ...] = ()


@dataclass
class Plan:
    """Of one row. A row's function adds its cases."""

    environment: Environment
    name: str
    record: Record
    only_ranks: list[int] | None
    largest: int | None
    once: bool
    cases: list[Case] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)  # of the cases that are added next

    def skip(self, reason: str) -> None:
        if reason not in self.record.skipped:
            self.record.skipped.append(reason)

    def allows(self, condition: object, reason: str) -> bool:
        if not condition:
            self.skip(reason)
        return bool(condition)

    def add(
        self,
        kind: LaunchKind,
        ranks: int,
        variant: str,
        *words: object,
        mpi: Mpi | None = None,
        peer: str = "",
        setting: str = "",
    ) -> None:
        text = tuple(str(word) for word in words)
        variables = tuple(self.variables.items())
        self.cases.append(
            Case(self.record, self.name, kind, ranks, variant, text, mpi, peer, setting, variables)
        )

    def time(
        self, kind: LaunchKind, ranks: int, variant: str, words: str, mpi: Mpi | None = None
    ) -> None:
        """Adds a case of tutti-perf. Later flags override earlier ones."""
        if self.once:
            self.record.trial = True
            self.skip("repeats and warm-up, for `--once`")
            words += " -n 1 -w 0 --repeat 1 --min-time 0"
        self.add(kind, ranks, variant, "--in-place", 0, *words.split(), mpi=mpi)

    def cap(self, size: int) -> int:
        if self.largest is None or size <= self.largest:
            return size
        self.record.trial = True
        self.skip(f"sizes above {show_size(self.largest)}, for `--largest`")
        return self.largest

    def sizes(self, first: int, last: int) -> str:
        return "--sizes " + ",".join(str(size) for size in steps(first, self.cap(last)))

    def _ranks(self, counts: tuple[int, ...], most: int, lack: str) -> list[int]:
        return [
            ranks
            for ranks in counts
            if self.allows(
                not self.only_ranks or ranks in self.only_ranks, f"{ranks} ranks, for `--ranks`"
            )
            and self.allows(ranks <= most, f"{ranks} ranks, on {most} {lack}")
        ]

    def host_ranks(self, *counts: int) -> list[int]:
        return self._ranks(counts, self.environment.machine.cores, "cores")

    def gpu_ranks(self, *counts: int, nccl: bool = True, time_sliced: bool = False) -> list[int]:
        gpus = self.environment.gpus
        shared = time_sliced or gpus.count == 1
        possible = (
            self.allows(gpus.count, f"all, since {gpus.obstacle}")
            and self.allows(
                time_sliced or not shared or self.environment.has_mps,
                "all, since one GPU needs MPS",
            )
            and self.allows(not nccl or gpus.nccl, "all, since there is no NCCL (`--nccl`)")
            and self.allows(
                not nccl or not shared or gpus.nccl_version >= NCCL_THAT_SHARES,
                "all, since ranks that share a GPU need NCCL 2.32 (`--nccl`)",
            )
        )
        return (
            self._ranks(counts, max(counts) if shared else gpus.count, "GPUs") if possible else []
        )

    def blocks_that_fit(self, ranks: int, share: float) -> list[int]:
        """NCCL hangs unless all the blocks on a GPU are resident at once."""
        sharers = ranks if self.environment.gpus.count == 1 else 1
        room = int(self.environment.gpus.multiprocessors * share)
        return [
            blocks
            for blocks in (8, 16, 32)
            if self.allows(
                sharers * blocks <= room,
                f"{ranks} ranks with {blocks} blocks, which need more than {room} multiprocessors",
            )
        ]

    def nccl_ctas(self, ranks: int, time_sliced: bool = False) -> list[int]:
        """NCCL's settings. 0 is its own choice, which hangs on a shared GPU."""
        gpus = self.environment.gpus
        if gpus.count > 1 and not time_sliced:
            return [0, 16, 32]
        room = gpus.multiprocessors // 32 * 32 or gpus.multiprocessors
        eighths = (1, 4) if time_sliced else (4, 6, 8)
        return sorted({min(max(room * part // 8 // ranks, 1), 64) for part in eighths})

    def against_nccl(self, ranks: int, time_sliced: bool = False) -> str:
        return "--against nccl --nccl-ctas " + ",".join(
            map(str, self.nccl_ctas(ranks, time_sliced))
        )

    def first_mpi(self) -> Mpi | None:
        return self.environment.mpis[0] if self.environment.mpis else None
