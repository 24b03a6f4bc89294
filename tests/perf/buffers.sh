#!/usr/bin/env bash
# -R, -g, -t, --against copy, allocation and communicators, on host memory.
# Usage: buffers.sh TAMPERED-TUTTI-PERF
# shellcheck disable=SC2016 source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
perf=("$1" --device host -n 2)

test_each_collective_with_threads_that_drive_several_ranks() {
    local collective
    for collective in "${collectives[@]}"; do
        exits 0 "${perf[@]}" "$collective" -t 2 -g 2 -R 2 -r 3 -b 400K -e 800K -m 2 -u 1 -o mulsum
        table_is_right 1
        prints ', 4 ranks, host memory$'
    done
}

test_processes_and_threads_multiply() {
    exits 0 "${perf[@]}" all_gather --ranks 2 -t 2 -g 2 -z 1 -b 1K -e 1K -J "$work/json"
    table_is_right 1
    prints '^# Threads per process : 2, ranks per thread : 2$'
    json_has "$work/json" 'j["config"]["nthreads"] == j["config"]["ngpus"] == 2' \
        '(p := [d["pid"] for d in j["config"]["devices"]]) == [p[0]] * 4 + [p[7]] * 4' \
        'len({d["pid"] for d in j["config"]["devices"]}) == 2'
}

test_one_thread_issues_its_ranks_as_one_group() {
    TAMPER=log exits 0 "${perf[@]}" all_reduce -g 3 -b 8 -e 8 -n 1 -w 0 -c 0
    # Only the last rank logs its calls.
    same "$(cut -d' ' -f2 "$err" | paste -sd' ')" "group out group group in group"
}

test_a_wrong_value_on_a_driven_rank_is_caught() {
    TAMPER=skip exits 1 "${perf[@]}" all_reduce -g 3 -b 400 -e 400
    every_row '$9 == 3 * $2'
}

test_one_thread_cannot_check_a_barrier() {
    exits 0 "${perf[@]}" barrier -g 2
    every_row '$9 == "N/A"'
}

test_a_refusal_ends_all_threads() {
    refuses 'root is 4, but the last rank is 3' "${perf[@]}" broadcast --ranks 2 -t 2 -r 4
    refuses 'copy lacks bytes to copy' "${perf[@]}" barrier -g 2 --against copy
}

test_it_says_whether_memory_is_shared() {
    local run=("${perf[@]}" all_reduce -b 1M -e 1M)
    exits 0 "${run[@]}" --ranks 2 -R 2 -J "$work/owned"
    prints '^# Buffers : owned$'
    json_has "$work/owned" 'j["config"]["local_register"] == 2 and j["tutti"]["staged"] == "false"'
    exits 0 "${run[@]}" -t 2 -R 1
    prints '^# Buffers : registered$'
    exits 0 "${run[@]}" --ranks 2 -R 1 -J "$work/registered"
    prints '^# Buffers : registered, but peers cannot map them'
    table_is_right 1
    json_has "$work/registered" 'j["tutti"]["staged"] == "true"'
}

test_buffer_calls() {
    # No pointer call is made, so none can be skipped.
    TAMPER=skip exits 0 "${perf[@]}" all_reduce -g 2 --buffer-calls 1 -d half -b 0 -e 1M -f 32 \
        -u 3 -m 2 -n 40
    table_is_right 6
    prints '^# Buffers : owned$'
    refuses 'buffer-calls takes all_reduce, and one type' "${perf[@]}" gather --buffer-calls 1
}

test_the_copy_limit() {
    TAMPER_US='40 30 50 20' exits 0 "${perf[@]}" all_reduce -b 1K -e 1K -R 2 --against copy \
        --repeat 1 -J "$work/copy"
    table_is_right 1
    prints '^# Against memcpy on all ranks at once'
    prints ' 20.00 +15.00 +0.75 +25.00 +10.00 +0.40$'
    same "$(grep -c 'Wrong values of\|in-place form' "$out" || true)" 0
    json_has "$work/copy" 'j["peer"]["name"] == "copy"' \
        'j["results"][0]["peer"]["in_place"]["nwrong"] is None'
}

test_allocation() {
    TAMPER_US='3000 1000 5000' exits 0 "${perf[@]}" allocation -e 64
    every_row '$1 == 3 && $2 == 1 && $3 == 5'
    exits 0 "${perf[@]}" allocation -e 64 -g 3 --repeat 2
    prints '^# 2 buffers of 64 bytes, made through the handle of all ranks'
    same "$(grep -vc '^#' "$out")" 2
    exits 0 "${perf[@]}" allocation -e 64 --ranks 2
    prints "through each rank's handle"
}

test_communicators() {
    TAMPER_US='2000 4000' exits 0 "${perf[@]}" communicators
    prints ' 1000.0 +2000.0$'
    exits 0 "${perf[@]}" communicators --ranks 2
    same "$(grep -Ec '^ +(create|split) +(1st|2nd|50th|all)( +-?[0-9]+){3}$' "$out")" 8
    prints '^ +create +1st +[1-9][0-9]* +[1-9][0-9]* +[1-9][0-9]*$'
    refuses 'must be the first case' "${perf[@]}" allocation --then communicators
    refuses 'a process for each rank' "${perf[@]}" communicators -t 2
}

run_tests
