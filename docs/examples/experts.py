"""Expert-parallel training on Tutti: each rank holds four experts, and a token chooses two.

mpirun -np 3 python experts.py
torchrun --nproc-per-node 3 experts.py --device cuda
"""

import argparse
import os

import torch
import torch.distributed as dist
import tutti_torch
from torch import Tensor, nn

WIDTH, TOKENS, LOCAL_EXPERTS, CHOICES = 16, 64, 4, 2


class Mixture(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)  # all ranks have the same router
        self.router = nn.Linear(WIDTH, LOCAL_EXPERTS * dist.get_world_size())
        torch.manual_seed(1 + dist.get_rank())
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH))
            for _ in range(LOCAL_EXPERTS)
        )

    def forward(self, x: Tensor) -> Tensor:
        scores, chosen = self.router(x).topk(CHOICES)
        capacity = TOKENS * CHOICES * dist.get_world_size()
        rows, counts, plan = tutti_torch.dispatch(x, chosen, self.router.out_features, capacity)
        # A grouped matrix product would leave the counts on the GPU.
        *runs, unused = rows.tensor_split(counts.cumsum(0).tolist())
        results = [expert(run) for expert, run in zip(self.experts, runs, strict=True)]
        return tutti_torch.combine(torch.cat([*results, unused]), scores.softmax(1), plan)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device

    dist.init_process_group("tutti")
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    model, losses = Mixture().to(device), []
    for _ in range(40):
        x = torch.randn(TOKENS, WIDTH, device=device)
        loss = nn.functional.mse_loss(model(x), x.flip(1))
        model.zero_grad()
        loss.backward()
        for parameter in model.router.parameters():
            dist.all_reduce(parameter.grad)
        for parameter in model.parameters():
            parameter.data -= 2 * parameter.grad
        losses.append(loss.item())
    if dist.get_rank() == 0:
        print(f"loss {losses[0]:.3f} to {losses[-1]:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
