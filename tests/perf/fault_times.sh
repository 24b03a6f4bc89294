#!/usr/bin/env bash
# tutti-faults outlives the ranks that it kills or stops. Usage: fault_times.sh TUTTI-FAULTS
# shellcheck source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
faults=("$1" -n 3)

test_each_fault_gets_a_row() {
    exits 0 "${faults[@]}" -r 2 mismatch death departure
    same "$(table_column 1)" "mismatch death departure"
    exits 0 "${faults[@]}" -r 1 stopped-rank
    prints '^stopped-rank .* ms after the timeout$'
}

test_a_rank_that_fails_ends_the_run() {
    TUTTI_MAX_BLOCKS=many exits 1 "${faults[@]}" death
    says '^tutti-faults: rank [0-2]: .*TUTTI_MAX_BLOCKS'
}

test_a_full_disk_fails_the_run() {
    exits 1 bash -c '"$@" >/dev/full' bash "${faults[@]}" -r 1 mismatch
    says 'cannot write the results'
}

test_bad_usage() {
    refuses '^Usage' "${faults[@]}" -n 2
    refuses '^Usage' "${faults[@]}" fire
}

run_tests
