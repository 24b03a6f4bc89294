"""Times all_reduce of CPU tensors and a DDP step, on Tutti and on Gloo, in the same processes.

Start it with torchrun, on any nodes. On one machine:

    GLOO_SOCKET_IFNAME=eth0 tests/nodes/cluster 2+2 tests/torch/without-mpi --torchrun \\
        bench/torch/nodes.py
"""

import argparse
import statistics

import torch
import torch.distributed as dist
from model import Model, Shape, make_text
from timing import Call, checked_all_reduce, time_calls

SHAPE = Shape(layers=4, width=256, heads=4, vocabulary=8192, positions=64)  # 21 MB of gradients


def ddp_step(group: dist.ProcessGroup) -> tuple[Call, torch.Tensor]:
    """With a gradient, after the steps in which DDP chooses its buckets."""
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(Model(SHAPE), process_group=group)
    text = make_text(SHAPE, dist.get_world_size(), 1, SHAPE.positions)[dist.get_rank()]

    @torch.no_grad()
    def descend() -> None:
        for parameter in model.parameters():
            parameter.sub_(parameter.grad, alpha=1e-3)

    def step() -> None:
        model.zero_grad()
        model(text).backward()
        descend()

    step()
    step()
    return step, model.module.positions.grad.clone()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--bytes", type=int, nargs="*", default=[1 << n for n in (10, 14, 18, 22, 26)]
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-ddp", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    dist.init_process_group("tutti")
    groups, ratios = [dist.group.WORLD, dist.new_group(backend="gloo")], []

    def say(line: str) -> None:
        if dist.get_rank() == 0:
            print(line, flush=True)

    def compare(name: str, calls: list[Call], repeats: int) -> None:
        tutti, gloo = time_calls(calls, repeats, options.rounds)
        ratios.append(gloo / tutti)
        say(f"| {name} | {tutti * 1e6:.0f} | {gloo * 1e6:.0f} | {ratios[-1]:.2f} |")

    say("| Case | Tutti, µs | Gloo, µs | Gloo / Tutti |")
    for size in options.bytes:
        calls = [checked_all_reduce(size, group) for group in groups]
        compare(f"all_reduce of {size} bytes", calls, max(1, min(10, (8 << 20) // size)))
    if not options.no_ddp:
        steps, gradients = zip(*map(ddp_step, groups), strict=True)
        torch.testing.assert_close(*gradients)
        compare("DDP step", list(steps), 1)
    say(f"geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
