#!/usr/bin/env bash
# The table and its footer, on host memory. Usage: table.sh TUTTI-PERF
# shellcheck disable=SC2016 source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
perf=("$1" --device host -n 2)

test_columns_and_footer() {
    exits 0 "${perf[@]}" all_reduce --ranks 2 -b 8 -e 2K -f 4
    table_is_right 5
    same "$(table_column 1)" "8 32 128 512 2048"
    same "$(table_column 2)" "2 8 32 128 512"
    every_row '$3 == "float" && $4 == "sum" && $5 == -1 && $6 > 0 && $10 > 0'
    prints '^# +size +count +type +redop +root( +time +algbw +busbw +#wrong){2}$'
    prints '^# Avg bus bandwidth    : [0-9.e+-]+ $'
}

test_every_collective() {
    local collective ranks
    for collective in "${collectives[@]}"; do
        for ranks in 1 2 5; do
            exits 0 "${perf[@]}" "$collective" --ranks "$ranks" -r $((ranks / 2)) -m "$ranks" \
                -o mulsum -u 1 -b 0 -e 400002 -i 200001
            if [[ $collective == barrier ]]; then table_is_right 1; else table_is_right 3; fi
        done
    done
}

test_the_norm() {
    local norm=("${perf[@]}" all_reduce_rms_norm)
    exits 0 "${norm[@]}" --ranks 5 -d all --width 100 -u 1 -m 2 -b 0 -e 100000 -i 50000
    table_is_right 9
    every_row '$2 % 100 == 0'
    exits 0 "${norm[@]}" -g 2 -d bf16 -b 8K -e 1M -f 8
    table_is_right 3
    refuses 'takes float, half or bfloat16, not double' "${norm[@]}" -d f64
    refuses 'takes no --against' "${norm[@]}" --against copy
}

test_experts() {
    exits 0 "${perf[@]}" experts --ranks 3 -d all --width 100 -u 1 -m 2 -b 0 -e 100000 -i 50000
    table_is_right 9
    refuses 'no peer has experts' "${perf[@]}" experts --against copy
}

test_what_a_size_means() {
    local pair
    for pair in reduce:300 sendrecv:300 all_gather:100 reduce_scatter:100 scatter:100 alltoall:100 \
        gatherv:100 alltoallv:100; do
        exits 0 "${perf[@]}" "${pair%:*}" --ranks 3 -b 1200 -e 1200
        same "$(table_column 1) $(table_column 2)" "1200 ${pair#*:}"
    done
}

test_costs_of_the_communicator() {
    exits 0 "${perf[@]}" barrier --ranks 2
    prints '^# Memory per rank : 0.000 MiB GPU, [0-9.]*[1-9][0-9.]* MiB host$'
    prints '^# Creation and first allreduce : tutti [0-9.]+ ms$'
}

test_only_the_routes_of_the_timed_call() {
    local pair
    for pair in all_reduce:allreduce reduce:reduce gather:gather all_gatherv:allgatherv \
        reduce_scatter:reduce_scatter sendrecv:send bandwidth:send barrier:; do
        exits 0 "${perf[@]}" "${pair%:*}" --ranks 2
        same "$(awk '/: shm, / { print $2 }' "$out" | sort -u)" "${pair#*:}"
        same "$(grep -c '^# rank [01]: ' "$out")" 2
    done
}

test_alone_it_is_one_rank() {
    exits 0 "${perf[@]}" allreduce -b 1K -e 1K
    table_is_right 1
    prints ': all_reduce, 1 rank, host memory$'
}

# The footer has more digits than the columns, so it shows the factor even on a slow machine.
test_bandwidths_follow_from_the_times() {
    local pair
    for pair in all_reduce:1.5 broadcast:1 gather:0.75 reduce:1 reduce_scatter:0.75 \
        all_gather:0.75 scatter:0.75 alltoall:0.75 sendrecv:1 alltoallv:0.75; do
        exits 0 "${perf[@]}" "${pair%:*}" --ranks 4 -b 1M -e 2M
        awk -v factor="${pair#*:}" '
            function near(a, b, slack) { return (a - b) ^ 2 <= (slack + b / 100) ^ 2 }
            !/^#/ {
                for (c = 6; c <= 10; c += 4) {
                    algbw = $1 / $c / 1000
                    if (!near($(c + 1), algbw, 0.01) || !near($(c + 2), algbw * factor, 0.01)) bad++
                    total += algbw * factor
                    results++
                }
            }
            /Avg bus bandwidth/ { average = $6 }
            END { exit bad || results != 4 || !near(average, total / results, 0) }' "$out" ||
            fail "the bandwidths of $pair do not follow from the times"
    done
}

test_odd_sizes_are_kept() {
    exits 0 "${perf[@]}" all_reduce --ranks 3 -d u8 -b 0 -e 21 -i 7 -u 1
    table_is_right 4
    same "$(table_column 1)" "0 7 14 21"
    exits 0 "${perf[@]}" gather --ranks 3 -d half -b 5 -e 45 -i 20 -u 3
    table_is_right 3
    same "$(table_column 1)/$(table_column 2)" "0 24 42/0 4 7"
    exits 0 "${perf[@]}" broadcast --ranks 2 -d i8 -b 0 -e 9 -f 3
    same "$(table_column 1)" "0 1 3 9"
}

test_all_types_and_operations() {
    local ranks pairs=$((8 * 11 + 6 * 8))
    # With 9 ranks, the sums of f8e5m2 have fewer terms than there are ranks.
    for ranks in 2 9; do
        exits 0 "${perf[@]}" all_reduce --ranks "$ranks" -n 1 -w 0 -d all -o all -b 1000 -e 1000
        table_is_right "$pairs"
        same "$(awk '!/^#/ { print $3, $4 }' "$out" | sort -u | wc -l)" "$pairs"
    done
}

test_all_roots() {
    local collective
    for collective in broadcast gather scatter gatherv scatterv; do
        exits 0 "${perf[@]}" "$collective" --ranks 3 -r all -o max -b 99K -e 99K
        table_is_right 3
        same "$(table_column 4)/$(table_column 5)" "none none none/0 1 2"
    done
}

test_without_checks() {
    exits 0 "${perf[@]}" all_reduce -c 0 -b 8 -e 8
    every_row 'NF == 13 && $9 == "N/A" && $13 == "N/A"'
}

test_least_bandwidth() {
    local run=("${perf[@]}" all_reduce --ranks 2 -b 1M -e 1M)
    exits 0 "${run[@]}" --min-busbw 1e-9
    prints '^# Avg bus bandwidth    : [0-9.e+-]+ OK$'
    exits 1 "${run[@]}" --min-busbw 1e9
    prints '^# Avg bus bandwidth    : [0-9.e+-]+ FAILED$'
    table_is_right 1
    NCCL_TESTS_MIN_BW=1e9 exits 1 "${run[@]}"
}

test_output_that_cannot_be_written() {
    exits 1 sh -c '"$@" >/dev/full' sh "${perf[@]}" all_reduce -b 8 -e 8
    says 'cannot write the results'
}

run_tests
