# shellcheck shell=bash
# What bench/run, tests/run and .ci/run share: installing, building and a private MPS daemon.
# Everything here reports on stderr, so that stdout carries results alone.

project_root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
: "${default_cuda_home:=/usr/local/cuda}"
exit_skipped=77

say() {
    printf '%s: %s\n' "$0" "$*" >&2
}

have() {
    command -v "$1" >/dev/null
}

project_version() {
    sed -nE "s/^ +version: '(.*)',$/\1/p" "$project_root/meson.build"
}

# Prints the comment that opens the script. A script may define its own.
usage() {
    sed -nE '1d; /^#/!q; s/^# ?//p' "$0"
}

# answer_if_asked ARGUMENT: answers --help or --version, and then exits.
answer_if_asked() {
    case $1 in
    -h | --help) usage && exit ;;
    --version) echo "tutti $(project_version)" && exit ;;
    esac
}

refuse_usage() {
    usage >&2
    exit 2
}

# compiles COMPILER HEADER
compiles() {
    echo "#include <$2>" | "$1" -E -x c - >/dev/null 2>&1
}

# What a package provides may also come from pip, conda or a cluster's modules.
package_is_present() {
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]] && return
    case $1 in
    gcc) have cc || have gcc ;;
    libc6-dev) compiles cc stdio.h || compiles gcc stdio.h ;;
    ninja-build) have ninja ;;
    openmpi-bin) have mpirun ;;
    libopenmpi-dev) compiles mpicc mpi.h ;;
    libcmocka-dev) pkg-config --exists cmocka 2>/dev/null ;;
    python3-venv) python3 -c 'import ensurepip' 2>/dev/null ;;
    *) have "$1" ;;
    esac
}

# install_packages PKG...: installs those that are missing.
install_packages() {
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    for package in "$@"; do
        package_is_present "$package" || missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    if ! have apt-get; then
        say "this system has no apt-get; install what Debian calls ${missing[*]}, and run this again"
        return 1
    fi
    if ((EUID != 0)); then
        if ! have sudo; then
            say "there is no sudo; as root, run: apt-get install ${missing[*]}"
            return 1
        fi
        apt=(sudo "${apt[@]}")
    fi
    say "installing ${missing[*]}"
    # One unreachable source fails the update, though the others may have all that is needed.
    "${apt[@]}" update >&2 || true
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
}

# at_least WANTED VERSION
at_least() {
    printf '%s\n' "$1" "$2" | sort -C -V
}

# The build looks for the headers beside the compiler, where a wrapper or a ccache link has none.
has_cuda_headers() {
    local root
    root=$(dirname "$(dirname "$(realpath "$1")")")
    [[ -f $root/include/cuda.h ]] || compgen -G "$root/targets/*/include/cuda.h" >/dev/null ||
        compiles cc cuda.h
}

# Prints the first CUDA compiler that the build can use, or fails. It says why it skips any.
find_nvcc() {
    local candidates nvcc version
    mapfile -t candidates < <(type -aP nvcc)
    for nvcc in "${candidates[@]}" ${CUDA_HOME:+"$CUDA_HOME/bin/nvcc"} \
        "$default_cuda_home/bin/nvcc"; do
        [[ -x $nvcc ]] || continue
        version=$("$nvcc" --version | sed -nE 's/.*release ([0-9.]+).*/\1/p') || true
        if ! at_least 12.1 "$version"; then
            say "skipping $nvcc: its version is ${version:-unknown}, and 12.1 or later is needed"
        elif ! has_cuda_headers "$nvcc"; then
            say "skipping $nvcc: there is no cuda.h beside it"
        else
            echo "$nvcc"
            return
        fi
    done
    return 1
}

# Puts that compiler first on PATH, where Meson looks, or fails.
use_nvcc() {
    local nvcc
    nvcc=$(find_nvcc) || return
    [[ $(type -P nvcc) == "$nvcc" ]] || PATH=$(dirname "$nvcc"):$PATH
}

# use_newest_meson VENV: installs it there, and puts it first on PATH.
use_newest_meson() {
    install_packages python3-venv
    python3 -m venv "$1" >&2
    "$1/bin/pip" install --quiet --disable-pip-version-check --upgrade meson >&2
    PATH=$1/bin:$PATH
}

# use_recent_meson BUILD_DIR: Ubuntu 22.04 and Debian 11 ship one that is too old.
use_recent_meson() {
    local version venv
    version=$(meson --version)
    ! at_least 1.0 "$version" || return 0
    venv=$(realpath -m "$1/meson-venv")
    say "Meson $version is older than 1.0, so this uses one from pip, in $venv"
    if "$venv/bin/meson" --version &>/dev/null; then
        PATH=$venv/bin:$PATH
    else
        use_newest_meson "$venv"
    fi
}

# install_build_packages [PKG...]: what the library and the benchmark need on host memory, and
# these. nvcc needs g++.
install_build_packages() {
    install_packages gcc libc6-dev meson ninja-build openmpi-bin libopenmpi-dev "$@"
}

# configure_project DIR [MESON OPTION...]
configure_project() {
    local dir=$1 setup=(meson setup) log
    shift
    if [[ -f $dir/meson-private/coredata.dat ]]; then
        setup+=(--reconfigure)
    fi
    say "building in $dir"
    if ! log=$("${setup[@]}" "$@" "$dir" "$project_root" 2>&1); then
        printf '%s\n' "$log" >&2
        return 1
    fi
}

# build_project DIR [MESON OPTION...]
build_project() {
    configure_project "$@" && ninja -C "$1" >&2
}

# say_verdict STEPS FAILED SKIPPED: a count and two lists of names. It fails if any step did.
say_verdict() {
    local skips summary="all steps passed in $SECONDS s"
    read -ra skips <<<"$3"
    if [[ $2 ]]; then
        summary="failed: $2"
    elif [[ $3 ]]; then
        summary="$(($1 - ${#skips[@]})) of $1 steps passed in $SECONDS s"
    fi
    say "$summary${3:+; skipped: $3}"
    [[ ! $2 ]]
}

# run_steps NAME...: runs each function step_NAME, and ends with one line on them all.
run_steps() {
    local step start status failures=() skips=()
    set +e # bash would ignore `set -e` in a step whose status is being tested
    for step in "$@"; do
        say "== $step"
        start=$SECONDS
        (
            set -e
            "step_$step"
        )
        status=$?
        case $status in
        0) ;;
        "$exit_skipped") skips+=("$step") ;;
        *) failures+=("$step") ;;
        esac
        say "== $step ended with status $status after $((SECONDS - start)) s"
    done
    set -e
    say_verdict $# "${failures[*]}" "${skips[*]}"
}

# Open MPI 4 and 5 must be told that root may run, and that ranks may outnumber the cores. As
# variables, these do no harm to another MPI.
allow_any_mpirun() {
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    export OMPI_MCA_rmaps_base_oversubscribe=1
    : "${PRTE_MCA_rmaps_default_mapping_policy:=:oversubscribe}"
    export PRTE_MCA_rmaps_default_mapping_policy
}

# Prints how many GPUs a CUDA program would see.
count_gpus() {
    local gpus entries entry count=0
    gpus=$(nvidia-smi -L 2>/dev/null) || gpus=
    if [[ ! -v CUDA_VISIBLE_DEVICES ]]; then
        grep -c '^GPU ' <<<"$gpus" || true
        return
    fi
    # Each entry is an index or the start of a UUID. CUDA stops at the first that names no GPU.
    IFS=', ' read -r -a entries <<<"$CUDA_VISIBLE_DEVICES"
    for entry in "${entries[@]}"; do
        [[ -n $entry && ($gpus == *"GPU $entry:"* || $gpus == *"(UUID: $entry"*) ]] || break
        count=$((count + 1))
    done
    echo "$count"
}

# Prints the architectures of this machine's GPUs that nvcc knows, or else one whose PTX they run.
local_gpu_archs() {
    local archs
    archs=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d . |
        sort -un | grep -Fx -f <(nvcc --list-gpu-code | sed 's/^sm_//') | paste -sd,) || true
    echo "${archs:-80}"
}

mps_command() {
    timeout 30 nvidia-cuda-mps-control <<<"$1" >/dev/null 2>&1
}

# Makes this shell's CUDA programs run under MPS, or fails. A daemon that already serves them is
# used as it is. Call stop_private_mps from an EXIT trap.
start_private_mps() {
    have nvidia-cuda-mps-control || return 1
    if mps_command get_server_list; then
        say "using the MPS daemon that is already running"
        return
    fi
    private_mps_dir=$(mktemp -d) || return 1
    private_mps_environment=$(export -p | grep -E '^declare -x CUDA_(MPS_|VISIBLE_DEVICES)' || true)
    export CUDA_MPS_PIPE_DIRECTORY=$private_mps_dir CUDA_MPS_LOG_DIRECTORY=$private_mps_dir
    # The daemon must not hold our output open, or a reader of it would wait for the daemon.
    if ! nvidia-cuda-mps-control -d </dev/null >/dev/null 2>&1; then
        say "the MPS daemon did not start"
        stop_private_mps
        return 1
    fi
    # The daemon numbers the GPUs that it sees from 0, and its clients go by those numbers.
    if [[ -v CUDA_VISIBLE_DEVICES ]]; then
        CUDA_VISIBLE_DEVICES=$(seq -s, 0 $(($(count_gpus) - 1)))
    fi
    say "started a private MPS daemon"
}

# Undoes start_private_mps. It does nothing if that started no daemon.
stop_private_mps() {
    [[ -n ${private_mps_dir:-} ]] || return 0
    mps_command quit || true
    rm -rf "$private_mps_dir"
    unset private_mps_dir CUDA_MPS_PIPE_DIRECTORY CUDA_MPS_LOG_DIRECTORY
    eval "${private_mps_environment//declare -x/export}"
}
