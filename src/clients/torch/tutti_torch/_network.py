"""This node's addresses, and which of another node's can be reached."""

from __future__ import annotations

import contextlib
import fcntl
import ipaddress
import socket
import struct
from pathlib import Path

_SIOCGIFADDR = 0x8915
_PROBE_SECONDS = 5


def ipv4_addresses() -> dict[str, str]:
    """Each with its interface."""
    found = {}
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # it has no IPv4 address
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("40s", name.encode()))
                found[socket.inet_ntoa(answer[20:24])] = name
    return found


def ipv6_addresses() -> dict[str, str]:
    """Those of global scope, each with its interface."""
    table = Path("/proc/net/if_inet6")
    rows = [line.split() for line in table.read_text().splitlines()] if table.exists() else []
    return {str(ipaddress.IPv6Address(int(row[0], 16))): row[5] for row in rows if row[3] == "00"}


def is_chosen(choice: str, interface: str) -> bool:
    """`choice` is a value of TUTTI_SOCKET_IFNAME, in which a mark holds for all later items."""
    excludes = is_exact = False
    matches: dict[bool, list[bool]] = {False: [], True: []}
    for item in choice.replace(",", " ").split():
        excludes |= item.startswith("^")
        is_exact |= item.removeprefix("^").startswith("=")
        if name := item.lstrip("^="):
            matches[excludes].append(interface == name if is_exact else interface.startswith(name))
    return not any(matches[True]) and any(matches[False] or [True])


def reach(addresses: list[str], port: int) -> tuple[str, str] | None:
    """The first of them that answers, and this node's address on the way there."""
    for address in addresses:
        with (
            contextlib.suppress(OSError),
            socket.create_connection((address, port), _PROBE_SECONDS) as connection,
        ):
            return address, connection.getsockname()[0]
    return None
