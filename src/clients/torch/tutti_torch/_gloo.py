"""Connects a communicator's ranks with Gloo, for gloo_transport.cpp, without PyTorch's store."""

from __future__ import annotations

import concurrent.futures
import hmac
import ipaddress
import json
import os
import socket
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from . import _network

_Allgather = Callable[[Any], list[Any]]

# It only ends the thread of a creation that has failed.
_GLOO_TIMEOUT = timedelta(hours=1)
_ADVICE = "set GLOO_SOCKET_IFNAME or TUTTI_SOCKET_IFNAME to an interface that joins the nodes"


def _usable_addresses(nodes: list[int], allgather: _Allgather) -> list[list[str]]:
    """Each rank's, of one family. One that two nodes have, as Docker's bridge, joins no nodes."""
    choice = os.environ.get("TUTTI_SOCKET_IFNAME", "")
    for find in (_network.ipv4_addresses, _network.ipv6_addresses):
        offers = allgather(
            [each for each, name in find().items() if _network.is_chosen(choice, name)]
        )
        holders: dict[str, set[int]] = {}
        for node, offer in zip(nodes, offers, strict=True):
            for address in offer:
                holders.setdefault(address, set()).add(node)
        is_alone = len(set(nodes)) == 1
        usable = {
            address
            for address, held_by in holders.items()
            if len(held_by) == 1 and ipaddress.ip_address(address).is_loopback == is_alone
        }
        offers = [[address for address in offer if address in usable] for offer in offers]
        if all(offers):
            return offers
    raise dist.DistNetworkError(f"a node has no address of its own; {_ADVICE}")


def _choose_address(rank: int, nodes: list[int], allgather: _Allgather) -> str:
    """Of several, the one from which this rank reaches the next node. Host names play no part."""
    offers = _usable_addresses(nodes, allgather)
    own = offers[rank]
    if all(len(offer) == 1 for offer in offers):
        return own[0]
    family = socket.AF_INET6 if ":" in own[0] else socket.AF_INET
    target = nodes.index((nodes[rank] + 1) % (max(nodes) + 1))
    with socket.create_server(("", 0), family=family, backlog=len(nodes)) as listener:
        ports = allgather(listener.getsockname()[1])
        path = _network.reach(offers[target], ports[target])
        if not path:
            raise dist.DistNetworkError(f"rank {target} answers on none of {offers[target]}")
        allgather(None)  # the others may still need the listener
    return path[1] if path[1] in own else own[0]


def _make_devices(rank: int, nodes: list[int], allgather: _Allgather) -> list[Any]:
    """As many on each rank."""
    create = dist.ProcessGroupGloo.create_device
    names = [name for name in os.environ.get("GLOO_SOCKET_IFNAME", "").split(",") if name]
    count = min(allgather(len(names)))
    address = "" if count else _choose_address(rank, nodes, allgather)
    if names:
        return [create(interface=name, lazy_init=False) for name in names[: count or 1]]
    return [create(hostname=address, lazy_init=False)]


def _start_gloo(
    store: dist.Store, rank: int, size: int, devices: list[Any]
) -> concurrent.futures.Future[dist.ProcessGroupGloo]:
    """On a thread, since nothing can interrupt it."""
    gloo: Any = dist.ProcessGroupGloo  # whose stubs differ between versions
    options = gloo._Options()
    options._devices, options._timeout = devices, _GLOO_TIMEOUT
    options._threads = 0  # which only collectives use
    made: concurrent.futures.Future[dist.ProcessGroupGloo] = concurrent.futures.Future()

    def make() -> None:
        try:
            made.set_result(gloo(store, rank, size, options))
        except Exception as error:
            made.set_exception(dist.DistNetworkError(f"rank {rank}: {error}; {_ADVICE}"))

    threading.Thread(target=make, name="tutti-gloo", daemon=True).start()
    return made


def _secrets(rank: int, allgather: _Allgather) -> list[int]:
    """For each rank: of what it sends to this one, and of what it receives from this one."""
    keys = [bytes.fromhex(key) for key in allgather(os.urandom(16).hex())]

    def secret(sender: int, receiver: int) -> int:
        digest = hmac.digest(keys[sender], str(receiver).encode(), "sha256")
        return int.from_bytes(digest[:8], "little")

    return [each for peer in range(len(keys)) for each in (secret(peer, rank), secret(rank, peer))]


def connect(
    rank: int, nodes: list[int], seconds: float, allgather_text: Callable[[str], list[str]]
) -> tuple[dist.ProcessGroupGloo, int, list[int]]:
    """Collective. Also gives the number of interfaces, and the secrets.

    If a rank raises, the allgathers do.
    """

    def allgather(mine: Any) -> list[Any]:
        return [json.loads(each) for each in allgather_text(json.dumps(mine))]

    if not dist.is_gloo_available():
        raise dist.DistBackendError("this PyTorch lacks it, so start the job with mpirun")
    devices = _make_devices(rank, nodes, allgather)
    store, shared, waited = dist.HashStore(), set(), 0.0
    made = _start_gloo(store, rank, len(nodes), devices)
    while True:
        pause = min(0.001 + waited / 8, 0.1)
        concurrent.futures.wait([made], pause)
        waited += pause
        gloo = made.result() if made.done() else None
        fresh = {key: store.get(key).hex() for key in store.list_keys() if key not in shared}
        states = allgather([gloo is not None, fresh])
        late = [each for each, (is_connected, _) in enumerate(states) if not is_connected]
        if gloo is not None and not late:
            return gloo, len(devices), _secrets(rank, allgather)
        if waited > seconds:
            raise dist.DistNetworkError(f"ranks {late} have not connected in time; {_ADVICE}")
        for _, values in states:
            for key, value in values.items():
                store.set(key, bytes.fromhex(value))  # type: ignore[arg-type]
                shared.add(key)
