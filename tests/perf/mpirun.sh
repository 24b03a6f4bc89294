#!/usr/bin/env bash
# Runs under mpirun, and against MPI. Usage: mpirun.sh TAMPERED-TUTTI-PERF MPIRUN
# shellcheck disable=SC2016 source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
# shellcheck source=bench/setup.sh
source "$(dirname "$0")/../../bench/setup.sh"
allow_any_mpirun
# MPI leaves its own memory behind at exit.
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0
program=$1
perf=("$2" -np 3 "$program" --device host -n 2)

test_one_table_for_all_ranks() {
    exits 0 "${perf[@]}" all_reduce -b 8 -e 1M -f 32 -g 1
    table_is_right 4
    prints ', 3 ranks, '
}

test_a_wrong_value_fails_the_job() {
    TAMPER=flip exits 1 "${perf[@]}" all_reduce -b 8 -e 8
    prints '^# Out of bounds values : 2 FAILED$'
}

test_a_refusal_is_printed_once() {
    exits 2 "${perf[@]}" all_reduce --ranks 2
    same "$(grep -c 'use it without mpirun' "$err")" 1
}

test_whose_time_is_reported() {
    local pair
    for pair in 0:5 1:10 2:5 3:15; do
        TAMPER_US=10 exits 0 "${perf[@]}" all_reduce -b 8 -e 8 -a "${pair%:*}"
        every_row "\$6 == ${pair#*:}"
    done
    # By default the slowest rank's, since another may have run ahead.
    TAMPER_US=10 exits 0 "${perf[@]}" all_reduce -b 8 -e 8
    every_row '$6 == 15'
}

test_ratios() {
    TAMPER_US='1 8 2 1 3 6 4 32' exits 0 "${perf[@]}" all_reduce --against mpi --repeat 1 \
        -b 8 -e 16 -f 2 -a 1
    table_is_right 2
    prints '^# +8 +float +sum +-1 +1.00 +8.00 +8.00 +2.00 +1.00 +0.50$'
    prints '^# +16 +float +sum +-1 +3.00 +6.00 +2.00 +4.00 +32.00 +8.00$'
    prints '^# Ratio out-of-place +: geometric mean 4.000, lowest 2.000 at 16 bytes$'
    prints '^# Ratio in-place +: geometric mean 2.000, lowest 0.500 at 8 bytes$'
}

test_the_libraries_take_turns_at_going_first() {
    TAMPER=log exits 0 "$program" all_reduce --against mpi -b 8 -e 8 -n 1 -w 0 -c 0
    same "$(awk '$2 == "out" { print $1 }' "$err" | paste -sd' ')" "tutti mpi mpi tutti tutti mpi"
    TAMPER_US='1 8 10 3' exits 0 "$program" all_reduce --against mpi -b 8 -e 8 -n 1 --repeat 2
    prints '^# +8 +float +sum +-1( +2.00 +9.00 +4.50){2}$'
}

test_a_wrong_value_of_the_peer_fails_the_job() {
    TAMPER=flip-mpi exits 1 "${perf[@]}" all_reduce --against mpi -b 8 -e 8
    table_is_right 1
    prints '^# Wrong values of mpi  : 6 FAILED$'
}

# MPI reduces in an order of its own, so this also shows that the inputs allow any order.
test_mpi_agrees_on_all_that_it_has() {
    exits 0 "${perf[@]}" all_reduce --against mpi --repeat 1 -d all -o all -b 40K -e 40K
    table_is_right $((8 * 11 + 6 * 8))
    same "$(grep -Ec '^# +40960 ' "$out")" $((8 * 7 + 2 * 4))
    prints '^# No ratios for bfloat16, op sum: mpi lacks this type$'
    prints '^# No ratios for float, op avg: mpi lacks this operation$'
}

test_every_collective_against_mpi() {
    local collective queued cases=()
    for collective in "${collectives[@]}"; do
        for queued in 0 1; do
            cases+=(--then "$collective" --against mpi --repeat 1 -n 2 -r 2 -m 2 -b 1001 -e 9K
                --queued "$queued")
        done
    done
    exits 0 "${perf[@]}" "${cases[@]:1}"
    every_row '$9 == "0" && ($13 == "0" || $13 == "N/A")'
    same "$(grep -c '^# Wrong values of mpi  : 0 OK$' "$out")" $((2 * ${#collectives[@]}))
    prints '^# Against .* MPI_Reduce_scatter$'
    prints '^# Against .* MPI_Isend$'
}

test_groups() {
    local collective cases=()
    for collective in all_reduce alltoallv sendrecv; do
        cases+=(--then "$collective" --against mpi --repeat 1 -n 2 -b 4K -e 4K)
    done
    NCCL_TESTS_SPLIT_MASK=1 exits 0 "${perf[@]}" "${cases[@]:1}"
    every_row '$9 == "0"'
    same "$(grep -c '^# rank [0-9]: process' "$out")" $((3 * 2))
    same "$(grep -c '^# Wrong values of mpi  : 0 OK$' "$out")" 3
    refuses 'differs between ranks 0 and 1' "${perf[0]}" -np 1 env NCCL_TESTS_SPLIT=%2 "$program" \
        barrier : -np 1 "$program" barrier
}

test_start_up_is_the_slowest_ranks() {
    TAMPER_STARTUP_US=500 TAMPER_US=1 exits 0 "${perf[@]}" all_reduce -b 8 -e 8
    prints '^# Creation and first allreduce : tutti 1.500 ms$'
}

# The slowest rank takes three times as long as these.
test_figures_of_the_links() {
    TAMPER_US='2 4 8 20 10 2 40 40 80 120 400 40' exits 0 "${perf[@]}" bandwidth -e 30000
    same "$(awk '!/^#/ { print $2, $3, $4 }' "$out" | paste -sd/)" \
        "- 10.00 5.00/2.50 - 1.00/2.00 10.00 -/- 3.00 3.00/6.00 - 9.00/30.00 3.00 -"
    prints '^# Slowest pair : rank 1 on .* to rank 2 on .*, 1.00 GB/s$'
    prints '^# Highest latency : rank 2 on .* to rank 0 on .*, 30.00 us$'
}

test_a_comparison_with_nothing_is_refused() {
    refuses 'cannot compare half, op sum: mpi lacks this type' "${perf[@]}" all_reduce \
        --against mpi -d half
}

run_tests
