#!/usr/bin/env bash
# Every GPU row of bench/compare, on the simulated driver and the doubles of NCCL and cuBLAS.
# Usage: gpu.sh BUILD-FOLDER TUTTI-KERNELS TOUCH-KERNEL CUBLAS-DOUBLE
# shellcheck source=tests/perf/check.sh
source "$(dirname "$0")/../perf/check.sh"
compare=("$(dirname "$0")/../../bench/compare" --programs "$1" --no-plots --ranks 2 --once
    --largest 4K --mpi 'mpirun --bind-to none' "$1/bench/tutti-perf")
# tutti-perf stands in for nccl-tests.
nccl_tests=(--nccl-tests "$1/bench/names/all_reduce_perf")
CUSIM_KERNELS=$(realpath "$(dirname "$2")"/*kernels.so "$3" | paste -sd:)
LD_LIBRARY_PATH+=:$(realpath "$(dirname "$4")")
export CUSIM_KERNELS CUSIM_DELAY_US=0 CUSIM_SMS=32

test_one_gpu() {
    cat >"$work/nvidia-cuda-mps-control" <<END
#!/bin/sh
read -r word rest
echo "\$1\$word" >>$work/mps
[ "\$word" != get_server_list ]
END
    chmod +x "$work/nvidia-cuda-mps-control"
    PATH=$work:$PATH CUSIM_DEVICES=1 exits 0 "${compare[@]}" gpu "${nccl_tests[@]}" --output "$work/a" \
        --nccl-shm libnccl.so.2
    json_has "$work/a/figures.json" 'len(j["rows"]) == 16' \
        'all(row["series"] and not row["failed"] for row in j["rows"].values())'
    same "$(paste -sd' ' "$work/mps")" "get_server_list -d quit"
    prints 'one Simulated GPU, which the ranks shared'
    prints 'Skipped: 2 ranks with 32 blocks'
}

test_a_gpu_for_each_rank() {
    CUSIM_DEVICES=2 exits 0 "${compare[@]}" gpu-broadcast gpu-drop-in --ranks 2,4 --output "$work/b"
    prints '2 × Simulated GPU, a GPU for each rank'
    prints 'Skipped: 4 ranks, on 2 GPUs'
    prints 'Skipped: all, since there is no nccl-tests'
    grep -q -- '--nccl-ctas 0,16,32' "$work/b/figures.json" || fail "NCCL's own choice was not timed"
}

test_no_gpu() {
    CUSIM_DEVICES=0 exits 1 "${compare[@]}" gpu --output "$work/c"
    prints 'Skipped: all, since the CUDA driver sees no GPU'
}

run_tests
