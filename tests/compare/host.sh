#!/usr/bin/env bash
# bench/compare on host memory, with launches that fail and hang.
# Usage: host.sh BUILD-FOLDER TAMPERED-TUTTI-PERF
# shellcheck source=tests/perf/check.sh
source "$(dirname "$0")/../perf/check.sh"
compare=("$(dirname "$0")/../../bench/compare" --programs "$1" --no-plots --ranks 2 --once
    --largest 1K)
perf=$1/bench/tutti-perf
tampered=$2
(($(nproc) >= 2)) || { echo "skipped, since it needs 2 cores" && exit 77; }

# Stands for mpirun -np N, so that the ranks can be spoiled without the time that MPI takes to start.
forking_launcher() {
    cat >"$work/launcher" <<END
#!/usr/bin/env bash
$1
exec "\$3" --ranks "\$2" "\${@:4}"
END
    chmod +x "$work/launcher"
}

test_a_failed_case_costs_only_itself() {
    # The second case of three gets a file that it cannot write.
    # shellcheck disable=SC2016
    forking_launcher 'set -- "${@/%\/1.json//absent/1.json}"'
    exits 1 "${compare[@]}" host-halves --mpi "$work/launcher" "$perf" --output "$work/a"
    json_has "$work/a/figures.json" \
        '[s["variant"] for s in j["rows"]["host-halves"]["series"]] == ["BF16", "F16"]'
    prints '^- \*\*Failed\*\*: 2 ranks, F32: .*cannot write'
}

test_wrong_values_give_no_figure() {
    forking_launcher 'export TAMPER=skip'
    exits 1 "${compare[@]}" host-growth --mpi "$work/launcher" "$tampered" --output "$work/b"
    prints 'wrong values from Tutti'
    json_has "$work/b/figures.json" 'j["rows"]["host-growth"]["series"] == []'
}

test_a_silent_launch_is_ended() {
    forking_launcher "echo \$\$ >$work/pid; exec sleep 100"
    exits 1 "${compare[@]}" host-plain --mpi "$work/launcher" "$perf" --output "$work/c" \
        --patience 0.5
    prints 'printed nothing for 0.5 s'
    [[ ! -s $work/pid ]] || has_ended "$(<"$work/pid")" || fail "the launch still runs"
}

test_bad_requests() {
    refuses "no row 'fast'" "${compare[@]}" fast
    mkdir "$work/d" && touch "$work/d/figures.json"
    refuses 'exists; name another' "${compare[@]}" host --output "$work/d"
}

run_tests
