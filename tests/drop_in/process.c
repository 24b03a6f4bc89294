/* A forked child, and a standard error that takes nothing. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "drop_in/suite.h"

static void a_forked_child(struct rank *rank) {
    ncclComm_t comm = join(rank), part;
    int *data = ramp_create(rank->index, 4), status;
    NCCL(ncclGroupStart());
    NCCL(ncclAllReduce(data, data, 4, ncclInt, ncclSum, comm, rank->stream));
    const pid_t child = fork();
    if (child == 0) {
        GIVES(ncclGroupEnd(), ncclInvalidUsage);
        GIVES(ncclBcast(data, 1, ncclInt, 0, comm, rank->stream), ncclInvalidUsage);
        SAYS("ncclBcast: the communicator belongs to the process that forked this one");
        GIVES(ncclCommSplit(comm, 0, 0, &part, NULL), ncclInvalidUsage);
        GIVES(ncclCommRevoke(comm, 0), ncclInvalidUsage);
        NCCL(rank->index == 0 ? ncclCommAbort(comm) : ncclCommDestroy(comm));
        _exit(0);
    }
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    NCCL(ncclGroupEnd());
    check_ramp(rank, data, 1, 2, 4);
    check_works(rank, comm, rank->index, rank->size);
    NCCL(ncclCommDestroy(comm));
    ramp_destroy(data);
}

static void a_blocked_stderr(struct rank *rank) {
    static const char page[4096];
    int ends[2];
    signal(SIGPIPE, SIG_DFL);
    CHECK(pipe2(ends, O_NONBLOCK) == 0);
    while (write(ends[1], page, sizeof page) > 0)
        continue;
    CHECK(fcntl(ends[1], F_SETFL, 0) == 0 && dup2(ends[1], STDERR_FILENO) >= 0);
    GIVES(ncclGetVersion(NULL), ncclInvalidArgument);
    close(ends[0]);
    GIVES(ncclGroupEnd(), ncclInvalidUsage);
}

const struct test process_tests[] = {
    {"process: a forked child is refused", a_forked_child, 2, .flags = BASE_FLAGS},
    {"process: standard error is full, and then closed", a_blocked_stderr, 1,
     BASE_FLAGS | OWN_PROCESSES, .settings = "NCCL_DEBUG=WARN"},
    {0},
};
