"""The build backend: meson-python, with a PyTorch fetched only if none is installed."""

from typing import Any, NoReturn

import find_torch
import mesonpy
from mesonpy import build_wheel, get_requires_for_build_sdist

__all__ = [
    "build_editable",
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


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> NoReturn:
    """An editable package stays in the build folder, where its libraries are not laid out."""
    raise SystemExit(
        "tutti-torch has no editable install. To compile only what has changed, run this each time:"
        " pip install -Cbuild-dir=build-pip ."
    )
