# shellcheck shell=bash
# What CI's steps share. A step is a script in .ci/steps that installs and builds what it needs, so
# it also runs alone. It exits with 77 if it had to be skipped.
set -euo pipefail
# shellcheck source=bench/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../bench/setup.sh"
cd "$project_root"

builds=$project_root/build-ci
mkdir -p "$builds"
# Meson uses ccache by itself. Builds with equal flags then compile a file once between them.
export CCACHE_DIR=$builds/ccache CCACHE_NOHASHDIR=1
# Tests wait for much of the time.
export MESON_TESTTHREADS=$(($(nproc) / 2 + 3))
export PIP_DISABLE_PIP_VERSION_CHECK=1

skip() {
    say "skipped, since $*"
    exit "$exit_skipped"
}

# locked NAME COMMAND...: two steps run at a time, and may want the same thing.
locked() {
    local lock
    exec {lock}>"$builds/$1.lock"
    flock "$lock"
    "${@:2}"
    flock -u "$lock"
}

# need PKG...: installs those that are missing.
need() {
    locked packages install_packages "$@"
}

# sources PATTERN...: the project's files, committed or not.
sources() {
    git ls-files --cached --others --exclude-standard -- "$@"
}

# Installs what a build needs, and sets have_cuda.
prepare_to_build() {
    need git binutils gcc g++ libc6-dev meson ninja-build pkg-config ccache libcmocka-dev \
        openmpi-bin libopenmpi-dev
    locked packages use_recent_meson "$builds"
    allow_any_mpirun
    # shellcheck disable=SC2034 # the steps read it
    use_nvcc && have_cuda=true || have_cuda=false
}

# shared_build NAME [MESON OPTION...]: brings $builds/NAME up to date, and is quiet if that works.
shared_build() {
    locked "$1" quietly "$builds/$1.log" update_build "$builds/$1" -Dwerror=true "${@:2}"
}

update_build() {
    [[ -f $1/build.ninja ]] || configure_project "$@" || return
    ninja -C "$1"
}

# quietly LOG COMMAND...: shows the end of its output only if it fails.
quietly() {
    "${@:2}" &>"$1" || { tail -n 60 "$1" >&2 && return 1; }
}

# $builds/main has every part, by gcc. Its kernels are only simulated: see the step gpu_code.
main_build() {
    prepare_to_build
    shared_build main -Dgpu_archs=none -Dtests=enabled
}

# $builds/minimal has none of the optional parts, by clang.
minimal_build() {
    prepare_to_build
    need clang
    CC=clang shared_build minimal -Dcuda=disabled -Dmpi=disabled -Ddebug=false \
        --prefix=/opt/tutti --libdir=lib
}

# $builds/sanitizers is under ASan and UBSan.
sanitizers_build() {
    prepare_to_build
    shared_build sanitizers -Db_sanitize=address,undefined -Doptimization=1 -Dgpu_archs=none \
        -Ddebug=false -Dc_args=-g1
}

# fatbins_of BUILD: the targets that are modules of kernels.
fatbins_of() {
    ninja -C "$1" -t targets all | sed -n 's/\.fatbin: .*/.fatbin/p'
}
