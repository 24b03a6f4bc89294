"""Rank 1 passes a smaller tensor than the others. Every rank's exception says so.

mpirun -np 3 python different_shape.py [cpu|cuda]
"""

import os
import sys

import torch
import torch.distributed as dist

dist.init_process_group("tutti")
device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
if device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.all_reduce(torch.ones(100, 63 if dist.get_rank() == 1 else 64, device=device))
dist.destroy_process_group()
