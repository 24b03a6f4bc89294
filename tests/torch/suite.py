"""Runs the cases on every rank of a job that mpirun or torchrun has started."""

import argparse
import faulthandler
import fnmatch
import importlib
import os
import sys
import traceback

import torch
import torch.distributed as dist
from support import TIMEOUT, SkipError, World

MODULES = (
    "collectives",
    "transfers",
    "asynchrony",
    "batches",
    "groups",
    "norm",
    "mixed",
    "experts",
    "sparse",
    "failures",
    "timeouts",
    "debugging",
    "training",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--bind", action="store_true", help="pass a device_id")
    parser.add_argument("--only", action="append", metavar="PATTERN")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one case")
    options = parser.parse_args()

    device = torch.device(options.device)
    if device.type == "cuda":
        local_rank = os.environ.get("LOCAL_RANK") or os.environ["OMPI_COMM_WORLD_LOCAL_RANK"]
        device = torch.device("cuda", int(local_rank) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    torch.set_num_threads(1)
    dist.init_process_group("tutti", timeout=TIMEOUT, device_id=device if options.bind else None)
    size = dist.get_world_size()
    world = World(dist.get_rank(), size, device, int(os.environ["LOCAL_WORLD_SIZE"]) < size)
    dist.all_reduce(world.poison(1))

    def matches(name: str, patterns: list[str]) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)

    passed = skipped = 0
    for module in MODULES:
        for function, case in list(vars(importlib.import_module(module)).items()):
            name = f"{module}.{function.removeprefix('test_')}"
            if not function.startswith("test_"):
                continue
            if not matches(name, options.only or ["*"]):
                continue
            faulthandler.dump_traceback_later(options.timeout, exit=True)
            try:
                case(world)
                dist.barrier()
                verdict, passed = "ok", passed + 1
            except SkipError as reason:
                verdict, skipped = f"skipped, since {reason}:", skipped + 1
            except Exception:
                # The ranks are out of step now, so no later case can run.
                sys.exit(f"FAILED on rank {world.rank}: {name}\n{traceback.format_exc()}")
            if world.rank == 0:
                print(verdict, name, flush=True)
    dist.destroy_process_group()
    if world.rank == 0:
        print(f"{passed} passed, 0 failed, {skipped} skipped")
    sys.exit(0 if passed else 77)


if __name__ == "__main__":
    main()
