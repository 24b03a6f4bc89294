#!/usr/bin/env bash
# --against nccl, on the simulated driver.
# Usage: against_nccl.sh TAMPERED-TUTTI-PERF NCCL-2.32-DOUBLE NCCL-2.27-DOUBLE CUBLAS-DOUBLE
# shellcheck source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
perf=("$1" --against nccl -n 1 --repeat 1 -b 1K -e 1K)
export TUTTI_NCCL_LIBRARY=$2 CUSIM_DELAY_US=0 NCCL_DEBUG=INFO
old_nccl=$3
cublas_folder=$(dirname "$4")

test_types_and_operations_are_translated() {
    exits 0 "${perf[@]}" all_reduce --ranks 2 -d all -w 0
    prints '^# Against NCCL 2.32.3'
    prints '^# No ratios for int16, op sum: nccl lacks this type$'
    same "$(grep -Ec '^# +1024 ' "$out")" 12
    exits 0 "${perf[@]}" all_reduce --ranks 2 -d i32 -o all -w 0
    same "$(grep -Ec '^# +1024 ' "$out")" 6
}

test_every_collective_that_nccl_has() {
    local collective
    for collective in reduce reduce_scatter all_gather gather scatter sendrecv alltoallv \
        alltoall; do
        exits 0 "${perf[@]}" "$collective" --ranks 3 -r 1 -w 0
        prints '^# Wrong values of nccl : 0 OK$'
    done
    prints '^# nccl has no in-place form'
    TUTTI_NCCL_LIBRARY=$old_nccl exits 0 "${perf[@]}" alltoall --ranks 2 -w 0
    says '^NCCL group$'
}

test_an_iteration_is_one_group() {
    exits 0 "${perf[@]}" all_reduce -w 0 -c 0 -n 3 -m 2
    same "$(grep -c '^NCCL group$' "$err")" 8 # with one that connects, for each placement
}

test_each_setting_gets_a_communicator() {
    NCCL_MAX_CTAS=8 exits 0 "${perf[@]}" broadcast --ranks 2 -r 1 --nccl-ctas '16, 24' -G 1
    says '^rank 1: CTAs 16 to 16$'
    says '^rank 1: CTAs 24 to 24$'
    prints '^# Wrong values of nccl : 0 OK$'
}

test_registered_memory_and_windows() {
    exits 0 "${perf[@]}" all_reduce -g 2 -R 1 -w 0
    same "$(grep -c ': register$' "$err") $(grep -c ': deregister$' "$err")" "4 4"
    prints '^# Wrong values of nccl : 0 OK$'
    exits 0 "${perf[@]}" all_reduce --ranks 2 -R 2 -w 0 --nccl-ctas 16,24
    same "$(grep -c ': symmetric window$' "$err") $(grep -c ': close window$' "$err")" "8 8"
    prints '^# Wrong values of nccl : 0 OK$'
}

test_the_best_setting_counts() {
    TAMPER_STARTUP_US='200 900' TAMPER_US='10 40 20 10 15 30' exits 0 "${perf[@]}" all_reduce \
        --nccl-ctas 16,24 -J "$work/json"
    prints '^# Creation and first allreduce : tutti 0.200 ms, nccl 0.900 ms, ratio 4.50$'
    json_has "$work/json" 'j["nccl_version"] == 23203 and j["peer"]["startup_time"] == 900' \
        'j["results"][0]["peer"]["in_place"]["time"] == 15'
    prints ' 10.00 +20.00 +2.00 +10.00 +15.00 +1.50 +ctas=24 ctas=16$'
}

test_cases_share_their_communicators() {
    local case=(--then all_gather "${perf[@]:1}" -w 0)
    exits 0 "${perf[@]}" all_reduce --ranks 2 -w 0 --nccl-ctas 0,4 \
        "${case[@]}" --blocks 4 -R 2 -J "$work/second" "${case[@]}" --blocks 2 -G 1
    same "$(grep -c '^rank 1: CTAs 4 to 4$' "$err") $(grep -c '^rank 1: CTAs 2 to 2$' "$err")" "1 1"
    same "$(grep -c '^# Wrong values of nccl : 0 OK$' "$out")" 3
    json_has "$work/second" 'j["config"]["blocks"] == 4 and len(j["results"]) == 1' \
        'j["results"][0]["peer"]["in_place"]["setting"] == "ctas=4"'
}

test_matrix_products_beside_the_calls() {
    LD_LIBRARY_PATH+=:$cublas_folder exits 0 "${perf[@]}" all_reduce --ranks 2 --matmul 16 -n 3 \
        -w 0 --in-place 0 -J "$work/products"
    # On each rank: one at the start, one as NCCL connects, and for each library three timed and
    # one checked.
    same "$(grep -c '^gemm 16$' "$err")" 20
    prints '^# Products, out-of-place : .* beside tutti, .* beside nccl, ratio'
    json_has "$work/products" 'j["results"][0]["out_of_place"]["matmul_time"] > 0' \
        'j["results"][0]["peer"]["out_of_place"]["matmul_time"] > 0'
    refuses 'matmul takes no -G' "${perf[@]}" all_reduce --matmul 16 -G 1
}

test_random_cases_are_those_that_nccl_has() {
    exits 0 "${perf[0]}" random --against nccl --ranks 2 --seed 1 --cases 12 -e 4K -n 1 -w 0 \
        --repeat 1 --min-time 0
    # shellcheck disable=SC2016
    every_row 'NF == 17 && $3 !~ /int16/ && $2 !~ /(gather|scatter)v/ && $15 == "0"'
    prints '^# Ratio : geometric mean [0-9.]+, lowest [0-9.]+ at seed [0-9]+$'
    prints '^# Wrong values of nccl : 0 OK$'
}

test_what_cannot_be_compared() {
    local collective
    for collective in gather scatter; do
        TUTTI_NCCL_LIBRARY=$old_nccl refuses "nccl lacks $collective, before version 2.28" \
            "${perf[@]}" "$collective"
    done
    for collective in barrier gatherv scatterv all_gatherv reduce_scatterv; do
        refuses "nccl lacks $collective$" "${perf[@]}" "$collective"
    done
    refuses 'nccl lacks an exact average' "${perf[@]}" all_reduce --ranks 3 -o avg
}

test_a_missing_library() {
    TUTTI_NCCL_LIBRARY=$work/absent.so exits 1 "${perf[@]}" all_reduce
    says 'cannot open NCCL .*absent.so'
}

run_tests
