#!/usr/bin/env bash
# A build without MPI says so. Usage: without_mpi.sh TUTTI-PERF
# shellcheck source=tests/perf/check.sh
source "$(dirname "$0")/check.sh"
perf=("$1" all_reduce -b 8 -e 8)

test_under_mpirun() {
    OMPI_COMM_WORLD_RANK=0 refuses 'this build has no MPI' "${perf[@]}"
    PMI_RANK=1 refuses 'this build has no MPI' "${perf[@]}"
}

test_against_mpi() {
    refuses 'this build has no MPI' "${perf[@]}" --against mpi
}

run_tests
