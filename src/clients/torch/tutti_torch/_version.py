"""Refuses a PyTorch that the extension was not built for, and says what to type."""

from __future__ import annotations

import functools
import json
import shlex
import sys
from importlib import metadata, resources
from pathlib import Path
from urllib.parse import unquote, urlparse

import torch


def _source() -> str | None:
    """What pip built the package from, if it could do so again."""
    try:
        origin = json.loads(metadata.distribution("tutti-torch").read_text("direct_url.json") or "")
    except (metadata.PackageNotFoundError, ValueError):
        return None
    url: str = origin["url"]
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    path = unquote(urlparse(url).path)
    if path.endswith(".whl"):
        return None
    if url.startswith("file:"):
        return path if Path(path).exists() else None
    return url


@functools.cache
def check_version() -> None:
    built_for = (resources.files("tutti_torch") / "torch-version").read_text().strip()
    running = torch.__version__.partition("+")[0]
    if running == built_for:
        return
    source = _source()
    install = "-m pip install --force-reinstall --no-deps --no-cache-dir"
    raise ImportError(
        f"tutti-torch was built for PyTorch {built_for}, but this is {running}. To build it again,"
        f" run{'' if source else ' in the folder of its source'}:\n"
        f"    {shlex.quote(sys.executable)} {install} {shlex.quote(source or '.')}"
    )
