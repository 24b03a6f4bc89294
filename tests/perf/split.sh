#!/usr/bin/env bash
# NCCL_TESTS_SPLIT and NCCL_TESTS_SPLIT_MASK. Usage: split.sh TAMPERED-TUTTI-PERF
# shellcheck disable=SC2016 source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
perf=("$1" --device host -n 1 -b 96 -e 96)

# groups VARIABLE=VALUE GROUPS: six ranks get these groups, and each group's results are right.
groups() {
    exits 0 env "$1" "${perf[@]}" all_reduce --ranks 6
    same "$(awk '$2 == "Rank" { print $5 }' "$out" | paste -sd' ')" "$2"
    table_is_right 1
}

test_rules_as_people_type_them() {
    local rule
    for rule in 'AND 0x1' '&1' and0b1 'MOD 2' '% 0X2' ' "mod 2" ' $'Mod\t2\r'; do
        groups "NCCL_TESTS_SPLIT=$rule" '0 1 0 1 0 1'
    done
    groups 'NCCL_TESTS_SPLIT=OR 0b11' '3 3 3 3 7 7'
    groups 'NCCL_TESTS_SPLIT=|1' '1 1 3 3 5 5'
    groups 'NCCL_TESTS_SPLIT=DIV 3' '0 0 0 1 1 1'
    groups 'NCCL_TESTS_SPLIT=/8' '0 0 0 0 0 0'
    groups 'NCCL_TESTS_SPLIT=AND -4' '0 0 0 0 4 4'
    groups NCCL_TESTS_SPLIT= ''
}

test_a_mask_is_hexadecimal_and_comes_first() {
    groups NCCL_TESTS_SPLIT_MASK=0x7 '0 1 2 3 4 5'
    groups NCCL_TESTS_SPLIT_MASK=12 '0 0 2 2 0 0'
    groups NCCL_TESTS_SPLIT_MASK=FFFFFFFC '0 0 0 0 4 4'
    NCCL_TESTS_SPLIT='MOD 2' groups NCCL_TESTS_SPLIT_MASK=0 '0 0 0 0 0 0'
    NCCL_TESTS_SPLIT='MOD 2' groups NCCL_TESTS_SPLIT_MASK= '0 1 0 1 0 1'
}

test_what_cannot_be_read_is_refused() {
    local value
    for value in 8 AND 'XOR 1' 'MOD 0' 'DIV -1' MOD=8 'MOD 2x' 'AND 0x' 'AND 0b2' 'OR 0x100000000'; do
        NCCL_TESTS_SPLIT=$value refuses "NCCL_TESTS_SPLIT: '$value' is not AND or OR" \
            "${perf[@]}" all_reduce --ranks 2
    done
    for value in '&7' 0b111 seven; do
        NCCL_TESTS_SPLIT_MASK=$value refuses 'is not a hexadecimal mask' "${perf[@]}" all_reduce
    done
    NCCL_TESTS_SPLIT_MASK=1 refuses 'unset NCCL_TESTS_SPLIT_MASK' "${perf[0]}" bandwidth --ranks 2
}

test_figures_are_those_of_a_group() {
    NCCL_TESTS_SPLIT='MOD 2' exits 0 "${perf[@]}" all_gather --ranks 4 -J "$work/json"
    prints ', 4 ranks, '
    prints '^# Groups : by NCCL_TESTS_SPLIT, of 2 ranks'
    json_has "$work/json" '[d["group"] for d in j["config"]["devices"]] == [0, 1, 0, 1]' \
        'j["results"][0]["count"] == 12' \
        'round((r := j["results"][0]["in_place"])["bus_bw"] / r["alg_bw"], 3) == 0.5'
    [[ ! -e $work/json.0 ]] || fail "another group wrote a file too"
}

test_wrong_values_of_every_group_count() {
    NCCL_TESTS_SPLIT='DIV 2' TAMPER=flip exits 1 "${perf[@]}" all_reduce --ranks 5
    every_row '$9 == 3'
    says 'rank 4: tutti, '
}

test_groups_of_different_sizes() {
    export NCCL_TESTS_SPLIT='MOD 2'
    local collective
    for collective in "${collectives[@]}"; do
        exits 0 "${perf[@]}" "$collective" --ranks 5 -r all
        every_row '$9 == 0 && $5 < 2'
    done
    refuses 'the last rank is 1' "${perf[@]}" reduce --ranks 5 -r 2
}

test_a_process_keeps_its_threads() {
    NCCL_TESTS_SPLIT='MOD 2' exits 0 "${perf[@]}" alltoall --ranks 3 -g 2
    same "$(awk '$2 == "Rank" { print $5 }' "$out" | paste -sd' ')" '0 0 1 1 0 0'
    table_is_right 1
}

run_tests
