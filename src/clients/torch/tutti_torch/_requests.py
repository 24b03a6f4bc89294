"""How a replacement finds a running job: through a directory that only the user can write.

It leaves a new id in a file NAME.waiting. The job's rank 0 reads that, and renames it to NAME.RANK.
Both sides list the directory, since NFS may otherwise hide a new name for a minute.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import time
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

_WAITING = ".waiting"
_FINISHED = "finished"
_POLL_SECONDS = 0.02


class Requests:
    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self._path = Path(directory).expanduser().absolute()
        self._path.mkdir(0o700, parents=True, exist_ok=True)
        about = self._path.stat()
        if about.st_uid != os.geteuid() or about.st_mode & 0o022:
            raise PermissionError(
                f"other users can write to {self._path}, and so could join the job;"
                " name a directory that does not exist yet"
            )
        self._looked_at = 0.0

    def _names(self) -> list[str]:
        return sorted(path.name for path in self._path.iterdir())

    def _waiting(self) -> list[Path]:
        """A fault of the file system must not end the job."""
        with contextlib.suppress(OSError):
            return [self._path / name for name in self._names() if name.endswith(_WAITING)]
        return []

    def clear(self) -> None:
        """Of an earlier job. A replacement that lives asks again."""
        for path in [*self._waiting(), self._path / _FINISHED]:
            path.unlink(missing_ok=True)

    def finish(self) -> None:
        with contextlib.suppress(OSError):
            (self._path / _FINISHED).touch()

    def has_any(self) -> bool:
        """It seldom looks, so that short steps do not load a file server."""
        if time.monotonic() - self._looked_at < 5 * _POLL_SECONDS:
            return False
        self._looked_at = time.monotonic()
        return bool(self._waiting())

    def accept(self, rank: int) -> bytes:
        """Gives the id of one that now takes this rank, or none."""
        for path in self._waiting():
            with contextlib.suppress(OSError):
                id = path.read_bytes()
                path.rename(path.with_suffix(f".{rank}"))
                return id
        return b""

    def ask(self, id: bytes, timeout: timedelta) -> int | None:
        """Gives this process's rank, or None once the job has finished."""
        path, end = self._path / secrets.token_hex(8), time.monotonic() + timeout.total_seconds()
        try:
            while _FINISHED not in (names := self._names()):
                own = [Path(name).suffix for name in names if name.startswith(path.name)]
                if ranks := [int(suffix[1:]) for suffix in own if suffix != _WAITING]:
                    return ranks[0]
                if time.monotonic() > end:
                    raise dist.DistError(
                        f"no job that uses {self._path} has taken this process in within {timeout}"
                    )
                if not own:
                    path.touch(0o600)
                    path.write_bytes(id)
                    path.rename(path.with_suffix(_WAITING))
                time.sleep(_POLL_SECONDS)
            return None
        finally:
            for left in self._path.glob(f"{path.name}*"):
                left.unlink(missing_ok=True)
