"""Puts Tutti's calls into the dumps of PyTorch's flight recorder.

A version that records any backend keeps Tutti's calls apart, under its name. For an older one the
extension records them, but only on request, since that costs more than a small call does.
"""

from __future__ import annotations

import functools
import json
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

_Trace = dict[str, Any]

_SIZE_VARIABLES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_FIRST_GROUP_ID = 1 << 20  # clear of those that PyTorch gives


def _pytorch_records() -> bool:
    return hasattr(dist.distributed_c10d, "_maybe_attach_flight_recorder")


def start_if_asked() -> None:
    from . import _backend

    sizes = [os.environ[name] for name in _SIZE_VARIABLES if os.environ.get(name)]
    if sizes and not _pytorch_records():
        _backend.keep_flight_entries(max(int(sizes[0]), 0))


def _own_trace(
    includeCollectives: bool | None = None,
    includeStackTraces: bool | None = None,
    onlyActive: bool | None = None,
) -> _Trace:
    """The parameters are PyTorch's."""
    from . import _backend

    entries = _backend.flight_entries(includeStackTraces is not False)
    configs: _Trace = {}
    statuses: _Trace = {}
    ids: dict[str, int] = {}
    for entry in entries:
        name, description = entry["process_group"]
        configs[name] = {"name": name, "desc": description, "ranks": str(entry.pop("ranks"))}
        entry["pg_id"] = ids.setdefault(name, _FIRST_GROUP_ID + len(ids))
        status = statuses.setdefault(
            str(entry["pg_id"]), {"last_started_collective": -1, "last_completed_collective": -1}
        )
        status["last_enqueued_collective"] = entry["collective_seq_id"]
        if entry["state"] == "completed" and not entry["is_p2p"]:
            status["last_completed_collective"] = entry["collective_seq_id"]
    shown = [entry for entry in entries if not (onlyActive and entry["retired"])]
    return {
        "entries": [] if includeCollectives is False else shown,
        "pg_config": configs,
        "pg_status": statuses,
    }


def _own_json_trace(
    includeCollectives: bool | None = None, onlyActive: bool | None = None
) -> _Trace:
    """This form has no frames, 0 for an unknown time, and text for a group's status."""
    trace = _own_trace(includeCollectives, False, onlyActive)
    for entry in trace["entries"]:
        entry.update({key: 0 for key, value in entry.items() if value is None})
    for status in trace["pg_status"].values():
        status.update({key: str(value) for key, value in status.items()})
    return trace


def _extend(
    name: str,
    load: Callable[[bytes], _Trace],
    save: Callable[[_Trace], bytes],
    own_trace: Callable[..., _Trace],
) -> None:
    usual = getattr(torch._C._distributed_c10d, name)

    @functools.wraps(usual)
    def dump(*options: Any, **named: Any) -> bytes:
        dumped: bytes = usual(*options, **named)
        names_backend = any(isinstance(each, str) for each in (*options, *named.values()))
        if names_backend or f"{__package__}._backend" not in sys.modules:
            return dumped
        if _pytorch_records():
            ours = load(usual(*options, **named, backend="tutti"))
        else:
            ours = own_trace(*options, **named)
        trace = load(dumped)
        if ours.get("entries"):
            entries = [*trace.get("entries", []), *ours["entries"]]
            trace["entries"] = sorted(entries, key=lambda entry: entry["time_created_ns"])
        for part in ("pg_config", "pg_status"):
            trace[part] = ours.get(part, {}) | trace.get(part, {})
        return save(trace)

    setattr(torch._C._distributed_c10d, name, dump)


def extend_dumps() -> None:
    """Before the program imports them by name."""
    _extend("_dump_fr_trace", pickle.loads, pickle.dumps, _own_trace)
    _extend(
        "_dump_fr_trace_json", json.loads, lambda trace: json.dumps(trace).encode(), _own_json_trace
    )
