"""Gives Tutti's backend to the groups that ask for one that TUTTI_TORCH_REPLACE names.

Such a group keeps the name that it asked for. Frameworks choose devices and calls by that name, and
refuse those that they do not know.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import os
import warnings
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

_VARIABLE = "TUTTI_TORCH_REPLACE"
_DEVICES = ("cpu", "cuda")


def _family(backend: str) -> str:
    """PyTorch has several backends for NCCL, such as nccl2 and nccl-lazy."""
    return "nccl" if backend.startswith("nccl") else backend


def _read_families(text: str) -> set[str]:
    families = set(text.lower().replace(",", " ").split())
    if not families <= {"gloo", "nccl"}:
        raise ValueError(f'{_VARIABLE} is "{text}"; it takes gloo, nccl or both')
    return families


def _warn_without_drop_in() -> None:
    is_under_exec = "TUTTI_EXEC_SOCKET" in os.environ
    if is_under_exec and not hasattr(ctypes.CDLL(None), "tutti_nccl_drop_in"):
        warnings.warn(
            "tutti exec leaves nccl groups on NCCL, since its drop-in is not loaded. Install"
            " tutti-torch again where nvcc and nccl.h are found.",
            stacklevel=1,
        )


def _restore_name(group: dist.ProcessGroup, name: dist.Backend) -> None:
    c10d._world.pg_map[group] = (name, c10d._world.pg_map[group][1])
    c10d._world.pg_backend_config[group] = str(c10d.BackendConfig(name))


def _name_gloo_groups() -> None:
    """Sharded tensors take any other group for a GPU's. The type in C++ must stay "custom", since
    DDP casts a backend of the type "gloo" to Gloo's class."""
    group_class: Any = dist.ProcessGroup
    usual = group_class._get_backend_name

    def backend_name(group: dist.ProcessGroup) -> str:
        name: str = usual(group)
        asked = c10d._world.pg_backend_config.get(group, "")
        return "gloo" if name == "custom" and "cpu:gloo" in asked and "nccl" not in asked else name

    group_class._get_backend_name = backend_name


def replace_backends() -> None:
    """Every way to make a group, but a split of one, goes through the function that this wraps."""
    setting = os.environ.get(_VARIABLE)
    if not setting:
        return
    usual = c10d._new_process_group_helper

    @functools.wraps(usual)
    def make_group(*positional: Any, **named: Any) -> Any:
        families = _read_families(setting)
        arguments = inspect.signature(usual).bind(*positional, **named).arguments
        name, device_id = arguments["backend"], arguments.get("device_id")
        asked = c10d.BackendConfig(name).get_device_backend_map()
        given = {
            device: "tutti" if device in _DEVICES and _family(backend) in families else backend
            for device, backend in asked.items()
        }
        if "nccl" in map(_family, given.values()):
            _warn_without_drop_in()
        if given == asked:
            return usual(**arguments)

        arguments["backend"] = ",".join(f"{device}:{each}" for device, each in given.items())
        # A gloo group inherits the default group's GPU, and should take none of its memory.
        connects_later = device_id is not None and asked.get(device_id.type) == "gloo"
        if connects_later:
            arguments["device_id"] = None
        group, store = usual(**arguments)
        # This rank may be no member, and a tag may lead to an older group.
        if store is not None and c10d._world.pg_map[group][0] == arguments["backend"]:
            _restore_name(group, name)
            if set(given.values()) == {"tutti"}:
                group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
            if connects_later:
                group.bound_device_id = device_id
        return group, store

    c10d._new_process_group_helper = make_group
    _name_gloo_groups()
