"""Prints what the CUDA driver and the loader offer, as JSON.

It is a program of its own, so that the comparison never holds a GPU. Its argument names NCCL.
"""

import ctypes
import json
import sys
from pathlib import Path

MULTIPROCESSOR_COUNT = 16


def find_gpus() -> dict[str, object]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {"obstacle": "there is no CUDA driver"}
    count, first, multiprocessors = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    memory, name = ctypes.c_size_t(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return {"obstacle": "the CUDA driver sees no GPU"}
    driver.cuDeviceGet(ctypes.byref(first), 0)
    driver.cuDeviceGetName(name, len(name), first)
    driver.cuDeviceGetAttribute(ctypes.byref(multiprocessors), MULTIPROCESSOR_COUNT, first)
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), first)
    return {
        "count": count.value,
        "name": name.value.decode(),
        "multiprocessors": multiprocessors.value,
        "memory": memory.value,
    }


def find_nccl(name: str) -> dict[str, object]:
    version = ctypes.c_int()
    try:
        function = ctypes.CDLL(name).ncclGetVersion
    except (OSError, AttributeError):
        return {}
    function(ctypes.byref(version))
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            name = line.split(maxsplit=5)[5]
    return {"nccl": name, "nccl_version": version.value}


def has_cublas() -> bool:
    for name in ("libcublas.so.13", "libcublas.so.12", "libcublas.so"):
        try:
            ctypes.CDLL(name)
        except OSError:
            continue
        return True
    return False


if __name__ == "__main__":
    facts = find_gpus()
    if "obstacle" not in facts:
        facts.update(find_nccl(sys.argv[1]), has_cublas=has_cublas())
    print(json.dumps(facts))
