"""Data-parallel training on Tutti. The weights' bits do not depend on DDP's bucket size.

mpirun -np 3 python ddp.py --bucket-mb 0.01 25
torchrun --nproc-per-node 3 ddp.py --device cuda
"""

import argparse
import hashlib
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def train(device: torch.device, bucket_mb: float) -> str:
    torch.manual_seed(0)
    layers = [nn.Linear(32, 127), nn.Tanh(), nn.Linear(127, 255), nn.Tanh(), nn.Linear(255, 1)]
    model = DistributedDataParallel(nn.Sequential(*layers).to(device), bucket_cap_mb=bucket_mb)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    data = torch.Generator().manual_seed(dist.get_rank())
    losses = []
    for _ in range(30):
        inputs = torch.randn(64, 32, generator=data).to(device)
        loss = nn.functional.mse_loss(model(inputs), inputs[:, :4].sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())

    ends = torch.stack([losses[0], losses[-1]])
    dist.all_reduce(ends, dist.ReduceOp.AVG)
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    digest = hashlib.sha256(bytes(weights.view(torch.uint8).tolist())).hexdigest()
    return f"loss {ends[0]:.3f} to {ends[1]:.3f}, weights {digest[:16]}"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--bucket-mb", type=float, nargs="+", default=[25])
    options = parser.parse_args()

    dist.init_process_group("tutti")
    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    for bucket_mb in options.bucket_mb:
        result = train(torch.device(options.device), bucket_mb)
        print(f"rank {dist.get_rank()}, buckets of {bucket_mb} MB: {result}\n", end="", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
