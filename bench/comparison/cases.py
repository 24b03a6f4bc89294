"""What each row of the table runs."""

import random

from .environment import Mpi
from .plan import LaunchKind, Plan
from .sizes import GIB, KIB, MIB, show_size

BUCKET = 25 * MIB
MATRIX_SIDE = 3072  # a product then takes about as long as a bucket, on an H100 that ranks share
RANDOM_CASES = 200
GPU_TIMING = "-n 5 -w 2 --min-time 2"
HOST_TIMING = "-n 1 -w 1 --min-time 4 --touch 1"
# Each call's name in the tables, and its words for tutti-perf. MPI broadcasts only in place.
HOST_CALLS = {
    "allreduce": "all_reduce",
    "broadcast": "broadcast --in-place 2",
    "gather": "gather",
    "reduce": "reduce",
    "allgather": "all_gather",
    "reduce-scatter": "reduce_scatter",
    "alltoall": "alltoall",
    "ring": "sendrecv",
}
PCIE_CALLS = {
    "broadcast": "broadcast",
    "gather": "gather",
    "allgather": "all_gather",
    "reduce-scatter": "reduce_scatter",
    "alltoall": "alltoall",
}


def on_gpus(plan: Plan, collective: str, flags: str = "", variant: str = "") -> None:
    for ranks in plan.gpu_ranks(2, 4, 8):
        words = f"{collective} {plan.sizes(KIB, 256 * MIB)} {GPU_TIMING} {plan.against_nccl(ranks)}"
        plan.time(LaunchKind.GPU, ranks, variant, f"{words} {flags}")


def gpu_allreduce(plan: Plan, flags: str = "") -> None:
    on_gpus(plan, "all_reduce", flags, "F32")
    on_gpus(plan, "all_reduce", flags + " -d bf16", "BF16")


def gpu_owned(plan: Plan) -> None:
    for ranks in plan.gpu_ranks(2, 4, 8, nccl=False):
        words = f"all_reduce {plan.sizes(KIB, 256 * MIB)} {GPU_TIMING} -R 2 --against copy"
        plan.time(LaunchKind.GPU, ranks, "limit", words)
    gpu_allreduce(plan, "-R 2")


def gpu_drop_in(plan: Plan) -> None:
    environment, mpi = plan.environment, plan.first_mpi()
    for ranks in plan.gpu_ranks(2, 4, 8):
        if not (
            plan.allows(
                environment.nccl_tests, "all, since there is no nccl-tests (`--nccl-tests`)"
            )
            and plan.allows(environment.tutti, "all, since the program tutti is missing")
            and plan.allows(mpi, "all, since there is no MPI")
        ):
            return
        iterations = ("-n", 1, "-w", 0) if plan.once else ("-n", 40, "-w", 5)
        plan.record.trial |= plan.once
        test = (environment.nccl_tests, "-b", KIB, "-e", plan.cap(256 * MIB), "-f", 4, *iterations)
        plan.add(
            LaunchKind.NCCL_TESTS, ranks, "F32", environment.tutti, "exec", "--", *test, mpi=mpi
        )
        code = environment.gpus.nccl_version
        for ctas in plan.nccl_ctas(ranks):
            bounds = (f"NCCL_MIN_CTAS={ctas}", f"NCCL_MAX_CTAS={ctas}") if ctas else ()
            plan.add(
                LaunchKind.NCCL_TESTS,
                ranks,
                "F32",
                "env",
                f"LD_PRELOAD={environment.gpus.nccl}",
                *bounds,
                *test,
                mpi=mpi,
                peer=f"NCCL {code // 10000}.{code // 100 % 100}.{code % 100}",
                setting=f"ctas={ctas}",
            )


def gpu_random(plan: Plan) -> None:
    """The seed is in each command, and so in the figures."""
    seed, counts = random.randrange(10**9), plan.gpu_ranks(2, 4, 8)
    for index, ranks in enumerate(counts):
        share = 2 if plan.once else len(range(index, RANDOM_CASES, len(counts)))
        words = f"random --seed {seed} --cases {share} -e {max(plan.cap(64 * MIB), 4 * KIB)}"
        plan.time(LaunchKind.GPU, ranks, "", f"{words} {plan.against_nccl(ranks)} --in-place 1")


def gpu_equal_blocks(plan: Plan) -> None:
    for ranks in plan.gpu_ranks(2, 4, 8):
        for blocks in plan.blocks_that_fit(ranks, 1):
            words = f"all_reduce {plan.sizes(4 * MIB, 256 * MIB)} {GPU_TIMING}"
            plan.time(
                LaunchKind.GPU,
                ranks,
                f"{blocks} blocks",
                f"{words} --against nccl --blocks {blocks}",
            )


def gpu_matmul(plan: Plan) -> None:
    for ranks in plan.gpu_ranks(2, 4, 8):
        if not plan.allows(plan.environment.gpus.has_cublas, "all, since there is no cuBLAS"):
            return
        bucket = plan.cap(BUCKET)
        side = max(MATRIX_SIDE * bucket // BUCKET // 16, 1) * 16
        # The buckets take turns in eight places. Half of the GPU is left to the products.
        words = f"all_reduce -b {bucket} -e {8 * bucket} -f 16 --matmul {side} "
        words += "-n 20 -w 2 -a 3 --repeat 5"
        for blocks in plan.blocks_that_fit(ranks, 0.5):
            plan.time(
                LaunchKind.GPU,
                ranks,
                f"{blocks} blocks",
                f"{words} --against nccl --blocks {blocks}",
            )


def through_host(plan: Plan, calls: dict[str, str]) -> None:
    """NCCL's own choice of a protocol is poor there, so it gets a launch for each."""
    environment = plan.environment
    library = environment.nccl_shm or (environment.gpus.count > 1 and environment.gpus.nccl)
    for ranks in plan.gpu_ranks(2, 4, 8):
        if not plan.allows(library, "all, since NCCL keeps to one GPU's memory (`--nccl-shm`)"):
            return
        for protocol, largest in (("LL", MIB), ("Simple", 256 * MIB)):
            plan.variables = {
                "NCCL_P2P_DISABLE": "1",
                "NCCL_PROTO": protocol,
                "TUTTI_NCCL_LIBRARY": str(library),
            }
            flags = f"{plan.sizes(KIB, largest)} -n 3 -w 2 --min-time 2 --against nccl"
            for variant, call in calls.items():
                plan.time(LaunchKind.GPU, ranks, variant, f"{call} {flags} --nccl-ctas 4,8")


def gpu_time_sliced(plan: Plan) -> None:
    for ranks in plan.gpu_ranks(2, 4, time_sliced=True):
        words = f"all_reduce {plan.sizes(KIB, 16 * MIB)} -n 8 -w 1 --kernel-between 1"
        plan.time(
            LaunchKind.TIME_SLICED,
            ranks,
            "F32",
            f"{words} {plan.against_nccl(ranks, time_sliced=True)}",
        )


def _growth(plan: Plan, kind: LaunchKind, ranks: int, memory: int, mpi: Mpi | None) -> None:
    last = plan.cap(5 * GIB // 2)
    if plan.allows(
        2.5 * ranks * last < memory, f"all, since {show_size(memory)} of memory is too little"
    ):
        words = f"all_reduce --sizes {last // 10},{last * 2 // 5},{last} -n 1 -w 1 --repeat 3"
        plan.time(kind, ranks, "F32", words, mpi)


def gpu_growth(plan: Plan) -> None:
    gpus = plan.environment.gpus
    for ranks in plan.gpu_ranks(2, nccl=False):
        _growth(plan, LaunchKind.GPU, ranks, gpus.memory * min(gpus.count, ranks), None)


def host_growth(plan: Plan) -> None:
    for ranks in plan.host_ranks(2):
        _growth(plan, LaunchKind.HUGE_HOST, ranks, plan.environment.host_memory, plan.first_mpi())


def _against_mpis(plan: Plan, counts: tuple[int, ...], variant: str, words: str) -> None:
    plan.allows(plan.environment.mpis, "the peers, since there is no MPI")
    for ranks in plan.host_ranks(*counts):
        for mpi in plan.environment.mpis:
            plan.time(LaunchKind.HOST, ranks, variant, f"{words} {HOST_TIMING} --against mpi", mpi)


def host_allreduce(plan: Plan, flags: str = "") -> None:
    _against_mpis(plan, (2, 8, 16), "F32", f"all_reduce {plan.sizes(8, 64 * MIB)} {flags}")


def host_calls(plan: Plan) -> None:
    for name, words in HOST_CALLS.items():
        _against_mpis(plan, (2, 8, 16), name, f"{words} {plan.sizes(64, 16 * MIB)} --repeat 5")


def host_queued(plan: Plan) -> None:
    _against_mpis(plan, (2, 8), "F32", f"all_reduce {plan.sizes(64, 16 * MIB)} --queued 1")


def host_owned(plan: Plan) -> None:
    host_allreduce(plan, "-R 2")
    for ranks in plan.host_ranks(2, 8, 16):
        words = f"all_reduce {plan.sizes(8, 64 * MIB)} {HOST_TIMING} -R 2 --against copy"
        plan.time(LaunchKind.HOST, ranks, "limit", words, plan.first_mpi())


def host_halves(plan: Plan) -> None:
    """The types take turns, so that a slow spell of the machine does not fall on one of them."""
    for ranks in plan.host_ranks(2, 8, 16):
        for variant in ("BF16", "F32", "F16") * (1 if plan.once else 5):
            words = f"all_reduce {plan.sizes(KIB, 64 * MIB)} {HOST_TIMING} --touch 0 -d {variant}"
            plan.time(LaunchKind.HOST, ranks, variant, words, plan.first_mpi())
