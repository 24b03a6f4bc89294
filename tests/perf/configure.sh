#!/usr/bin/env bash
# Configuring the project with a toolkit that is of no use, or unusual folders. Nothing is built.
# shellcheck source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
# shellcheck source=bench/setup.sh
source "$(dirname "$0")/../../bench/setup.sh"

if ! have meson; then
    echo "skipped, since there is no meson on PATH"
    exit "$exit_skipped"
fi

# configure STATUS CUDA-OPTION [CUDA-VERSION]: without a version, nvcc has no cuda.h beside it.
configure() {
    rm -rf "$work/build" "$work/toolkit"
    mkdir -p "$work"/toolkit/{bin,include}
    printf '#!/bin/sh\n' >"$work/toolkit/bin/nvcc"
    chmod +x "$work/toolkit/bin/nvcc"
    if (($# == 3)); then
        echo "#define CUDA_VERSION $3" >"$work/toolkit/include/cuda.h"
    elif compiles cc cuda.h; then
        echo "#error this hides the system's cuda.h" >"$work/toolkit/include/cuda.h"
    fi
    PATH=$work/toolkit/bin:$PATH exits "$1" meson setup --fatal-meson-warnings -Dmpi=disabled \
        "-Dcuda=$2" "$work/build" "$project_root"
}

test_a_wrapper_turns_cuda_off() {
    configure 0 auto
    prints 'CUDA is off: there is no cuda.h beside '
    prints 'CUDA *: NO'
    configure 1 enabled
    prints 'ERROR: .*there is no cuda.h beside '
}

test_an_old_toolkit_is_refused() {
    configure 1 enabled 12000
    prints 'ERROR: .*must be 12.1 or later'
}

test_what_is_left_out_is_skipped() {
    configure 0 auto 11080
    exits 0 meson test -C "$work/build" --no-rebuild api-sim mpi
    prints 'skipped, since the build has no CUDA'
    prints 'skipped, since the build has no MPI'
    prints '^Skipped: +2 *$'
}

test_libdir_may_lie_outside_the_prefix() {
    exits 0 meson setup -Dcuda=disabled -Dmpi=disabled -Dtests=disabled --prefix="$work/prefix" \
        --libdir="$work/lib" "$work/split-build" "$project_root"
    exits 0 pkg-config --cflags --libs "$work/split-build/meson-private/tutti.pc"
    prints "^-I$work/prefix/include -L$work/lib -ltutti"
}

run_tests
