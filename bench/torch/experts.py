"""Times dispatch and combine, or a training step of layers that use them, against the same work on
all_to_all_single. Ranks that share a GPU need MPS, and NCCL then NCCL_MULTI_RANK_GPU_ENABLE=1."""

import argparse
import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import tutti_torch
from forks import run_ranks
from timing import Call, time_calls
from torch import Tensor

ALIGNMENT = 16
# Gives the results for padded runs of rows, from the rows and the runs' lengths.
Experts = Callable[[Tensor, Tensor], Tensor]


def padded(counts: Tensor) -> Tensor:
    return (counts + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, got: list[int], sent: list[int], group: object) -> Tensor:
        ctx.back = sent, got, group
        arrived = rows.new_empty(sum(got), rows.shape[1])
        dist.all_to_all_single(arrived, rows.contiguous(), got, sent, group)
        return arrived

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return Exchange.apply(gradient, *ctx.back), None, None, None


class Job:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.rank, self.ranks = options, dist.get_rank(), dist.get_world_size()
        self.device, self.local = torch.device(options.device), options.experts // self.ranks
        self.on_gpu = self.device.type == "cuda"
        if self.on_gpu:
            torch.cuda.set_device(self.rank % torch.cuda.device_count())
        self.other = dist.new_group(backend=options.against)
        torch.manual_seed(self.rank)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=torch.bfloat16)

    def choose(self, tokens: int, is_skewed: bool) -> Tensor:
        """If it is skewed, half of each token's choices are on rank 0. With two ranks, 3 in 4."""
        scores, k = (
            torch.rand(tokens, self.options.experts, device=self.device),
            self.options.choices,
        )
        if not is_skewed:
            return scores.topk(k).indices
        hot = k // 2 if self.ranks > 2 else 3 * k // 4
        first, rest = scores[:, : self.local].topk(hot), scores[:, self.local :].topk(k - hot)
        return torch.cat([first.indices, rest.indices + self.local], 1)

    def capacity(self, chosen: Tensor) -> int:
        rows = torch.bincount(chosen.flatten() // self.local, minlength=self.ranks).cpu()
        dist.all_reduce(rows)
        return int(rows[self.rank]) + self.local * ALIGNMENT

    def native(
        self, x: Tensor, chosen: Tensor, weights: Tensor, capacity: int, experts: Experts | None
    ) -> Tensor:
        rows, counts, plan = tutti_torch.dispatch(
            x,
            chosen,
            self.options.experts,
            capacity,
            alignment=ALIGNMENT if experts else 1,
            max_tokens=len(x),
        )
        return tutti_torch.combine(
            experts(rows, padded(counts)) if experts else rows, weights, plan
        )

    def by_expert(self, arrived: Tensor, counts: Tensor, experts: Experts) -> Tensor:
        """The rows come by source rank, and `counts` is ranks x experts."""
        runs, flat = padded(counts.sum(0)), counts.flatten()
        shifts = (
            (runs.cumsum(0) - runs + counts.cumsum(0) - counts).flatten() - flat.cumsum(0) + flat
        )
        places = shifts.repeat_interleave(flat, output_size=len(arrived))
        places += torch.arange(len(arrived), device=self.device)
        rows = arrived.new_zeros(len(arrived) + self.local * ALIGNMENT, arrived.shape[1])
        return experts(rows.index_copy_(0, places, arrived), runs).index_select(0, places)

    def usual(
        self, x: Tensor, chosen: Tensor, weights: Tensor, capacity: int, experts: Experts | None
    ) -> Tensor:
        order = chosen.flatten().argsort(stable=True)
        mine = order.new_zeros(self.options.experts)
        mine.scatter_add_(0, chosen.flatten(), torch.ones_like(order))
        theirs = torch.empty_like(mine)
        dist.all_to_all_single(theirs, mine, group=self.other)
        sent, got = torch.stack([mine, theirs]).view(2, self.ranks, -1).sum(2).tolist()
        rows = Exchange.apply(x[order // chosen.shape[1]], got, sent, self.other)
        rows = self.by_expert(rows, theirs.view(self.ranks, -1), experts) if experts else rows
        rows = Exchange.apply(rows, sent, got, self.other).index_select(0, order.argsort())
        return torch.bmm(weights[:, None], rows.view(*chosen.shape, -1))[:, 0]

    def time(self, calls: list[Call], repeats: int) -> list[float]:
        def repeated(call: Call) -> None:
            for _ in range(repeats):
                call()
            if self.on_gpu:
                torch.cuda.synchronize()

        batches = [functools.partial(repeated, call) for call in calls]
        return [seconds / repeats * 1e6 for seconds in time_calls(batches, 1, 5)]

    def graph_of(self, call: Call) -> Call:
        """On a CPU there are no graphs, so those columns repeat the eager call."""
        if not self.on_gpu:
            return call
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            call()
        return graph.replay

    def layer_row(self, tokens: int, is_skewed: bool) -> str:
        """The copy reads and writes as many bytes as the two calls must."""
        x, chosen = self.normal(tokens, self.options.width), self.choose(tokens, is_skewed)
        inputs = x, chosen, self.normal(*chosen.shape).softmax(1), self.capacity(chosen), None
        usual, native = (functools.partial(each, *inputs) for each in (self.usual, self.native))
        assert all((each() - x).abs().max() < 0.2 for each in (usual, native)), "a wrong result"
        source, target = x.new_zeros(2, tokens + chosen.numel(), x.shape[1])
        calls = [usual, native, self.graph_of(native), lambda: target.copy_(source)]
        times = other, eager, graph, copy = self.time(calls, max(2, 2560 // tokens))
        ratios = f"{other / eager:.1f} | {other / graph:.1f} | {graph / copy:.2f}"
        return " | ".join(f"{each:.0f}" for each in times) + f" | {ratios}"

    def trainer(self, layer: Callable[..., Tensor], tokens: int, is_skewed: bool) -> Call:
        """Four layers with fixed choices, so that both models do the same work."""
        torch.manual_seed(self.rank)
        width, hidden = self.options.width, self.options.hidden
        inputs, choices = (
            self.normal(tokens, width),
            [self.choose(tokens, is_skewed) for _ in range(4)],
        )
        capacities = [self.capacity(chosen) for chosen in choices]
        shapes = (
            (width, self.options.choices),
            (self.local, width, hidden),
            (self.local, hidden, width),
        )
        model = [
            [self.normal(*each).div_(each[-2] ** 0.5).requires_grad_() for each in shapes]
            for _ in choices
        ]
        parameters = list(itertools.chain(*model))

        def experts(up: Tensor, down: Tensor, rows: Tensor, runs: Tensor) -> Tensor:
            ends = runs.cumsum(0, dtype=torch.int32)
            return torch._grouped_mm(torch._grouped_mm(rows, up, ends).relu(), down, ends)

        def step() -> Tensor:
            x = inputs
            for (gate, up, down), chosen, capacity in zip(model, choices, capacities, strict=True):
                weights = (x @ gate).softmax(1)
                x = x + layer(x, chosen, weights, capacity, functools.partial(experts, up, down))
            loss = x.float().square().mean()
            gradients = torch.autograd.grad(loss, parameters)
            with torch.no_grad():
                torch._foreach_add_(parameters, gradients, alpha=-1)
            return loss.detach()

        return step

    def training_row(self, tokens: int, is_skewed: bool) -> str:
        steps = [self.trainer(each, tokens, is_skewed) for each in (self.usual, self.native)]
        other, own = self.time(steps, 1)
        losses = [float(step()) for step in steps]
        return f"{other:.0f} | {own:.0f} | {other / own:.2f} | {losses[0]:.5f} | {losses[1]:.5f}"


def measure(options: argparse.Namespace) -> None:
    job = Job(options)
    for tokens, routing in itertools.product(options.tokens, options.routing):
        row = (job.training_row if options.train else job.layer_row)(tokens, routing == "skewed")
        if job.rank == 0:
            print(f"| {job.ranks} | {tokens} | {routing} | {row} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--against", default="nccl", help="the backend of all_to_all_single")
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--tokens", type=int, nargs="+", default=[128, 4096])
    parser.add_argument(
        "--routing", nargs="+", choices=["even", "skewed"], default=["even", "skewed"]
    )
    for name, default in {"width": 7168, "experts": 256, "choices": 8, "hidden": 128}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    columns = (
        "Ratio | Their loss | Our loss"
        if options.train
        else "In a graph, µs | Copy, µs | Ratio | In a graph | Graph / copy"
    )
    print(
        f"| Ranks | Tokens | Routing | {options.against}, µs | Tutti, µs | {columns} |", flush=True
    )
    for ranks in options.ranks:
        if not run_ranks("tutti", ranks, 120, lambda: measure(options)):
            sys.exit("a rank has failed")


if __name__ == "__main__":
    main()
