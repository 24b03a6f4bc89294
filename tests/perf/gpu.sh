#!/usr/bin/env bash
# GPU memory and graphs, on the simulated driver.
# Usage: gpu.sh TAMPERED-TUTTI-PERF TUTTI-KERNELS TOUCH-KERNEL
# shellcheck disable=SC2016 source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
perf=("$1" -n 2)
kernels=$(realpath "$(dirname "$2")"/*kernels.so "$3" | paste -sd:)
export CUSIM_DELAY_US=0 # the library's own tests look for races

test_the_gpu_is_the_default() {
    exits 0 "${perf[@]}" all_reduce -b 8 -e 8
    prints 'GPU memory$'
    CUSIM_DEVICES=0 exits 0 "${perf[@]}" all_reduce -b 8 -e 8
    prints 'host memory$'
}

test_each_collective_with_and_without_a_graph() {
    local collective launches
    for collective in "${collectives[@]}"; do
        for launches in 0 2; do
            exits 0 "${perf[@]}" "$collective" --device cuda --ranks 3 -r 1 -b 18000 -e 40K -u 1 \
                -n 1 -w 0 -o mulsum -m $((2 - launches / 2)) -G "$launches"
            table_is_right 1
        done
    done
}

test_ranks_share_the_gpus_in_turn() {
    CUSIM_DEVICES=2 exits 0 "${perf[@]}" all_reduce --ranks 3 -b 8 -e 8 -J "$work/json"
    json_has "$work/json" '[d["device"] for d in j["config"]["devices"]] == [0, 1, 0]' \
        'len({d["device_hex"] for d in j["config"]["devices"]}) == 2' \
        'j["tutti"]["gpu_bytes"] > 0'
}

test_several_ranks_in_a_process() {
    local flags
    for flags in '-g 3 --buffer-calls 1 -G 1' '-t 2 -g 2 -R 1' '--ranks 2 -g 2 -R 1' '--ranks 2 -t 2 -R 2'; do
        # shellcheck disable=SC2086
        exits 0 "${perf[@]}" all_reduce -b 300K -e 300K -n 1 -w 0 $flags
        table_is_right 1
        prints '^# rank 2: .* on GPU 2 '
        prints '^# Buffers : (owned|registered)$'
    done
    CUSIM_DEVICES=1 exits 0 "${perf[@]}" all_reduce -b 300K -e 300K -n 1 -w 0 -g 3 -R 2
    table_is_right 1
}

test_a_kernel_between_calls() {
    CUSIM_KERNELS=$kernels exits 0 "${perf[@]}" all_reduce -b 8 -e 8 -g 2 -n 3 -w 0 -c 0 \
        --kernel-between 1
    # On each rank: one at the start, and three for each of the two timings.
    same "$(grep -c '^touch$' "$err")" 14
}

test_the_copy_limit_of_a_shared_gpu() {
    CUSIM_DEVICES=2 exits 0 "${perf[@]}" all_reduce --ranks 3 -b 4K -e 8K -u 1 --against copy \
        --repeat 1
    table_is_right 1
    prints '^# Against one copy on each GPU'
}

test_links() {
    exits 0 "${perf[@]}" bandwidth --ranks 2 -n 1 -w 0 -e 10K
    same "$(table_column 1)" "0 1 0 1 0 1"
    prints '^# Wrong bytes : 0 OK$'
    TAMPER_US='10 4' exits 0 "${perf[@]}" bandwidth -e 10000
    prints '^# rank +host-to-device +device-to-host$'
    prints '^ +0 +5.00 +2.00$'
}

test_the_time_of_a_graph_is_per_call() {
    TAMPER_US=60 exits 0 "${perf[@]}" all_reduce -b 8 -e 8 -G 3
    every_row '$6 == 10'
}

test_timings_go_on_through_the_buffers() {
    TAMPER=log exits 0 "${perf[@]}" all_reduce -b 100 -e 399 -w 0 -c 0
    same "$(awk 'NR == 1 { start = $3 } { print ($3 - start + 4096) % 4096 }' "$err" |
        paste -sd' ')" "0 100 200 0"
}

test_a_call_that_does_nothing_is_caught() {
    TAMPER=skip exits 1 "${perf[@]}" all_reduce --ranks 2 -b 9000004 -e 9000004
    every_row '$9 == 2 * $2 && $13 > 0'
}

test_too_little_memory() {
    CUSIM_MEMORY_MB=512 exits 1 "${perf[@]}" all_reduce -e 1G
    says 'bytes of GPU memory; lower --maxbytes'
}

run_tests
