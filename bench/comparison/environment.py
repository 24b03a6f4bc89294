"""What this machine has: its cores and GPUs, the programs and the peers."""

import argparse
import datetime
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .figures import Machine, RefusalError

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parent.parent


@dataclass(frozen=True)
class Gpus:
    obstacle: str = ""
    count: int = 0
    name: str = ""
    multiprocessors: int = 0
    memory: int = 0
    nccl: str = ""
    nccl_version: int = 0
    has_cublas: bool = False


@dataclass(frozen=True)
class Mpi:
    launcher: tuple[str, ...]
    perf: str  # a tutti-perf that is built for it

    @property
    def remark(self) -> str:
        """What its version does not tell."""
        return "with UCC" if re.search(r"(\b|_)ucc(\b|_)", " ".join(self.launcher)) else ""


@dataclass(frozen=True)
class Environment:
    machine: Machine
    host_memory: int
    gpus: Gpus
    has_mps: bool
    perf: str
    tutti: str | None
    nccl_tests: str | None
    nccl_shm: str | None
    mpis: list[Mpi]


def _output_of(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""


def _field(file: str, name: str) -> str:
    match = re.search(rf"^{name}\s*:\s*(.*)", Path(file).read_text(), re.MULTILINE)
    return match[1] if match else ""


def prepare(*request: str) -> str:
    """Runs the script that installs and builds, and returns what it prints."""
    command = [str(HERE / "prepare"), *request]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise RefusalError(f"{shlex.join(command)} failed")
    return done.stdout.strip()


def _program(name: str) -> str:
    found = shutil.which(name)
    if not found:
        raise RefusalError(f"there is no program {name}")
    return str(Path(found).absolute())  # a link's name may matter


def _probe(nccl: str | None) -> Gpus:
    name = nccl or os.environ.get("TUTTI_NCCL_LIBRARY") or "libnccl.so.2"
    if Path(name).is_dir():
        name += "/libnccl.so.2"
    # -I keeps this folder's modules from hiding the standard ones.
    facts = _output_of(sys.executable, "-I", str(HERE / "probe.py"), name).splitlines()
    gpus = Gpus(**json.loads(facts[-1])) if facts else Gpus("the CUDA driver did not answer")
    if nccl and gpus.count and not gpus.nccl:
        raise RefusalError(f"cannot load {nccl} as NCCL")
    return gpus


def _given_mpi(launcher: str, perf: str) -> Mpi:
    program, *flags = shlex.split(launcher) or [""]
    return Mpi((_program(program), *flags), _program(perf))


def _installed_mpis(perf: str) -> list[Mpi]:
    if not shutil.which("mpirun"):
        return []
    launcher = ("mpirun", "--bind-to", "core")
    mpis = [Mpi(launcher, perf)]
    if "coll: ucc" in _output_of("ompi_info"):
        ucc = ("--mca", "coll_ucc_enable", "1", "--mca", "coll_ucc_priority", "100")
        mpis.append(Mpi(launcher + ucc, perf))
    return mpis


def _programs(build: Path) -> tuple[str, str | None]:
    """Of a build folder, or of an installed prefix."""
    for perf, tutti in (
        ("bench/tutti-perf", "src/clients/cli/tutti"),
        ("bin/tutti-perf", "bin/tutti"),
    ):
        if (build / perf).exists():
            return str(build / perf), str(build / tutti) if (build / tutti).exists() else None
    raise RefusalError(f"{build} holds neither bench/tutti-perf nor bin/tutti-perf")


def _variables() -> list[str]:
    """NVIDIA's containers set NCCL_VERSION, which need not be the peer's."""
    names = [name for name in os.environ if name.startswith(("TUTTI_", "NCCL_"))]
    return sorted(f"{name}={os.environ[name]}" for name in names if name != "NCCL_VERSION")


def detect(arguments: argparse.Namespace, wants_gpu: bool) -> Environment:
    gpus = _probe(arguments.nccl) if wants_gpu else Gpus("no row needs one")
    given = [_given_mpi(*words) for words in arguments.mpi]
    tests = _program(arguments.nccl_tests) if arguments.nccl_tests else None
    build = arguments.programs or Path(prepare("build", "cuda" if gpus.count else "host"))
    perf, tutti = _programs(build.resolve())
    revision = _output_of("git", "-C", str(PROJECT), "describe", "--always", "--dirty")
    machine = Machine(
        cpu=_field("/proc/cpuinfo", "model name") or platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        gpu=gpus.name,
        gpus=gpus.count,
        date=datetime.date.today().isoformat(),
        revision=arguments.revision or revision or "unknown",
        variables=_variables(),
    )
    return Environment(
        machine=machine,
        host_memory=int(_field("/proc/meminfo", "MemAvailable").split()[0]) * 1024,
        gpus=gpus,
        has_mps=bool(shutil.which("nvidia-cuda-mps-control")),
        perf=perf,
        tutti=tutti,
        nccl_tests=tests,
        nccl_shm=arguments.nccl_shm,
        mpis=given or _installed_mpis(perf),
    )
