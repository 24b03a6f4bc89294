"""Sizes in bytes, as people write and read them."""

import re

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
UNITS = {"": 1, "k": KIB, "m": MIB, "g": GIB}


def size(text: str) -> int:
    """Reads 4096, 64M, 64MiB or 1.5 gb."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmg])i?)?b?\s*", text.lower())
    if not match:
        raise ValueError(text)
    return int(float(match[1]) * UNITS[match[2] or ""])


def show_size(count: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if count >= unit:
            return f"{count / unit:.4g} {name}"
    return f"{count} B"


def steps(first: int, last: int) -> list[int]:
    """In steps of 4x, and then `last` if they miss it."""
    sizes = []
    while first < last:
        sizes.append(first)
        first *= 4
    return [*sizes, last]
