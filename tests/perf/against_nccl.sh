#!/usr/bin/env bash
# --against nccl, on the simulated driver. Usage: against_nccl.sh TAMPERED-TUTTI-PERF NCCL-DOUBLE
# shellcheck source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
perf=("$1" --against nccl -n 1 --repeat 1 -b 1K -e 1K)
export TUTTI_NCCL_LIBRARY=$2

test_types_and_operations_are_translated() {
    exits 0 "${perf[@]}" all_reduce --ranks 2 -d all -w 0
    prints '^# Against NCCL 2.27.3'
    prints '^# No ratios for int16, op sum: nccl lacks this type$'
    same "$(grep -Ec '^# +1024 ' "$out")" 12
    exits 0 "${perf[@]}" all_reduce --ranks 2 -d i32 -o all -w 0
    same "$(grep -Ec '^# +1024 ' "$out")" 5
}

test_each_setting_gets_a_communicator() {
    NCCL_MAX_CTAS=8 exits 0 "${perf[@]}" broadcast --ranks 2 -r 1 --nccl-ctas '16, 24' -G 1
    says '^rank 1: CTAs 16 to 16$'
    says '^rank 1: CTAs 24 to 24$'
    prints '^# Wrong values of nccl : 0 OK$'
}

test_the_best_setting_counts() {
    TAMPER_US='10 40 20 10 15 30' exits 0 "${perf[@]}" all_reduce --nccl-ctas 16,24
    prints ' 10.00 +20.00 +2.00 +10.00 +15.00 +1.50 +ctas=24 ctas=16$'
}

test_what_cannot_be_compared() {
    refuses 'nccl lacks gather' "${perf[@]}" gather
    refuses 'nccl lacks an exact average' "${perf[@]}" all_reduce --ranks 3 -o avg
}

test_a_missing_library() {
    TUTTI_NCCL_LIBRARY=$work/absent.so exits 1 "${perf[@]}" all_reduce
    says 'cannot open NCCL .*absent.so'
}

run_tests
