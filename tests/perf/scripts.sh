#!/usr/bin/env bash
# bench/run and bench/setup.sh, on a PATH where every tool that would act only logs its arguments.
# shellcheck disable=SC2016 source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
bench=$(cd "$(dirname "$0")/../../bench" && pwd)
unset CUDA_VISIBLE_DEVICES CUDA_MPS_PIPE_DIRECTORY CUDA_HOME
export default_cuda_home=$work/default

# mock NAME [SCRIPT]
mock() {
    printf '#!/bin/sh\necho "%s $*" >>%s/log\n%s\n' "$1" "$work" "${2:-}" >"$work/bin/$1"
    chmod +x "$work/bin/$1"
}

# toolkit FOLDER VERSION
toolkit() {
    mkdir -p "$1/bin" "$1/include"
    touch "$1/include/cuda.h"
    printf '#!/bin/sh\necho "Cuda tools, release %s, V0"; echo sm_80; echo sm_90\n' "$2" \
        >"$1/bin/nvcc"
    chmod +x "$1/bin/nvcc"
}

# machine GPUS: every package is installed, and so are nvcc and MPS.
machine() {
    local tool gpu listing=
    rm -rf "${work:?}"/{bin,log,build,default,home}
    mkdir "$work/bin"
    for tool in bash cat dirname env grep mktemp paste realpath rm sed seq sleep sort \
        timeout tr; do
        ln -s "$(command -v "$tool")" "$work/bin"
    done
    for ((gpu = 0; gpu < $1; gpu++)); do
        listing+="GPU $gpu: Some GPU (UUID: GPU-a$gpu-0000)\n"
    done
    (($1 == 0)) || mock nvidia-smi "[ \$1 = -L ] && printf '$listing' || echo 9.0"
    mock apt-get
    mock ninja
    mock meson "echo 1.0.1; echo \"with \$(command -v nvcc)\" >>$work/log"
    mock sudo '"$@"'
    mock nproc 'echo 3'
    mock dpkg-query 'echo installed'
    toolkit "$work" 12.1
    mock mpirun 'echo "pipe=$CUDA_MPS_PIPE_DIRECTORY gpus=$CUDA_VISIBLE_DEVICES"'
    mock nvidia-cuda-mps-control "read -r word; echo \"mps \$word\" >>$work/log
        [ \"\$word\" != get_server_list ]"
}

# run STATUS ARGUMENT...
run() {
    exits "$1" env PATH="$work/bin" BUILD_DIR="$work/build" "$bench/run" "${@:2}"
}

# call STATUS FUNCTION ARGUMENT...
call() {
    exits "$1" env PATH="$work/bin" bash -euc 'source "$0"; "$@"' "$bench/setup.sh" "${@:2}"
}

ran() {
    grep -Eq -- "$1" "$work/log" || fail "nothing like '$1' in: $(<"$work/log")"
}

never_ran() {
    ! grep -Eq -- "$1" "$work/log" || fail "'$1' is in: $(<"$work/log")"
}

test_scripts_have_help_and_version() {
    local script
    machine 0
    for script in run wire ../tests/{run,abi/check,cross/run,fuzz/run,model/check,mpi/against} \
        ../tests/{multicast/report,mutants/run,nodes/cluster}; do
        exits 0 env PATH="$work/bin" "$bench/$script" --help
        prints "${script#../} "
        exits 0 env PATH="$work/bin" "$bench/$script" --version
        prints '^tutti [0-9]+\.[0-9]+\.[0-9]+$'
    done
}

test_counting_gpus() {
    local pair
    machine 0
    call 0 count_gpus
    prints '^0$'
    machine 3
    call 0 count_gpus
    prints '^3$'
    for pair in :0 -1:0 2,0:2 0,7,1:1 GPU-a1,GPU-a2-0000:2; do
        CUDA_VISIBLE_DEVICES=${pair%:*} call 0 count_gpus
        same "$(<"$out")" "${pair#*:}"
    done
}

test_only_what_is_missing_is_installed() {
    machine 0
    call 0 install_packages meson spin
    never_ran apt-get
    mock dpkg-query 'exit 1'
    call 0 install_packages meson spin ninja-build
    says 'installing spin$'
    ran '^apt-get .* install .*recommends spin$'
    if ((EUID == 0)); then never_ran sudo; else ran '^sudo .*apt-get'; fi
    rm "$work/bin/apt-get"
    call 1 install_packages spin
    says 'no apt-get; install .* spin'
}

test_without_a_gpu() {
    machine 0
    run 0 -n 5
    ran '^meson setup .*-Dcuda=disabled'
    ran '^mpirun -np 3 .*/tutti-perf all_reduce -b 8 -f 2 --device host -e 64M -n 5$'
    run 0 bandwidth
    ran '^mpirun .* bandwidth --device host -e 64M$'
    run 0 gather --ranks 5 -i 1K
    ran '^mpirun -np 5 .* gather -b 8 -f 1 '
    run 2 --ranks many
}

test_one_rank_per_gpu() {
    machine 2
    run 0
    ran '^meson setup .*-Dgpu_archs=90 '
    ran '^mpirun -np 2 .* --device cuda -e 256M$'
    never_ran mps
}

test_host_memory_needs_no_cuda() {
    local flag
    for flag in --against=mpi --device=host; do
        machine 2
        run 0 "$flag"
        ran '^meson setup .*-Dcuda=disabled'
        ran '^mpirun -np 3 .* --device host '
    done
}

test_the_build_gets_the_first_toolkit_that_fits() {
    machine 2
    toolkit "$work/home" 12.10
    toolkit "$work/default" 13.0
    CUDA_HOME=$work/home run 0
    ran "^with $work/bin/nvcc$"
    toolkit "$work" 12.0
    CUDA_HOME=$work/home run 0
    says "skipping $work/bin/nvcc: its version is 12.0"
    ran "^with $work/home/bin/nvcc$"
    toolkit "$work/home" 9.2
    CUDA_HOME=$work/home run 0
    ran "^with $work/default/bin/nvcc$"
    never_ran cuda=disabled
}

test_no_toolkit_fits() {
    machine 2
    rm "$work/include/cuda.h"
    toolkit "$work/default" 11.8
    run 0
    says "skipping $work/bin/nvcc: there is no cuda.h"
    says "skipping $work/default/bin/nvcc: its version is 11.8"
    says 'runs on host memory'
    ran '^meson setup .*-Dcuda=disabled'
    ran '^mpirun .* --device host '
}

test_an_old_meson_is_replaced() {
    local venv=$work/build/meson-venv
    machine 0
    run 0
    [[ ! -e $venv ]] || fail "Meson 1.0.1 was replaced"
    machine 0
    ln -s "$(command -v mkdir)" "$(command -v ln)" "$work/bin"
    mock meson 'echo 0.61.2'
    mock new-meson
    mock dpkg-query 'case $* in *python3-venv) ;; *) echo installed ;; esac'
    mock pip "ln -s $work/bin/new-meson $venv/bin/meson"
    mock python3 "[ \$2 = venv ] && mkdir -p \$3/bin && ln -s $work/bin/pip \$3/bin"
    run 0
    says 'Meson 0.61.2 is older than 1.0'
    ran '^apt-get .* python3-venv$'
    ran '^new-meson setup '
    never_ran '^meson setup'
    rm "$work/log"
    run 0
    ran '^new-meson setup '
    never_ran '^pip'
}

# steps STATUS LAST-LINE STEP...
steps() {
    exits "$1" bash -euc 'source "$0"; step_good() { true; }; step_bad() { false; true; }
        step_idle() { return 77; }; run_steps "$@"' "$bench/setup.sh" "${@:3}"
    same "$(sed -n '$ { s/^[^ ]* //; s/ in [0-9]* s//; p }' "$err")" "$2"
}

test_the_last_line_names_skipped_steps() {
    steps 0 'all steps passed' good good
    steps 0 '1 of 2 steps passed; skipped: idle' idle good
    steps 1 'failed: bad; skipped: idle' bad idle good
}

test_a_shared_gpu_gets_a_private_daemon() {
    machine 2
    CUDA_VISIBLE_DEVICES=1 run 0
    says '4 ranks share 1 GPU'
    prints '^pipe=/.* gpus=0$'
    ran '^mps quit$'
    [[ ! -e $(sed 's/^pipe=//; s/ gpus=.*//' "$out") ]] || fail "the daemon's folder is left"
}

test_a_failed_job_stops_the_daemon() {
    machine 1
    mock mpirun 'exit 7'
    run 7
    ran '^mps quit$'
}

test_a_signal_stops_the_job_and_the_daemon() {
    machine 1
    mock mpirun 'echo $$; kill $PPID; exec sleep 100'
    run 143
    has_ended "$(<"$out")" || fail "the job is still running"
    ran '^mps quit$'
}

test_a_running_daemon_is_left_alone() {
    machine 1
    mock nvidia-cuda-mps-control "cat >>$work/log"
    run 0
    prints '^pipe= '
    never_ran 'control -d|quit'
}

test_a_shared_gpu_without_mps() {
    machine 1
    rm "$work/bin/nvidia-cuda-mps-control"
    run 0
    says 'without MPS'
    ran '^mpirun -np 4 .* --device cuda '
}

run_tests
