#!/usr/bin/env bash
# No tool runs alone beside other processes of a launcher. One whose MPI is not the launcher's sees
# only the launcher's variables, so those stand for it. Usage: launchers.sh PERF FAULTS TUTTI
# shellcheck source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
perf=("$1" all_reduce --device host -b 8 -e 8) faults=$2 tutti=$3
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0 # MPI leaks at exit

all_refuse() {
    refuses "$1" "${perf[@]}"
    refuses "$1" "$tutti" info
    refuses "$1" "$tutti" tune -o "$work/profile"
    refuses 'without mpirun or srun' "$faults"
}

test_the_launcher_of_another_mpi() {
    MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2 all_refuse 'each is alone|has no MPI, so'
}

test_srun_without_mpi() {
    export SLURM_NTASKS=2 SLURM_PROCID=0
    SLURM_STEP_NUM_TASKS=2 all_refuse 'srun started several tasks without MPI'
    SLURM_STEP_NUM_TASKS=2 exits 0 "${perf[@]}" --ranks 2
    SLURM_STEP_NUM_TASKS=2 SLURM_PTY_PORT=1 exits 0 "${perf[@]}"
    SLURM_STEP_NUM_TASKS=1 exits 0 "${perf[@]}"
    exits 0 "${perf[@]}" # as in a batch script
}

run_tests
