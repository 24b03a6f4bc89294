#!/usr/bin/env bash
# tutti-perf random, on host memory. Usage: random.sh TAMPERED-TUTTI-PERF
# shellcheck disable=SC2016 source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
perf=("$1" random --device host --ranks 3 -e 16K -n 1 -w 0 --min-time 0)

drawn() {
    awk '!/^#/ { NF = 11; print }' "$out"
}

kinds_in_column() {
    drawn | cut -d' ' -f"$1" | sort -u | wc -l
}

test_every_part_of_a_case_is_drawn() {
    exits 0 "${perf[@]}" --seed 1 -J "$work/json"
    every_row 'NF == 15 && $6 * $11 <= 16384 && $15 == "0"'
    same "$(for column in 1 2 3 5 8 9 10; do kinds_in_column $column; done | xargs)" \
        '200 14 14 4 16 16 2'
    (($(kinds_in_column 4) > 8 && $(kinds_in_column 11) > 8)) || fail "few operations or groups"
    json_has "$work/json" 'len({r["collective"] for r in j["results"]}) == 14' \
        'all((r["in_place"]["time"] is None) != (r["out_of_place"]["time"] is None) for r in j["results"])'
}

test_a_seed_repeats_its_case() {
    local last
    exits 0 "${perf[@]}" --cases 3
    last=$(drawn | tail -1)
    exits 0 "${perf[@]}" --cases 1 --seed "${last%% *}"
    same "$(drawn)" "$last"
    exits 0 "${perf[@]}" --cases 3
    [[ $(drawn | tail -1) != "$last" ]] || fail "two runs drew the same seed"
}

test_flags_narrow_the_draw() {
    exits 0 "${perf[@]}" --cases 20 -d bf16 -o max -r 2 -m 2 -u 1 --in-place 0 -b 4K
    every_row '$3 == "bfloat16" && $4 ~ /max|none/ && $5 ~ /^(2|-1)$/ && $6 >= 2048'
    every_row '$8 $9 $10 $11 == "11out2"'
}

test_a_wrong_value_fails_the_run() {
    TAMPER=flip exits 1 "${perf[@]}" --seed 1 --cases 60 -m 1
    prints '^# Out of bounds values : [1-9][0-9]* FAILED$'
}

test_refusals() {
    refuses 'maxbytes of at least 4096' "${perf[@]}" -e 1K
    refuses 'random takes no --sizes' "${perf[@]}" --sizes 8K
    refuses 'the last rank is 2' "${perf[@]}" -r 3
    refuses 'no case fits' "${perf[@]}" --against copy
    refuses 'only random takes --cases' "${perf[0]}" all_reduce --seed 1
}

run_tests
