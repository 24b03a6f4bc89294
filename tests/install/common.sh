# shellcheck shell=bash
# What the checks of an installation share.
set -euo pipefail
# shellcheck source=bench/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../bench/setup.sh"

unset LD_LIBRARY_PATH
allow_any_mpirun
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

version=$(project_version)

fail() {
    say "$*"
    exit 1
}

# prints PATTERN COMMAND...: it succeeds, and a line of its output matches.
prints() {
    timeout -k 5 900 "${@:2}" </dev/null >"$work/out" 2>"$work/err" ||
        fail "${*:2} failed: $(tail -n 40 "$work/out" "$work/err")"
    [[ ! $1 ]] || grep -Eq -- "$1" "$work/out" ||
        fail "${*:2} printed nothing like $1: $(<"$work/out")"
}

succeeds() {
    prints '' "$@"
}

# sums [LAUNCHER...] PROGRAM: outside/sum.c works.
sums() {
    prints "^$version 3\$" "$@"
}

# sums_under_mpi [LAUNCHER...] PROGRAM: the README's example works.
sums_under_mpi() {
    prints '^rank 1: the sum is 2$' mpirun -np 2 "$@"
}
