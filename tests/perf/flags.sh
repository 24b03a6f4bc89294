#!/usr/bin/env bash
# What the command line accepts and refuses. Usage: flags.sh TUTTI-PERF
# shellcheck source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
program=$1
perf=("$program" all_reduce --device host -b 8 -e 8)

test_help_and_version() {
    exits 0 "$program" --help
    prints '^ +-b, --minbytes SIZE'
    prints '^Collectives: all_reduce broadcast gather'
    exits 0 "$program" --version
    prints '^tutti-perf [0-9]+\.[0-9]+\.[0-9]+$'
}

test_short_and_long_forms_agree() {
    local short=(-b 16 -e 48 -i 32 -f 1 -n 3 -w 2 -m 4 -N 2 -c 5 -d int32 -o max -r 1 -a 3 -z 2 -G 0
        -T 90 -u 7 -g 1 -t 1)
    local long=(--minbytes 16 --maxbytes=48 --stepbytes 32 --stepfactor 1 --iters 3 --warmup_iters 2
        --agg_iters 4 --run_cycles 2 --check 5 --datatype int32 --op max --root 1 --average 3
        --blocking 2 --cudagraph 0 --timeout 90 --unalign 7 --ngpus 1 --nthreads 1)
    local flags
    for flags in "${short[*]}" "${long[*]}"; do
        # shellcheck disable=SC2086
        exits 0 "${perf[@]}" --ranks 2 $flags
        table_is_right 4
        same "$(table_column 1)" "16 48 16 48"
        prints ' int32 +max '
        prints 'warmup iters: 2 iters: 3 agg iters: 4 validation: 5 graph: 0 unalign: 7$'
        prints '^# blocking: 2 average: 3 repeat: 1 '
    done
}

test_spellings_of_a_size() {
    local size bytes
    exits 0 "${perf[@]}" -b '1.5 KiB' -e 1536
    same "$(table_column 1)" 1536
    # A first size above the last is refused with its value, so nothing that large is allocated.
    while IFS='|' read -r size bytes; do
        if [[ $bytes == refused ]]; then
            refuses "minbytes: .* is not a size" "${perf[@]}" -b "$size"
        else
            refuses "minbytes \\($bytes\\) is above" "${perf[@]}" -b "$size" -e 0
        fi
    done < <(grep -v '^#' "$(dirname "$0")/sizes.txt")
}

test_names_of_types_and_operations() {
    local pair
    for pair in f32:float Half:half bf16:bfloat16 ' INT16 :int16' u64:uint64 f8e4m3:f8e4m3; do
        exits 0 "${perf[@]}" -d "${pair%:*}" -o ' Avg'
        same "$(table_column 3) $(table_column 4)" "${pair#*:} avg"
    done
    exits 0 "${perf[@]}" -d all -o bxor
    table_is_right 8
}

test_bad_values() {
    refuses "'0' is not a whole number from 1" "${perf[@]}" -n 0
    refuses "'2x' is not a whole number" "${perf[@]}" -f 2x
    refuses "'99999999999' is not a whole number" "${perf[@]}" -w 99999999999
    refuses "'4' is not a whole number from 0 to 3" "${perf[@]}" -a 4
    refuses "'257' is not a whole number from 1 to 256" "${perf[@]}" --ranks 257
    refuses "'f128' is not a type" "${perf[@]}" -d f128
    refuses "'median' is not an operation" "${perf[@]}" -o median
    refuses "'tpu' is not host or cuda" "${perf[@]}" --device tpu
    refuses "'gloo' is not mpi, nccl or copy" "${perf[@]}" --against gloo
    refuses "'16,' is not a list" "${perf[@]}" --nccl-ctas 16,
    refuses "'fast' is not a number" "${perf[@]}" --min-busbw fast
    refuses "'-2' is not a rank" "${perf[@]}" -r -2
}

test_bad_words() {
    refuses 'name a collective' "$program"
    refuses "'all_sort' is not a collective" "$program" all_sort
    refuses "unexpected argument 'gather'" "${perf[@]}" gather
    refuses "unknown flag '--fast'" "${perf[@]}" --fast
    refuses "unknown flag '-Q'" "${perf[@]}" -Q1
    refuses ': -n needs a value' "${perf[@]}" -n
}

test_conflicts() {
    refuses 'band takes integers, not float' "${perf[@]}" -o band
    refuses 'stepbytes must be at least 1' "${perf[@]}" -i 0
    refuses 'root is 2, but the last rank is 1' "$program" broadcast --ranks 2 -r 2
    refuses ': -G needs GPU memory' "${perf[@]}" -G 1
    refuses ': -G and -z' "${perf[@]}" -G 1 -z 1
    refuses 'against nccl needs GPU memory' "${perf[@]}" --against nccl
    refuses 'against mpi needs host memory' "${perf[@]}" --against mpi --device cuda
    refuses 'against mpi needs mpirun' "${perf[@]}" --against mpi --ranks 2
    refuses 'against mpi needs a process for each rank' "${perf[@]}" --against mpi -g 2
    refuses 'bandwidth needs a process for each rank' "$program" bandwidth -t 2
    refuses 'more than 256 ranks together' "${perf[@]}" --ranks 17 -t 4 -g 4
    refuses 'kernel-between needs GPU memory' "${perf[@]}" --kernel-between 1
    refuses 'allocation does not take --op' "$program" allocation -o max
    refuses 'wire takes only sums' "${perf[@]}" --wire int8 -o max
    refuses 'wire takes float, half' "${perf[@]}" --wire int8 -d int32
    refuses 'wire takes all_reduce' "$program" broadcast --wire bf16
    refuses 'nccl-ctas needs --against nccl' "${perf[@]}" --nccl-ctas 16
}

test_flags_that_only_nccl_tests_has() {
    exits 0 "${perf[@]}" -p 0 -R 0 -C 0
    refuses 'parallel_init.* not supported' "${perf[@]}" -p 1
}

test_wires() {
    local collective
    for collective in all_reduce reduce_scatter all_gather; do
        exits 0 "$program" "$collective" --device host --ranks 3 --sizes 12,20K -n 1 --wire int8
    done
}

test_without_a_gpu() {
    export CUDA_VISIBLE_DEVICES=
    refuses 'cannot use a GPU: .' "${perf[@]}" --device cuda --ranks 2
    exits 0 "$program" all_reduce -b 8 -e 8
    prints 'host memory$'
}

run_tests
