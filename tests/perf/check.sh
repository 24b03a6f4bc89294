# shellcheck shell=bash
# What the tests of tutti-perf share. Each test_* function is a test, and run_tests runs them all.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
out=$work/out
err=$work/err

# shellcheck disable=SC2034
collectives=(all_reduce broadcast gather reduce reduce_scatter all_gather scatter alltoall sendrecv
    barrier gatherv scatterv all_gatherv reduce_scatterv alltoallv)

fail() {
    printf 'FAILED: %s\n--- stdout\n%s\n--- stderr\n%s\n' "$*" "$(<"$out")" "$(<"$err")" >&2
    exit 1
}

# exits STATUS COMMAND...: runs the command and keeps its output for the functions below.
exits() {
    local wanted=$1 status=0
    shift
    timeout -k 5 100 "$@" >"$out" 2>"$err" </dev/null || status=$?
    ((status == wanted)) || fail "$* exited with $status, not $wanted"
}

prints() {
    grep -Eq -- "$1" "$out" || fail "stdout has no line like: $1"
}

says() {
    grep -Eq -- "$1" "$err" || fail "stderr has no line like: $1"
}

same() {
    [[ $1 == "$2" ]] || fail "got '$1', expected '$2'"
}

# refuses MESSAGE COMMAND...
refuses() {
    local message=$1
    shift
    exits 2 "$@"
    says "$message"
    same "$(<"$out")" ""
}

# Prints the table's Nth column on one line.
table_column() {
    awk -v n="$1" '!/^#/ { print $n }' "$out" | paste -sd' '
}

# every_row AWK-CONDITION
every_row() {
    awk "!/^#/ { rows++; if (!($1)) bad++ } END { exit bad || !rows }" "$out" ||
        fail "not every row has $1"
}

# table_is_right ROWS: it has that many rows of 13 columns, with no wrong value. A
# collective without an in-place form has no count in the last.
table_is_right() {
    same "$(grep -vc '^#' "$out")" "$1"
    local in_place=0
    ! grep -Eq '^# tutti-perf .*: (sendrecv|alltoallv|barrier),' "$out" || in_place=N/A
    every_row "NF == 13 && \$9 == \"0\" && \$13 == \"$in_place\""
    prints '^# Out of bounds values : 0 OK$'
}

# json_has FILE CONDITION...: the file is strict JSON, and each Python condition holds for it as j.
json_has() {
    python3 -c '
import json, sys
j = json.load(open(sys.argv[1], encoding="utf-8"), parse_constant=sys.exit)
sys.exit("\n".join(condition for condition in sys.argv[2:] if not eval(condition)) or None)' "$@" ||
        fail "wrong JSON: $(<"$1")"
}

# eventually COMMAND...
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || fail "never true: $*"
        sleep 0.05
    done
}

# A zombie has ended too: in a container, nothing may ever collect it.
has_ended() {
    ! grep -Eq '^State:\s+[^Z[:space:]]' "/proc/$1/status" 2>/dev/null
}

run_tests() {
    local name
    touch "$out" "$err"
    for name in $(compgen -A function test_); do
        echo "$name"
        ("$name")
    done
}
