#!/usr/bin/env bash
# Which calls the benchmark makes, and what it does when they go wrong.
# Usage: faults.sh TAMPERED-TUTTI-PERF
# shellcheck disable=SC2016 source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
perf=("$1" --device host -n 1)

logged() {
    awk -v placement="$1" '$2 == placement { print $3 }' "$err" | paste -sd' '
}

test_buffers_rotate() {
    TAMPER=log exits 0 "${perf[@]}" all_reduce -b 100 -e 399 -w 2 -n 4 -c 1 -u 1 --touch 0
    # Two warm-up calls, four timed ones, and the check.
    same "$(logged out)" "4 104 204 4 104 204 4"
    same "$(logged in)" "4 104 204 4 104 204 4"
}

test_a_caller_reuses_its_buffers() {
    TAMPER=log exits 0 "${perf[@]}" all_reduce -b 100 -e 399 -w 1 -n 2 -c 0 -m 2 --in-place 2
    same "$(logged in)/$(logged out)" "0 100 0 100 0 100/"
    every_row '$6 == "N/A" && $10 > 0'
}

test_the_input_is_written_and_the_result_read() {
    local flags=(all_reduce -b 128K -e 128K -w 0 -n 3 -c 0 --in-place 0)
    TAMPER=log-use exits 0 "${perf[@]}" "${flags[@]}" -J "$work/touched"
    same "$(tail -n 2 "$err" | paste -sd' ')" "written,read written,read"
    json_has "$work/touched" 'j["config"]["touch"] == "true" and j["config"]["average"] == 3'
    TAMPER=log-use exits 0 "${perf[@]}" "${flags[@]}" -e 255K --touch 0 -J "$work/untouched"
    same "$(tail -n 2 "$err" | paste -sd' ')" "-,- -,-"
    json_has "$work/untouched" 'j["config"]["touch"] == "false" and j["config"]["average"] == 1'
}

test_queued_calls() {
    local flags=(all_reduce -b 8 -e 8 -w 0 -n 1 --in-place 0)
    TAMPER=log-stream exits 0 "${perf[@]}" "${flags[@]}" --queued 1 --then "${flags[@]}"
    same "$(paste -sd' ' "$err")" "stream stream caller caller"
    refuses '--queued needs host memory' "${perf[@]}" all_reduce --queued 1 --device cuda
}

test_an_iteration_is_one_group() {
    TAMPER=log exits 0 "${perf[@]}" all_reduce -b 100 -e 399 -w 0 -n 2 -m 4 --touch 0
    # Two timed groups, and a checked one of the three calls that have memory of their own.
    same "$(awk 'NR <= 17 { print $3 }' "$err" | paste -sd' ')" \
        "( 0 100 200 0 ) ( 100 200 0 100 ) ( 0 100 200 )"
    TAMPER=skip exits 1 "${perf[@]}" all_reduce -b 100 -e 399 -m 4
    every_row '$9 == 3 * $2'
}

test_uneven_counts() {
    local pair
    for pair in '2:135 45' '3:120 60 0' '4:90 45 0 45' '5:72 36 0 24 48'; do
        TAMPER=log exits 0 "${perf[@]}" alltoallv --ranks "${pair%:*}" -d u8 -b 180 -e 180
        same "$(head -n "${pair%:*}" "$err" | paste -sd' ')" "${pair#*:}"
    done
}

test_both_outputs_of_a_norm_are_checked() {
    local output
    for output in residual out; do
        TAMPER=$output exits 1 "${perf[@]}" all_reduce_rms_norm --width 8 -b 4K -e 4K
        every_row '$9 == 1 && $13 == 1'
    done
}

test_a_barrier_that_does_not_wait_is_caught() {
    TAMPER=skip exits 1 "${perf[@]}" barrier --ranks 2 -c 20
    every_row '$9 > 0'
}

test_a_sum_without_its_factors_is_caught() {
    TAMPER=unscaled exits 1 "${perf[@]}" all_reduce --ranks 2 -d all -o mulsum -b 800 -e 800
    every_row '$9 == 2 * $2'
}

test_the_first_allreduce_is_checked() {
    TAMPER=skip-startup exits 1 "${perf[@]}" gather -b 8 -e 8
    says 'the first allreduce of tutti is wrong'
}

test_every_blocking_mode_makes_the_same_calls() {
    local mode
    for mode in 0 1 2 3; do
        TAMPER=log exits 0 "${perf[@]}" all_reduce --ranks 2 -b 8 -e 8 -w 0 -c 0 -n 3 -m 2 \
            --repeat 2 -z "$mode"
        same "$(logged out | wc -w)" 12
    done
}

test_the_time_is_the_median_per_call() {
    TAMPER_US='54 6 30' exits 0 "${perf[@]}" all_reduce -b 1000 -e 1000 -n 3 -m 2 --repeat 3
    every_row '$6 == 5 && $7 == 0.2 && $10 == 5'
    TAMPER_US='1 2 3' exits 0 "${perf[@]}" all_reduce -b 8 -e 8 -n 3 -z 3
    every_row '$6 == 2'
}

test_least_time_raises_the_iterations() {
    # Trials of 1 call and of 10, which is near enough to scale from, and then the timing.
    TAMPER=log TAMPER_US='99 790 960' exits 0 "${perf[@]}" all_reduce -b 8 -e 8 -w 0 -c 0 \
        --min-time 1
    same "$(logged out | wc -w)" $((1 + 10 + 12))
    every_row '$6 == 80'
}

test_one_wrong_bit_fails_the_run() {
    # The size passes both the pattern's period and the length of one download.
    TAMPER=flip exits 1 "${perf[@]}" all_reduce --ranks 3 -b 9000004 -e 9000004
    every_row '$9 == 1 && $13 == 1'
    prints '^# Out of bounds values : 2 FAILED$'
    says 'rank 2: tutti, 2250001 x float, op sum, out of place: element 2250000 is 0x'
}

test_each_check_counts() {
    TAMPER=flip exits 1 "${perf[@]}" all_reduce -b 8 -e 8 -c 3
    every_row '$9 == 3 && $13 == 3'
}

test_a_call_that_does_nothing_is_caught_for_every_type_and_operation() {
    TAMPER=skip exits 1 "${perf[@]}" all_reduce --ranks 3 -d all -o all -b 800 -e 800
    every_row '$9 == 3 * $2 && $13 > 0'
}

test_a_share_of_the_wrong_rank_is_caught() {
    TAMPER=repeat-share exits 1 "${perf[@]}" gather --ranks 3 -r 2 -d i64 -b 240 -e 240
    every_row '$9 == 10 && $13 == 10'
}

test_a_failed_call_ends_all_ranks() {
    TAMPER=refuse exits 1 "${perf[@]}" all_reduce --ranks 3 -b 8 -e 8
    says 'rank 2: TUTTI_ERR_ARGUMENT: .'
}

test_a_dead_rank_ends_all_ranks() {
    TAMPER=die exits 1 "${perf[@]}" all_reduce --ranks 3 -b 8 -e 8
    says 'rank 2'
}

test_timeout() {
    TAMPER=hang exits 1 "${perf[@]}" all_reduce --ranks 2 -b 8 -e 8 -T 1
    says 'a test of tutti took longer than --timeout'
}

both_ranks_hang() {
    (($(grep -c '^hanging' "$err") == 2))
}

test_ranks_die_with_their_parent() {
    local parent child
    : >"$err"
    TAMPER=hang "${perf[@]}" all_reduce --ranks 2 -b 8 -e 8 -T 90 >"$out" 2>"$err" &
    parent=$!
    eventually both_ranks_hang
    kill "$parent"
    while read -r _ child; do
        eventually has_ended "$child"
    done <"$err"
}

run_tests
