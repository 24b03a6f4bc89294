"""Runs one command, and ends it if it falls silent."""

import contextlib
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

POLL_SECONDS = 0.1
GRACE_SECONDS = 3


def _end(process: "subprocess.Popen[bytes]") -> None:
    """mpirun needs a moment to end its ranks, which have left its group."""
    for how in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, how)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)


def _watch(
    process: "subprocess.Popen[bytes]",
    log: Path,
    patience: float,
    deadline: float,
    on_output: Callable[[], None],
) -> str:
    length, heard = log.stat().st_size, time.monotonic()
    while process.poll() is None:
        time.sleep(POLL_SECONDS)
        now = time.monotonic()
        if log.stat().st_size != length:
            length, heard = log.stat().st_size, now
            on_output()
        if now > deadline:
            return "the time limit was reached"
        if now > heard + patience:
            return f"it printed nothing for {patience:g} s"
    return f"it ended with status {process.returncode}" if process.returncode else ""


def launch(
    command: list[str],
    variables: dict[str, str],
    log: Path,
    patience: float,
    deadline: float,
    on_output: Callable[[], None],
) -> tuple[str, str]:
    """Appends its output to the log. Returns why it failed, or "", and that output."""
    with log.open("ab", buffering=0) as file:
        file.write(
            f"\n$ {shlex.join([*(f'{k}={v}' for k, v in variables.items()), *command])}\n".encode()
        )
        start = file.tell()
        try:
            process = subprocess.Popen(
                command,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        except OSError as error:
            return f"it did not start ({error.strerror})", ""
        try:
            failure = _watch(process, log, patience, deadline, on_output)
        finally:
            _end(process)
    return failure, log.read_bytes()[start:].decode(errors="replace")
