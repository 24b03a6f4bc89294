"""The parts of the manual that come from the stored figures."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

from . import table
from .environment import HERE, prepare
from .figures import Figures, RefusalError

STORE = Path("docs/figures/figures.json")


def _plot(figures: Figures, memory: str, folder: str) -> str:
    plain = figures.get(f"{memory}-plain")
    if not plain or not plain.series:
        return ""
    where = table.hardware(plain.machine, memory == "gpu")
    return f"\n\n![An allreduce's time and bandwidth on {where}]({folder}/{memory}.png)"


def _block(figures: Figures, memory: str) -> str:
    text = table.section(figures, memory == "gpu") or "Not measured yet."
    return text + _plot(figures, memory, "figures")


def regenerated(figures: Figures, root: Path) -> dict[Path, str]:
    """Each page, with new text between its marks."""
    blocks = {
        "README.md": {
            "headlines": table.headlines(figures) + _plot(figures, "gpu", "docs/figures")
        },
        "docs/performance.md": {memory: _block(figures, memory) for memory in ("gpu", "host")},
    }
    pages = {}
    for name, texts in blocks.items():
        page = (root / name).read_text(encoding="utf-8")
        for mark, text in texts.items():
            opening, closing = f"<!-- bench/compare: {mark} -->", "<!-- bench/compare: end -->"
            match = re.search(f"{opening}(.*?){closing}", page, re.DOTALL)
            if not match:
                raise RefusalError(f"{name} has lost its marks {opening} and {closing}")
            page = f"{page[: match.start(1)]}\n{text}\n{page[match.end(1) :]}"
        pages[root / name] = page
    return pages


def draw_plots(figures: Path) -> None:
    """Beside the file. It is another process, since it may need another Python."""
    python = sys.executable if importlib.util.find_spec("matplotlib") else prepare("python")
    command = [
        python,
        "-m",
        "comparison.plots",
        str(figures.resolve()),
        str(figures.resolve().parent),
    ]
    if subprocess.run(command, cwd=HERE.parent, check=False).returncode:
        raise RefusalError(f"the plots failed; the figures are in {figures}")
