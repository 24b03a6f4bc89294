#!/usr/bin/env bash
# The names of nccl-tests' programs. Usage: names.sh FOLDER
# shellcheck source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
folder=$1

test_each_collective_has_its_name() {
    local collective
    for collective in "${collectives[@]}"; do
        exits 0 "$folder/${collective}_perf" --device host -b 8 -e 8 -g 1
        prints "^# tutti-perf .*: $collective, 1 rank"
    done
}

test_a_suffix_is_ignored() {
    ln -s "$(realpath "$folder/reduce_perf")" "$work/reduce_scatter_perf_mpi"
    exits 0 "$work/reduce_scatter_perf_mpi" --device host -b 8 -e 8
    prints ': reduce_scatter, '
}

test_a_second_collective_is_refused() {
    refuses "unexpected argument 'gather'" "$folder/all_reduce_perf" gather
}

run_tests
