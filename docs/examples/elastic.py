"""Data-parallel training that goes on without a killed rank, and takes in its replacement.

torchrun --nproc-per-node 4 --no-python \\
    sh -c 'python elastic.py job || { [ $? = 137 ] && python elastic.py job --join; }'
"""

import argparse
import hashlib
import os

import torch
import torch.distributed as dist
import tutti_torch
from torch import nn
from torch.optim.lr_scheduler import StepLR


def build(device: str) -> tuple[nn.Module, torch.optim.Adam, StepLR]:
    torch.manual_seed(0)
    layers = [nn.Linear(32, 127), nn.Tanh(), nn.Linear(127, 255), nn.Tanh(), nn.Linear(255, 1)]
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    return model, optimizer, StepLR(optimizer, 10, 0.99)


def loss_of(model: nn.Module, device: str, step: int, rank: int) -> torch.Tensor:
    """A step may come again, with other ranks. So its number and the rank choose the data."""
    data = torch.Generator().manual_seed(step * 1000 + rank)
    inputs = torch.randn(64, 32, generator=data).to(device)
    return nn.functional.mse_loss(model(inputs), inputs[:, :4].sum(1, keepdim=True))


def digest_of(model: nn.Module) -> str:
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    return hashlib.sha256(bytes(weights.view(torch.uint8).tolist())).hexdigest()[:16]


def train(device: str, steps: int, directory: str) -> tuple[str, dict[int, int]]:
    model, optimizer, schedule = build(device)
    elastic = tutti_torch.Elastic(model, optimizer, schedule, steps=steps, directory=directory)
    for step in elastic:
        optimizer.zero_grad()
        loss_of(model, device, step, dist.get_rank()).backward()
        if elastic.average_gradients():
            optimizer.step()
            schedule.step()
    return digest_of(model), elastic.sizes


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", help="where a replacement finds the job")
    parser.add_argument("--join", action="store_true", help="be a replacement")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=5000)
    options = parser.parse_args()

    if not options.join:
        dist.init_process_group("tutti")
    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    weights, sizes = train(options.device, options.steps, options.directory)
    print(f"rank {dist.get_rank()}: weights {weights}, sizes {sizes}\n", end="", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
