/* A libnccl.so.2 for the simulated driver: see ../README.md. */
#ifndef SIM_NCCL_DOUBLE_H
#define SIM_NCCL_DOUBLE_H

#include <cuda.h>
#include <nccl.h>
#include <pthread.h>
#include <stdbool.h>

#include "control.h"

enum { MOST_RANKS = 64, PIPE_BYTES = 64 << 10, MOST_OPS = 64 };

/* Collectives, and sends and receives, have separate connections. */
enum link { COLLECTIVE_LINK, PAIR_LINK, LINKS };

struct pipe {
    _Atomic size_t written, read;
    atomic_bool sender_came, receiver_came;
    char bytes[PIPE_BYTES];
};

/* The file that a communicator's ranks map. */
struct shared_file {
    atomic_int joined, connected; /* ranks that have made it, and their first collective */
    struct rank_state {
        _Atomic uint32_t futex;
        uint64_t host;
        CUuuid gpu;
    } rank_states[MOST_RANKS];
    struct pipe pipes[]; /* by link, sender and receiver */
};

enum task_kind { ALLREDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALLGATHER, SEND, RECV };

struct scaling {
    bool is_used;
    ncclDataType_t type;
    uint64_t bits;
    const void *address; /* or NULL */
};

struct task {
    enum task_kind kind;
    const char *send;
    char *recv;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
    int root; /* or the peer */
    struct scaling scaling;
    bool is_registered;
};

/* What one group holds for one communicator: a kernel, in the real library. */
struct launch {
    struct ncclComm *comm;
    CUstream stream;
    bool is_captured;
    uint64_t ticket; /* its place among the launches outside graphs */
    struct launch *next_captured;
    size_t count;
    struct task tasks[];
};

struct registration {
    const char *data;
    size_t bytes;
    struct registration *next;
};

struct ncclComm {
    int rank, ranks;
    bool blocking;
    CUcontext context;
    CUdevice device;
    char path[NCCL_UNIQUE_ID_BYTES];
    struct shared_file *shared_file;
    struct scaling ops[MOST_OPS];
    struct registration *registrations; /* under the lock */
    _Atomic ncclResult_t error;
    atomic_bool aborted;
    atomic_int callers; /* threads in a call on it */

    /* What the last group's end has still to do. */
    pthread_mutex_t lock;
    bool is_joining, has_connected;
    struct launch *unlaunched;

    _Atomic uint64_t launched, finished;
    struct launch *captured;
};

/* comm.c */
int version_emulated(void);
bool is_verbose(void);
/* Keeps the text for ncclGetLastError, and gives `result`. */
__attribute__((format(printf, 2, 3))) ncclResult_t complain(ncclResult_t result, const char *format,
                                                            ...);
struct pipe *pipe_of(const struct ncclComm *comm, enum link link, int sender, int receiver);
/* Does what it can of the last group's work. ncclInProgress while that waits for peers. */
ncclResult_t comm_advance(struct ncclComm *comm);
void comm_reclaim(struct ncclComm *comm);

/* group.c. Outside a group, each of these is a group of its own. */
ncclResult_t group_add_task(struct ncclComm *comm, const struct task *task, CUstream stream);
ncclResult_t group_add_joining(struct ncclComm *comm);
ncclResult_t group_add_reclaiming(struct ncclComm *comm);
ncclResult_t group_fail(ncclResult_t result);
/* nccl.h declares these without a prototype. NOLINTNEXTLINE(readability-redundant-declaration) */
ncclResult_t ncclGroupStart(void), ncclGroupEnd(void);

/* launch.c. Says that this rank has come, and whether all the peers that it needs have too. */
bool launch_connect(const struct launch *launch);
ncclResult_t launch_queue(struct launch *launch);

/* memory.c */
bool memory_is_registered(const struct ncclComm *comm, const char *data);

/* arithmetic.c. 0 for a type that NCCL lacks. */
size_t width_of(ncclDataType_t type);
/* The rank's input as it enters a reduction, in memory for the caller to free. */
char *arithmetic_prepare(const struct task *task, size_t count, int ranks);
/* Reduces one input of task->count elements for each rank, which it may overwrite. */
void arithmetic_reduce(const struct task *task, char *inputs, int ranks);

#endif
