"""A private MPS daemon, for ranks that share a GPU."""

import os
import subprocess
import tempfile
from pathlib import Path

CONTROL = "nvidia-cuda-mps-control"


def _control(variables: dict[str, str], *flags: str, order: str = "") -> bool:
    # The daemon must hold no pipe of ours open, or we would wait for it.
    try:
        done = subprocess.run(
            [CONTROL, *flags],
            input=order,
            text=True,
            env={**os.environ, **variables},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=15,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0


class Mps:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own: dict[str, str] = {}

    def _fresh_variables(self) -> dict[str, str]:
        folder = tempfile.mkdtemp(dir=self._folder)
        return {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}

    def join(self) -> dict[str, str] | None:
        """The variables of a client, or None if no daemon starts. One that runs already is used."""
        if not self._own:
            if _control({}, order="get_server_list\n"):
                return {}
            variables = self._fresh_variables()
            if not _control(variables, "-d"):
                return None
            self._own = variables
        # The daemon numbers the GPUs that it sees from 0.
        return {**self._own, "CUDA_VISIBLE_DEVICES": "0"}

    def avoid(self) -> dict[str, str]:
        """The variables of processes that take turns on the first GPU."""
        self.stop()
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        return {**self._fresh_variables(), "CUDA_VISIBLE_DEVICES": first}

    def stop(self) -> None:
        if self._own:
            _control(self._own, order="quit -t 5\n")
        self._own = {}
