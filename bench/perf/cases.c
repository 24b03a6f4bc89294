/* Splits the command line, and checks that its cases can share their ranks. */
#include "cases.h"

#include <string.h>

#include "clients/common/fail.h"

static struct options *cases;
static int count, current;

static void share_ranks_and_memory(void) {
    enum memory memory = ANY_MEMORY;
    for (const struct options *one = cases; one < cases + count; one++) {
        if (one->threads * one->ranks_per_thread > 1)
            refuse("--then needs a process for each rank, so it takes no -t or -g above 1");
        if (one->mode == COMMUNICATORS && one > cases)
            refuse("communicators counts from a process's first, so it must be the first case");
        if (one->ranks && one->ranks != cases->ranks)
            refuse("all cases run on the same ranks: give --ranks before the first --then");
        if (one->peer == PEER_MPI && cases->ranks)
            refuse("--against mpi needs mpirun, not --ranks");
        if (one->memory != ANY_MEMORY && memory != ANY_MEMORY && one->memory != memory)
            refuse("all cases use the same memory, but some need the host and some a GPU");
        memory = one->memory == ANY_MEMORY ? memory : one->memory;
    }
    cases->memory = memory;
}

bool cases_parse(int argc, char **argv) {
    cases = allocate(argc, sizeof *cases);
    for (int first = 1, end = 1; end <= argc; end++) {
        if (end < argc && strcmp(argv[end], "--then") != 0)
            continue;
        if (!options_parse(argv[0], argv + first, end - first))
            return false;
        cases[count++] = options;
        first = end + 1;
    }
    if (count > 1)
        share_ranks_and_memory();
    options = cases[0];
    return true;
}

bool cases_advance(void) {
    if (current + 1 == count)
        return false;
    options = cases[++current];
    return true;
}

bool cases_need_mpi(void) {
    for (int i = 0; i < count; i++)
        if (cases[i].peer == PEER_MPI)
            return true;
    return false;
}
