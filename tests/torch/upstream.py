"""Runs PyTorch's own tests of a backend on Tutti, from the installed package.

It runs those that are meant for Gloo. One that fails counts as skipped if it fails on Gloo too, or
if PyTorch itself refuses the backend by name. It needs the package expecttest.
"""

import argparse
import fnmatch
import importlib
import multiprocessing
import os
import sys
import tempfile
import unittest
from types import ModuleType

import torch
import torch._dynamo  # which each fork would import again

REFUSALS = ("is only implemented for GLOO backend",)


def load(ranks: int) -> ModuleType:
    """Its decorators choose the tests by the variables, as it is imported."""
    os.environ.update(BACKEND="gloo", WORLD_SIZE=str(ranks), CUDA_VISIBLE_DEVICES="")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    module = importlib.import_module("torch.testing._internal.distributed.distributed_test")
    for backends in module.DistTestCases.backend_feature.values():
        backends.add("tutti")
    module.PROFILING_SUPPORTED_BACKENDS.append("tutti")
    module.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append("tutti")
    return module


def make_cases(module: ModuleType) -> type[unittest.TestCase]:
    class Cases(module.TestDistBackend, module.DistributedTest._DistTestBase):
        def setUp(self) -> None:
            super().setUp()
            self._start_processes(multiprocessing.get_context("fork").Process)

    return Cases


def attempt(module: ModuleType, case: unittest.TestCase, backend: str) -> tuple[str, str]:
    """The outcome and its details. What the ranks print is kept only after a failure."""
    module.BACKEND = os.environ["BACKEND"] = backend
    result, streams = unittest.TestResult(), [os.dup(1), os.dup(2)]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        for number in (1, 2):
            os.dup2(log.fileno(), number)
        unittest.TestSuite([case]).run(result)
        sys.stdout.flush()
        for number, stream in enumerate(streams, 1):
            os.dup2(stream, number)
            os.close(stream)
        log.seek(0)
        for _, details in result.errors + result.failures:
            return "failed", log.read() + details
    return ("skipped", result.skipped[0][1]) if result.skipped else ("passed", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--only", default="*", metavar="PATTERN")
    options = parser.parse_args()
    torch.set_num_threads(1)
    module = load(options.ranks)
    cases, counts = make_cases(module), {"passed": 0, "failed": 0, "skipped": 0}
    for name in fnmatch.filter(unittest.defaultTestLoader.getTestCaseNames(cases), options.only):
        outcome, details = attempt(module, cases(name), "tutti")
        if outcome == "failed" and any(words in details for words in REFUSALS):
            outcome, details = "skipped", "PyTorch refuses the backend by name"
        elif outcome == "failed" and attempt(module, cases(name), "gloo")[0] != "passed":
            outcome, details = "skipped", "it does not pass on Gloo either"
        counts[outcome] += 1
        verdicts = {
            "passed": "ok",
            "failed": f"{details}\nFAILED",
            "skipped": f"skipped, since {details}:",
        }
        print(verdicts[outcome], name, flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    sys.exit(1 if counts["failed"] else 0 if counts["passed"] else 77)


if __name__ == "__main__":
    main()
