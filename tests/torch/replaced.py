"""Jobs that ask for PyTorch's own backends, for tests/torch/exec: replaced.py gloo|nccl|kept"""

import sys

import torch
import torch.distributed as dist
from support import raises
from torch.distributed.device_mesh import init_device_mesh


def backend_of(group: dist.ProcessGroup | None, device: str = "cpu") -> str:
    return (group or dist.group.WORLD)._get_backend(torch.device(device)).name()


def sums(group: dist.ProcessGroup | None) -> None:
    tensor = torch.ones(3)
    dist.all_reduce(tensor, group=group)
    assert backend_of(group) == "tutti" and tensor.tolist() == [dist.get_world_size(group)] * 3


def gloo() -> None:
    dist.init_process_group("gloo")
    sums(None)
    assert dist.get_backend() == dist.group.WORLD._get_backend_name() == "gloo"
    assert dist.get_backend_config() == str(dist.BackendConfig("gloo"))
    for asked, name in ((None, "gloo"), ("GLOO", "gloo"), ("cpu:gloo",) * 2, ("tutti",) * 2):
        group = dist.new_group(backend=asked)
        sums(group)
        assert dist.get_backend(group) == name
    sums(dist.new_group(backend="undefined"))
    sums(dist.new_group(pg_options=dist.ProcessGroupGloo._Options()))
    sums(init_device_mesh("cpu", (2, 1)).get_group(0))
    first = dist.new_group([0])
    if dist.get_rank() == 0:
        sums(first)

    # There is no such GPU, so a communicator on it would fail.
    bound = dist.new_group(device_id=torch.device("cuda", 99))
    sums(bound)
    assert bound.bound_device_id == torch.device("cuda", 99)

    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))(torch.ones(2)).sum().backward()
    last = dist.new_group()
    with raises(dist.DistBackendError, "TUTTI_ERR_MISMATCH"):
        dist.all_reduce(torch.ones(1 + dist.get_rank()), group=last)


def nccl() -> None:
    dist.init_process_group("cpu:gloo,cuda:nccl", store=dist.HashStore(), rank=0, world_size=1)
    sums(None)
    assert backend_of(None, "cuda") == "tutti" and dist.get_backend() == "cpu:gloo,cuda:nccl"
    group = dist.new_group(backend="nccl")
    assert backend_of(group, "cuda") == "tutti" and dist.get_backend(group) == "nccl"
    assert group._device_types == [torch.device("cuda")]


def kept() -> None:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    assert backend_of(None) == "gloo"


{"gloo": gloo, "nccl": nccl, "kept": kept}[sys.argv[1]]()
dist.destroy_process_group()
