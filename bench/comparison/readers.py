"""Turns the output of tutti-perf and nccl-tests into points, but for those with wrong values."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .figures import Point
from .plan import Case
from .sizes import show_size

VERSION_NOISE = r"Version:|\bv(?=\d)|\(R\)|Library|for Linux\* OS"


@dataclass
class Reading:
    is_finished: bool = False
    points: list[Point] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    peer: str = ""
    bytes_per_rank: int | None = None

    def take(self, point: Point, wrong: dict[str, object]) -> None:
        culprits = " and ".join(name for name, count in wrong.items() if count != 0)
        if culprits:
            self.faults.append(f"wrong values from {culprits} at {show_size(point.size)}")
        else:
            self.points.append(point)


def _peer_name(document: dict[str, Any], case: Case) -> str:
    peer = document.get("peer")
    if not peer or peer["name"] == "copy":
        return "copy" if peer else ""
    remark = case.mpi.remark if case.mpi else ""
    return " ".join(re.sub(VERSION_NOISE, "", f"{peer['version']} {remark}").split())


def _rounded(time: float | None) -> float | None:
    return None if time is None else float(f"{time:.5g}")


def _drawn(result: dict[str, Any], place: str) -> str:
    offsets, group = (result["send_offset"], result["recv_offset"]), result["aggregated_iterations"]
    parts = (
        f"{result['type']} {result['collective']}",
        "" if result["redop"] == "none" else result["redop"],
        "in place" if place == "in_place" else "",
        f"offsets {offsets[0]} and {offsets[1]}" if any(offsets) else "",
        f"groups of {group}" if group > 1 else "",
    )
    return ", ".join(filter(None, parts))


def read_perf(path: Path, case: Case) -> Reading:
    try:
        document = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):  # not begun, or in the middle of a row
        return Reading()
    held = document["tutti"]["gpu_bytes"] or document["tutti"]["host_bytes"]
    reading = Reading("end_time" in document, peer=_peer_name(document, case), bytes_per_rank=held)
    ranks = len(document["config"]["devices"])
    if ranks != case.ranks:
        reading.faults.append(f"it ran as {ranks} rank(s); is tutti-perf built for this MPI?")
        return reading
    for result in document["results"]:
        place = "out_of_place" if result["out_of_place"]["time"] is not None else "in_place"
        ours, theirs = result[place], result.get("peer", {}).get(place, {})
        point = Point(
            size=result["size"],
            tutti=_rounded(ours["time"]),
            peer=_rounded(theirs.get("time")),
            setting=theirs.get("setting"),
            tutti_products=_rounded(ours.get("matmul_time")),
            peer_products=_rounded(theirs.get("matmul_time")),
            bytes_in_use=None if theirs else result["bytes_in_use"],
            drawn=_drawn(result, place) if "collective" in result else None,
        )
        has_values = theirs and reading.peer != "copy"
        reading.take(
            point, {"Tutti": ours["nwrong"], reading.peer: theirs["nwrong"] if has_values else 0}
        )
    return reading


def read_nccl_tests(output: str, case: Case) -> Reading:
    reading = Reading("# Out of bounds values" in output, peer=case.peer)
    ranks = len(set(re.findall(r"^#\s+rank\s+(\d+)", output, re.IGNORECASE | re.MULTILINE)))
    if reading.is_finished and ranks != case.ranks:
        reading.faults.append(f"it ran as {ranks} rank(s); is nccl-tests built for this MPI?")
        return reading
    # The size, four columns that describe the call, and then the time and errors out of place.
    for size, time, wrong in re.findall(
        r"^ *(\d+)(?: +\S+){4} +([\d.e+]+)(?: +\S+){2} +(\S+)", output, re.MULTILINE
    ):
        if case.peer:
            point = Point(int(size), peer=float(time), setting=case.setting)
        else:
            point = Point(int(size), tutti=float(time))
        reading.take(point, {case.peer or "Tutti": wrong != "0"})
    return reading
