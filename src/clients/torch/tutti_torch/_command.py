"""The command `tutti`, whose program lies inside the package, beside its libraries."""

import os
import signal
import sys
from importlib import resources


def main() -> None:
    # Python ignores these, and `tutti exec` would pass that on.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(str(resources.files("tutti_torch") / "bin" / "tutti"), ["tutti", *sys.argv[1:]])
