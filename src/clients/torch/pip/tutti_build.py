"""The build backend: meson-python, with a PyTorch fetched only if none is installed."""

from typing import Any

import find_torch
import mesonpy
from mesonpy import build_wheel, get_requires_for_build_sdist

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

Settings = dict[str, Any] | None


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    torch = [] if find_torch.describe() else ["torch"]
    return [*mesonpy.get_requires_for_build_wheel(config_settings), *torch]


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    """Packing the sources needs no PyTorch."""
    settings = {**(config_settings or {}), "setup-args": ["-Dtorch=disabled"]}
    return str(mesonpy.build_sdist(sdist_directory, settings))
