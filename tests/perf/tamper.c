/* Linked between tutti-perf and the libraries with --wrap. It spoils or logs calls as the variable
   TAMPER says, on host memory, and plays back the timings in TAMPER_US. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include <tutti/tutti.h>

#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name
WRAPPED(tutti_allreduce);
WRAPPED(tutti_allreduce_rms_norm);
WRAPPED(tutti_gather);
WRAPPED(tutti_alltoallv);
WRAPPED(tutti_barrier);
WRAPPED(tutti_recv);
WRAPPED(tutti_group_begin);
WRAPPED(tutti_group_end);
WRAPPED(clock_gettime);

static _Thread_local int rank;

/* A timing reads the clock twice. The list gives each one's length on rank 0, in microseconds, and
   starts again at its end; on rank r they are r + 1 times as long. The timings of start-up come
   first, from TAMPER_STARTUP_US. It does not suit --ranks or -T, which read the clock as well. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
    static char *next;
    static bool is_start;
    char *list = getenv("TAMPER_US"), *startup = getenv("TAMPER_STARTUP_US");
    if (!list)
        return __real_clock_gettime(clock, now);
    if (!next)
        next = startup ? startup : "1";
    if (!*next)
        next = list;
    is_start = !is_start;
    *now = (struct timespec){.tv_nsec = is_start ? 0 : strtol(next, &next, 10) * 1000 * (rank + 1)};
    return 0;
}

static bool asked(const char *fault) {
    const char *wanted = getenv("TAMPER");
    return wanted && strcmp(wanted, fault) == 0;
}

static void limit_files(rlim_t bytes) {
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes});
}

static void flip_last_bit(void *memory, size_t bytes) {
    ((unsigned char *)memory)[bytes - 1] ^= 0x80;
}

/* A line per call: in place or not, and where `recv` lies from the start of its page. */
static void log_call(const char *library, const void *send, const void *recv) {
    fprintf(stderr, "%s %s %zu\n", library, send == recv ? "in" : "out",
            (size_t)((uintptr_t)recv % (uintptr_t)sysconf(_SC_PAGESIZE)));
}

/* In place of a call: says whether the last bytes of its buffers were used since the last one. */
static void log_use(const void *send, void *recv, size_t bytes) {
    const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    char *input = (char *)send + bytes - 1, *page = (char *)recv + bytes - page_bytes;
    unsigned char is_mapped = 0;
    mincore(page, page_bytes, &is_mapped);
    fprintf(stderr, "%s,%s\n", *input ? "written" : "-", is_mapped & 1 ? "read" : "-");
    *input = 0;
    madvise(page, page_bytes, MADV_DONTNEED);
}

tutti_status __wrap_tutti_allreduce(tutti_comm *comm, const void *send, void *recv, size_t count,
                                    tutti_type type, tutti_op op, tutti_stream stream) {
    static _Thread_local bool started; /* the call that ends the start-up is left alone */
    rank = tutti_comm_rank(comm);
    if (!started) {
        started = true;
        if (asked("fill-disk"))
            limit_files(256);
        return asked("skip-startup")
                   ? TUTTI_OK
                   : __real_tutti_allreduce(comm, send, recv, count, type, op, stream);
    }
    if (asked("limit-files"))
        limit_files(4096);
    if (asked("unscaled"))
        op = TUTTI_SUM;
    bool is_last_rank = rank == tutti_comm_size(comm) - 1;
    if (asked("log") && is_last_rank)
        log_call("tutti", send, recv);
    if (asked("log-stream"))
        fputs(stream ? "stream\n" : "caller\n", stderr);
    if (asked("log-use"))
        log_use(send, recv, count * tutti_type_size(type));
    if (asked("skip") || asked("log-use"))
        return TUTTI_OK;
    if (is_last_rank && (asked("die") || (asked("die-at-16-bytes") && count == 4)))
        raise(SIGKILL);
    if (asked("refuse") && is_last_rank)
        recv = NULL;
    if (asked("hang")) {
        fprintf(stderr, "hanging %d\n", getpid());
        pause();
    }
    tutti_status status = __real_tutti_allreduce(comm, send, recv, count, type, op, stream);
    if (asked("flip") && is_last_rank && recv)
        flip_last_bit(recv, count * tutti_type_size(type));
    return status;
}

tutti_status __wrap_tutti_allreduce_rms_norm(tutti_comm *comm, const void *send,
                                             const void *residual, const void *weight,
                                             void *new_residual, void *out, size_t rows,
                                             size_t width, tutti_type type,
                                             const tutti_norm *options, tutti_stream stream) {
    tutti_status status = __real_tutti_allreduce_rms_norm(
        comm, send, residual, weight, new_residual, out, rows, width, type, options, stream);
    flip_last_bit(asked("residual") ? new_residual : out, rows * width * tutti_type_size(type));
    return status;
}

tutti_status __wrap_tutti_gather(tutti_comm *comm, const void *send, void *recv, size_t count,
                                 tutti_type type, int root, tutti_stream stream) {
    tutti_status status = __real_tutti_gather(comm, send, recv, count, type, root, stream);
    size_t share = count * tutti_type_size(type);
    if (asked("repeat-share") && tutti_comm_rank(comm) == root)
        memcpy((char *)recv + share, recv, share);
    return status;
}

tutti_status __wrap_tutti_alltoallv(tutti_comm *comm, const void *send, const size_t *send_counts,
                                    const size_t *send_offsets, void *recv,
                                    const size_t *recv_counts, const size_t *recv_offsets,
                                    tutti_type type, tutti_stream stream) {
    for (int peer = 0; asked("log") && tutti_comm_rank(comm) == 1 && peer < tutti_comm_size(comm);
         peer++)
        fprintf(stderr, "%zu\n", send_counts[peer]);
    return __real_tutti_alltoallv(comm, send, send_counts, send_offsets, recv, recv_counts,
                                  recv_offsets, type, stream);
}

tutti_status __wrap_tutti_barrier(tutti_comm *comm, tutti_stream stream) {
    return asked("skip") ? TUTTI_OK : __real_tutti_barrier(comm, stream);
}

tutti_status __wrap_tutti_recv(tutti_comm *comm, void *recv, size_t count, tutti_type type,
                               int peer, tutti_stream stream) {
    tutti_status status = __real_tutti_recv(comm, recv, count, type, peer, stream);
    if (asked("flip-from-0-to-last") && peer == 0 &&
        tutti_comm_rank(comm) == tutti_comm_size(comm) - 1)
        flip_last_bit(recv, count);
    return status;
}

tutti_status __wrap_tutti_group_begin(void) {
    if (asked("log"))
        fputs("tutti group (\n", stderr);
    return __real_tutti_group_begin();
}

tutti_status __wrap_tutti_group_end(void) {
    if (asked("log"))
        fputs("tutti group )\n", stderr);
    return __real_tutti_group_end();
}

#ifdef HAVE_MPI
#include <mpi.h>

WRAPPED(MPI_Allreduce);

int __wrap_MPI_Allreduce(const void *send, void *recv, int count, MPI_Datatype type, MPI_Op op,
                         MPI_Comm comm) {
    if (asked("log"))
        log_call("mpi", send == MPI_IN_PLACE ? recv : send, recv);
    int result = __real_MPI_Allreduce(send, recv, count, type, op, comm);
    if (asked("flip-mpi"))
        flip_last_bit(recv, count * sizeof(float));
    return result;
}
#endif
