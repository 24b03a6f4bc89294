"""Sizes in bytes, as people write and read them."""

import re

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
UNITS = {"": 1, "k": KIB, "m": MIB, "g": GIB, "t": 1 << 40}
SIZE = re.compile(
    r"\+?(?:(?P<hex>0x[0-9a-f]+)|(?P<digits>\d+\.?\d*|\.\d+)(?P<exponent>e[+-]?\d+)?)"
    r"\s*(?:(?P<unit>[kmgt])(?:i?b)?|b|bytes)?",
    re.ASCII,
)


def size(text: str) -> int:
    """Reads 4096, 64M, 64MiB or 1.5 gb, as parse_size in src/base/parse.c does."""
    word = re.sub(r"^([\"'])(.*)\1$", r"\2", text.strip()).strip()
    match = SIZE.fullmatch(word.lower())
    if not match:
        raise ValueError(text)
    digits, exponent, unit = (match[name] or "" for name in ("digits", "exponent", "unit"))
    number = int(match["hex"], 16) if match["hex"] else float(digits + exponent)
    is_ambiguous = "." in digits and not exponent and not unit  # 4.096 may mean four thousand
    if is_ambiguous or number * UNITS[unit] >= 1 << 62:
        raise ValueError(text)
    return int(number * UNITS[unit])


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
