"""Tutti as a backend of torch.distributed: ``init_process_group("tutti")``."""

import atexit
import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._elastic import Elastic
    from ._experts import combine, dispatch, dispatch_fp8
    from ._mixed import all_reduce, ddp_hook, reduce_scatter_tensor, set_fsdp_wire
    from ._norm import all_reduce_rms_norm, all_reduce_rms_norm_fp8
    from ._shrink import shrink

__all__ = [
    "Elastic",
    "all_reduce",
    "all_reduce_rms_norm",
    "all_reduce_rms_norm_fp8",
    "combine",
    "ddp_hook",
    "dispatch",
    "dispatch_fp8",
    "reduce_scatter_tensor",
    "register",
    "set_fsdp_wire",
    "shrink",
]
_MODULES = {
    "._elastic": ("Elastic",),
    "._experts": ("combine", "dispatch", "dispatch_fp8"),
    "._mixed": ("all_reduce", "ddp_hook", "reduce_scatter_tensor", "set_fsdp_wire"),
    "._norm": ("all_reduce_rms_norm", "all_reduce_rms_norm_fp8"),
    "._shrink": ("shrink",),
}


def __getattr__(name: str) -> object:
    """These import PyTorch, and the operators native code too, so they wait for their first use."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(module, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def register() -> None:
    """Makes the backend known to PyTorch. Calling it again does nothing.

    ``import torch`` calls this, unless TORCH_DEVICE_BACKEND_AUTOLOAD is 0. So it loads no native
    code, and leaves every error to the first use of the backend.
    """
    import torch.distributed as dist

    if not dist.is_available() or "tutti" in dist.Backend.backend_list:
        return
    from . import _flight_recorder, _groups, _patches, _rendezvous, _replace, _shrink

    dist.Backend.register_backend(
        "tutti", _groups.create_backend, extended_api=True, devices=["cpu", "cuda"]
    )
    _rendezvous.serve_mpirun()
    _replace.replace_backends()
    _patches.extend_set_timeout()
    _flight_recorder.extend_dumps()
    _shrink.extend_pytorch()
    atexit.register(_groups.close_at_exit)  # this early, so that it follows the program's handlers
