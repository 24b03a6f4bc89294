"""Trains one model on several ranks, compares each step's loss with one process's, and times it.

On a GPU the ranks share the first one, so start an MPS daemon. For the backend "nccl", run this
under `tutti exec --`, or with the NCCL to be measured in LD_PRELOAD.
"""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path

import torch
import torch._dynamo  # the optimizers import it, which each fork would do again
import torch.distributed as dist
from forks import run_ranks
from model import SHAPES, Model, make_text
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh

TOLERANCES = {"exact": 1e-3, "bf16": 1e-2, "int8": 1e-2}
WARM_UP_STEPS = 2


def wrap(model: Model, method: str, device: torch.device, wire: str) -> nn.Module:
    if wire != "exact":
        import tutti_torch  # the other backends run without it
    if method == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
        if wire != "exact":
            model.register_comm_hook(None, tutti_torch.ddp_hook(wire))
    if method == "fsdp":
        mesh = init_device_mesh(device.type, (dist.get_world_size(),))
        for part in (*model.blocks, model):
            fsdp.fully_shard(part, mesh=mesh)
        if wire != "exact":
            tutti_torch.set_fsdp_wire(model, wire)
    return model


def train(method: str, options: argparse.Namespace) -> dict[str, list[float]]:
    device = torch.device("cuda:0" if options.device == "cuda" else "cpu")
    if options.device == "cuda":
        torch.cuda.set_device(device)
    shape = SHAPES[options.model]
    text = make_text(shape, options.steps, options.batch, options.length)
    text = text.chunk(dist.get_world_size(), dim=1)[dist.get_rank()].to(device)
    torch.manual_seed(0)
    with device:
        model = Model(shape)
    model = wrap(model, method, device, options.wire)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    losses, times = [], []
    for batch in text:
        start = time.perf_counter()
        loss = model(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # which waits for the step
        times.append(time.perf_counter() - start)
    return {"losses": losses, "times": times}


def report(label: str, results: list[dict[str, list[float]]], alone: list[float]) -> float:
    losses = torch.tensor([rank["losses"] for rank in results], dtype=torch.float64).mean(0)
    wanted = torch.tensor(alone[: len(losses)], dtype=torch.float64)
    error = ((losses - wanted) / wanted).abs().max().item()
    step = max(statistics.median(rank["times"][WARM_UP_STEPS:]) for rank in results)
    print(
        f"{label}: {step * 1e3:.1f} ms a step; loss {losses[0]:.4f} to {losses[-1]:.4f} in "
        f"{len(losses)} steps, at most {error:.1e} from one process's",
        flush=True,
    )
    return error


def losses_alone(options: argparse.Namespace) -> list[float]:
    setting = [options.model, options.device, options.batch, options.length]
    if options.reference and options.reference.exists():
        kept = json.loads(options.reference.read_text())
        if kept["setting"] == setting and len(kept["losses"]) >= options.steps:
            return kept["losses"]
    results = run_ranks("gloo", 1, options.timeout, lambda: train("none", options))
    if not results:
        sys.exit("the single process has failed")
    report("one process", results, results[0]["losses"])
    if options.reference:
        draft = options.reference.with_name(options.reference.name + ".draft")
        draft.write_text(json.dumps({"setting": setting, **results[0]}))
        draft.replace(options.reference)
    return results[0]["losses"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--backend", default="tutti")
    add("--ranks", type=int, nargs="+", default=[2, 4])
    add(
        "--methods",
        nargs="+",
        choices=["ddp", "fsdp", "none"],
        default=["ddp", "fsdp"],
        help="fsdp is fully_shard; none shares no gradients, and so must fail",
    )
    add("--wire", choices=TOLERANCES, default="exact", help="of the gradients; only for tutti")
    add("--device", choices=["cpu", "cuda"], default="cuda")
    add("--model", choices=SHAPES, default="gpt2")
    add("--steps", type=int, default=50)
    add("--batch", type=int, default=8, help="sequences a step, over all ranks")
    add("--length", type=int, default=128)
    add("--nccl-ctas", type=int, help="NCCL's thread blocks, over all ranks")
    add("--reference", type=Path, help="keeps the single process's losses between runs")
    add("--timeout", type=float, default=600, help="seconds for one number of ranks")
    options = parser.parse_args()
    if options.steps <= WARM_UP_STEPS or any(options.batch % ranks for ranks in options.ranks):
        parser.error(f"it needs over {WARM_UP_STEPS} steps, and a batch that the ranks divide")
    return options


def main() -> None:
    options = parse_options()
    alone, is_good = losses_alone(options), True
    for ranks in options.ranks:
        if options.nccl_ctas:
            blocks = str(options.nccl_ctas // ranks)
            os.environ.update(NCCL_MIN_CTAS=blocks, NCCL_MAX_CTAS=blocks)

        def work() -> list[bool]:
            """It reports at once, so that a later method's failure loses nothing."""
            outcomes = []
            for method in options.methods:
                results = [None] * dist.get_world_size()
                dist.all_gather_object(results, train(method, options))
                if dist.get_rank() == 0:
                    label = f"{options.backend}, {method}, {len(results)} ranks"
                    label += f", {options.wire}" if options.wire != "exact" else ""
                    outcomes.append(report(label, results, alone) <= TOLERANCES[options.wire])
            return outcomes

        outcomes = run_ranks(options.backend, ranks, options.timeout, work)
        if not outcomes:
            print(f"{options.backend}, {ranks} ranks: a rank has failed", flush=True)
        is_good &= bool(outcomes) and all(outcomes[0])
    sys.exit(0 if is_good else f"not every loss is within {TOLERANCES[options.wire]:.1%}")


if __name__ == "__main__":
    main()
