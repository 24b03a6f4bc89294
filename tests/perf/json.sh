#!/usr/bin/env bash
# The file of -J. Usage: json.sh TAMPERED-TUTTI-PERF
# shellcheck source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
program=$1
perf=("$1" --device host -n 2 -b 8 -e 8)

test_layout() {
    exits 0 "${perf[@]}" gather -J "$work/layout" --ranks 2 -r 1 -e 32 -f 4 --min-busbw 1e-12
    prints "^# JSON goes to $work/layout$"
    json_has "$work/layout" 'j["version"] == 3 and j["tutti_format"] == 1 and j["errors"] == []' \
        'j["start_time"] <= j["end_time"] and j["tutti"]["host_bytes"] > 0' \
        'j["args"][1:3] == ["--device", "host"] and j["args"][9] == "gather"' \
        'j["config"]["step_factor"] == 4 and j["config"]["blocking_collectives"] == "false"' \
        '[(d["rank"], d["device"]) for d in j["config"]["devices"]] == [(0, -1), (1, -1)]' \
        '[(r["size"], r["count"]) for r in j["results"]] == [(8, 1), (32, 4)]' \
        'j["results"][0]["root"] == "     1"' \
        'j["out_of_bounds"] == {"count": 0, "okay": "true"}' \
        'j["average_bus_bandwidth"]["okay"] == "true"'
}

test_figures() {
    TAMPER_US='8 4' exits 0 "${perf[@]}" sendrecv -b 2000 -e 2000 --output_file "$work/figures"
    json_has "$work/figures" \
        'j["results"][0]["out_of_place"] == dict(time=4, alg_bw=0.5, bus_bw=0.5, nwrong=0)' \
        'j["results"][0]["in_place"] == dict(time=2, alg_bw=1, bus_bw=1, nwrong=None)' \
        'j["average_bus_bandwidth"] == {"bandwidth": 0.75, "okay": "unchecked"}'
    TAMPER_US=0 exits 0 "${perf[@]}" broadcast -J "$work/infinite"
    json_has "$work/infinite" 'j["results"][0]["in_place"]["alg_bw"] is None'
    TAMPER=flip exits 1 "${perf[@]}" all_reduce -J "$work/wrong"
    json_has "$work/wrong" 'j["out_of_bounds"] == {"count": 2, "okay": "false"}'
}

test_only_three_kinds_of_variable_are_recorded() {
    exits 0 env -i TOKEN=secret MY_CUDA_KEY=secret NCCLX=secret TUTTI_NCCL_LIBRARY=a NCCL_B=b \
        CUDA_C= "${perf[@]}" all_reduce -J "$work/variables"
    json_has "$work/variables" 'j["env"] == ["TUTTI_NCCL_LIBRARY=a", "NCCL_B=b", "CUDA_C="]'
}

test_any_bytes_stay_json() {
    local name=$work/$'a"\\\n\xff'
    # Valid characters; then a lone continuation, an overlong form, a surrogate, one past the last
    # code point, and a cut character.
    exits 0 env -i CUDA_A=$'"\\\t\x01\x7f\xc3\xa9\xe2\x82\xac\xf0\x9f\x8e\xbb' \
        CUDA_B=$'\x80|\xc0\xaf|\xed\xa0\x80|\xf4\x90\x80\x80|\xe2\x82' \
        "CUDA_C=$(printf %9000s '')" "${perf[@]}" all_reduce -J "$name"
    table_is_right 1
    json_has "$name" 'j["args"][-1].endswith("a\"\\\n\ufffd")' \
        'j["env"][0] == "CUDA_A=\"\\\t\x01\x7f\xe9\u20ac\U0001f3bb"' \
        'j["env"][1].replace("\ufffd", "?") == "CUDA_B=?|??|???|????|??"' 'len(j["env"][2]) == 9007'
}

test_existing_files_stay() {
    echo first >"$work/kept"
    echo second >"$work/kept.0"
    exits 0 "${perf[@]}" all_reduce -J "$work/kept"
    prints "^# JSON goes to $work/kept.1$"
    same "$(cat "$work/kept" "$work/kept.0")" $'first\nsecond'
    json_has "$work/kept.1" 'len(j["results"]) == 1'
}

test_a_pipe() {
    mkfifo "$work/pipe"
    cat "$work/pipe" >"$work/piped" &
    exits 0 "${perf[@]}" all_reduce -J "$work/pipe"
    wait $!
    json_has "$work/piped" '"end_time" in j'
}

test_bad_paths_are_refused_before_the_run() {
    refuses 'cannot write .*: No such file' "${perf[@]}" all_reduce --ranks 2 -J "$work/no/file"
    refuses 'cannot write .*: Is a directory' "${perf[@]}" all_reduce -J "$work"
    refuses 'cannot write .*: No space left' "${perf[@]}" all_reduce -J /dev/full
    refuses 'the table goes there' "${perf[@]}" all_reduce -J "$out"
    refuses "'' is not a file's name" "${perf[@]}" all_reduce -J ''
    refuses 'the last rank is 0' "${perf[@]}" reduce -r 1 -J "$work/refused"
    [[ ! -e $work/refused ]] || fail "a refused run left a file"
}

test_a_run_that_dies_keeps_its_rows() {
    TAMPER=die-at-16-bytes exits 1 "${perf[@]}" all_reduce --ranks 2 -e 16 -i 4 -J "$work/cut"
    json_has "$work/cut" '[r["size"] for r in j["results"]] == [8, 12] and "end_time" not in j'
}

test_a_file_that_fills_up_leaves_the_table() {
    TAMPER=limit-files exits 1 bash -o pipefail -c '"$@" | cat' bash "${perf[@]}" all_reduce \
        -e 400 -i 4 -J "$work/full"
    says 'cannot write .*/full.: File too large'
    table_is_right 99
    json_has "$work/full" '0 < len(j["results"]) < 99 and "end_time" not in j' \
        '[r["size"] for r in j["results"]] == list(range(8, 8 + 4 * len(j["results"]), 4))'
    TAMPER=fill-disk refuses 'cannot write .*: File too large' "${perf[@]}" all_reduce -J "$work/none"
    [[ ! -e $work/none ]] || fail "a file without its beginning was left"
}

test_each_case_has_its_own_flags_and_file() {
    exits 0 "$program" all_reduce --ranks 2 --device host --sizes '8, 1k,3K' -d i32 --in-place 0 \
        -J "$work/first" --then broadcast -b 4 -e 4 -R 2 -J "$work/second"
    json_has "$work/first" '[r["size"] for r in j["results"]] == [8, 1024, 3072]' \
        'j["results"][0]["in_place"]["time"] is None and j["results"][0]["bytes_in_use"] > 0'
    json_has "$work/second" '[r["type"] for r in j["results"]] == ["float"]' \
        'j["results"][0]["in_place"]["nwrong"] == 0 and len(j["config"]["devices"]) == 2' \
        'j["args"][1] == "broadcast" and j["out_of_bounds"]["count"] == 0'
    refuses 'rising sizes' "$program" all_reduce --then all_reduce --sizes 8,8
    refuses 'name a collective' "$program" all_reduce --then
    refuses 'the same ranks' "$program" all_reduce --then all_reduce --ranks 2
    refuses 'the same memory' "$program" all_reduce --device host --then all_reduce -G 1
    refuses 'a process for each rank' "$program" all_reduce -g 2 --then all_reduce
}

run_tests
