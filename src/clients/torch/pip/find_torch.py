"""Prints the version, the headers' folder and the libraries' folder of the PyTorch to build for."""

import importlib.util
import os
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path


def describe_own() -> list[str]:
    """It does not import PyTorch, which is slow, and would load an installed tutti-torch."""
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        return []
    package = Path(spec.origin).parent
    version = runpy.run_path(str(package / "version.py"))["__version__"]
    headers = package / "include"
    if not (headers / "ATen").is_dir():  # as in conda's packages
        headers = Path(sysconfig.get_config_var("prefix")) / "include"
    return [version.partition("+")[0], str(headers), str(package / "lib")]


def describe() -> list[str]:
    """pip's build isolation hides the installed packages by two variables. The extension works
    only with the PyTorch that it was built for, so this looks behind them."""
    if found := describe_own():
        return found
    hiding = ("PYTHONPATH", "PYTHONNOUSERSITE")
    environment = {name: value for name, value in os.environ.items() if name not in hiding}
    command = [sys.executable, __file__, "--own"]
    return subprocess.check_output(command, env=environment, text=True).splitlines()


if __name__ == "__main__":
    for line in describe_own() if "--own" in sys.argv else describe():
        print(line)
