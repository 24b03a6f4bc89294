"""Trains a small byte-level language model with DDP, exactly and with a lossy wire.

It prints each run's final loss, and fails if they are over 1% apart. On a GPU the ranks share the
first one, so start an MPS daemon.
"""

import argparse
import math
import statistics
import sys
import time
from pathlib import Path

import torch
import torch._dynamo  # the optimizers import it, which each fork would do again
import torch.distributed as dist
import tutti_torch
from forks import run_ranks
from model import Model, Shape
from torch import Tensor, nn

SHAPE = Shape(layers=2, width=128, heads=4, vocabulary=256, positions=64)
TOLERANCE = 0.01
WARM_UP_STEPS = 50


def sample(text: Tensor, *shape: int) -> Tensor:
    """Sequences from random places: other ones on each rank, and the same in each run."""
    draw = torch.Generator().manual_seed(dist.get_rank())
    starts = torch.randint(len(text) - SHAPE.positions, (*shape, 1), generator=draw)
    return text[starts + torch.arange(SHAPE.positions + 1)].long()


def train(text: Tensor, wire: str, options: argparse.Namespace) -> list[float]:
    """Gives the mean loss of the last tenth of the steps, that on held-out text, and the time."""
    start = time.perf_counter()
    device = torch.device("cuda:0" if options.device == "cuda" else "cpu")
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model(SHAPE).to(device))
    if wire != "exact":
        model.register_comm_hook(None, tutti_torch.ddp_hook(wire))
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True)
    seen = len(text) * 9 // 10
    losses = []
    for step, batch in enumerate(sample(text[:seen], options.steps, options.batch).to(device)):
        decay = (1 + math.cos(math.pi * step / options.steps)) / 2
        optimizer.param_groups[0]["lr"] = 2e-3 * min(1, (step + 1) / WARM_UP_STEPS) * decay
        loss = model(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    with torch.no_grad():
        held_out = model.module(sample(text[seen:], 256).to(device)).item()
    last = torch.stack(losses[len(losses) * 9 // 10 :]).mean().item()
    return [last, held_out, time.perf_counter() - start]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", type=Path, nargs="+", help="files of text, of which the last tenth is held out")
    add("--wire", choices=["bf16", "int8"], default="int8")
    add("--ranks", type=int, default=4)
    add("--device", choices=["cpu", "cuda"], default="cuda")
    add("--steps", type=int, default=500)
    add("--batch", type=int, default=8, help="sequences a step, on each rank")
    add("--timeout", type=float, default=1800, help="seconds for both runs")
    options = parser.parse_args()
    try:
        data = bytearray(b"".join(path.read_bytes() for path in options.text))
    except OSError as error:
        parser.error(str(error))
    if len(data) < 10_000 or min(options.ranks, options.steps, options.batch) < 1:
        parser.error("it needs 10,000 bytes of text, and at least one rank, step and sequence")
    text, wires = torch.frombuffer(data, dtype=torch.uint8), ["exact", options.wire]

    results = run_ranks(
        "tutti", options.ranks, options.timeout, lambda: [train(text, w, options) for w in wires]
    )
    if not results:
        sys.exit("a rank has failed")
    exact, lossy = (
        [statistics.fmean(figures) for figures in zip(*run, strict=True)]
        for run in zip(*results, strict=True)
    )
    print(f"{len(data)} bytes, {options.ranks} ranks, {options.steps} steps")
    for wire, (last, held_out, seconds) in zip(wires, (exact, lossy), strict=True):
        print(f"{wire}: final loss {last:.4f}, on held-out text {held_out:.4f}, in {seconds:.1f} s")
    gaps = [lossy[i] / exact[i] - 1 for i in range(2)]
    print(f"{options.wire} against exact: {gaps[0]:+.2%}, on held-out text {gaps[1]:+.2%}")
    if not all(abs(gap) <= TOLERANCE for gap in gaps):
        sys.exit(f"the losses are over {TOLERANCE:.0%} apart")


if __name__ == "__main__":
    main()
