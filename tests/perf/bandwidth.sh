#!/usr/bin/env bash
# tutti-perf bandwidth, on host memory. Usage: bandwidth.sh TAMPERED-TUTTI-PERF
# shellcheck disable=SC2016 source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
perf=("$1" bandwidth --device host -n 2)

test_two_matrices() {
    exits 0 "${perf[@]}" --ranks 3 -e 300K
    same "$(table_column 1)" "0 1 2 0 1 2"
    every_row 'NF == 4 && $($1 + 2) == "-" && gsub(/[0-9]\.[0-9][0-9]/, "") == 2'
    prints "^# Slowest pair : rank [0-2] on $HOSTNAME to rank [0-2] on $HOSTNAME, [0-9.]+ GB/s$"
    prints '^# Wrong bytes : 0 OK$'
}

test_a_link_that_spoils_data_is_named() {
    TAMPER=flip-from-0-to-last exits 1 "${perf[@]}" --ranks 3 -e 1000
    same "$(grep 'transfers of 1000$' "$out")" \
        '# Rank 0 to rank 2: 1 wrong bytes in transfers of 1000'
    prints '^# Rank 2 to rank 0: 1 wrong bytes in transfers of 8$'
    prints '^# Wrong bytes : 4 FAILED$'
}

test_refusals() {
    refuses 'no link to measure' "${perf[@]}"
    refuses 'bandwidth does not take --output_file' "${perf[@]}" -J "$work/file"
    refuses 'bandwidth does not take --minbytes' "${perf[@]}" -b 8
    refuses 'maxbytes of at least 8' "${perf[@]}" -e 7
}

run_tests
