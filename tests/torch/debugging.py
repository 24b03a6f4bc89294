"""What PyTorch's debugging tools see of a group."""

import copy
import json
import os
import pickle
from typing import Any

import torch
import torch.distributed as dist
from support import TIMEOUT, World, own_group, store_barrier

c10d = torch._C._distributed_c10d


def test_name_options_and_sequence_numbers(world: World) -> None:
    with own_group() as group:
        assert group.name() == group._get_backend_name() == "tutti"
        options = copy.deepcopy(group._get_backend(world.device).options)
        assert (options.backend, options._timeout) == ("tutti", TIMEOUT)
        assert options.group_name == group.group_name
        assert options.global_ranks_in_group == list(world.ranks)
        for number in range(3):
            assert group._get_sequence_number_for_group() == number
            dist.all_reduce(world.poison(1), group=group)


def test_the_profiler(world: World) -> None:
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        dist.all_reduce(world.poison(2, 3), async_op=True).wait()
    [event] = [each for each in profile.events() if each.name == "tutti:all_reduce"]
    assert event.input_shapes == [[2, 3]]


def test_the_flight_recorder(world: World) -> None:
    """Rank 0 looks while the others have yet to make the second call."""
    world.need(world.device.type == "cpu", "CPU tensors")

    def entries(trace: dict[str, Any]) -> list[dict[str, Any]]:
        listed = trace.get("entries", [])
        return [each for each in listed if each["process_group"][0] == group.group_name]

    os.environ["TORCH_FR_BUFFER_SIZE"] = "100"
    with own_group() as group:
        dist.all_reduce(world.poison(2, 3), group=group)
        if world.rank != 0:
            store_barrier("dumped", world)
        work = dist.all_reduce(world.poison(4, dtype=torch.int64), group=group, async_op=True)
        if world.rank == 0:
            whole = pickle.loads(c10d._dump_fr_trace())
            active = json.loads(c10d._dump_fr_trace_json(onlyActive=True))
            store_barrier("dumped", world)
            first, second = entries(whole)
            assert first["profiling_name"] == "tutti:all_reduce"
            assert (first["input_sizes"], first["retired"]) == ([[2, 3]], True)
            assert (second["output_dtypes"], second["retired"]) == (["Long"], False)
            assert second["collective_seq_id"] == first["collective_seq_id"] + 1
            assert "test_the_flight_recorder" in [frame["name"] for frame in first["frames"]]
            assert whole["pg_config"][group.group_name]["ranks"] == str(list(world.ranks))
            assert [each["record_id"] for each in entries(active)] == [second["record_id"]]
        assert work.get_future_result().wait() == c10d.WorkResult.SUCCESS.value
    del os.environ["TORCH_FR_BUFFER_SIZE"]
