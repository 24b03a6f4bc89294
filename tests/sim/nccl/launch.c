/* Runs a launch, as a host function that has a kernel's access to memory. As in NCCL, a
   communicator runs one launch at a time, and a launch's collectives come before its transfers. */
#include <stdlib.h>
#include <string.h>

#include "base/futex.h"
#include "base/numbers.h"
#include "double.h"
#include "sim/cusim.h"

/* What the two ends must agree on. NCCL's algorithms depend on how collectives are grouped. */
struct header {
    uint64_t kind, count, type, op, root, grouped, registered;
};

struct transfer {
    struct pipe *pipe;
    int peer;
    bool sends;
    struct header header, received;
    char *data;
    size_t bytes, done; /* `done` counts the header too */
};

static bool is_pairwise(const struct task *task) {
    return task->kind == SEND || task->kind == RECV;
}

static void ring(struct ncclComm *comm, int rank) {
    comm->shared_file->rank_states[rank].futex++;
    futex_wake_all(&comm->shared_file->rank_states[rank].futex);
}

static size_t copy_some(struct pipe *pipe, bool sends, char *data, size_t bytes) {
    const size_t held = pipe->written - pipe->read;
    const size_t at = (sends ? pipe->written : pipe->read) % PIPE_BYTES;
    bytes = min_size(min_size(bytes, sends ? PIPE_BYTES - held : held), PIPE_BYTES - at);
    memcpy(sends ? pipe->bytes + at : data, sends ? data : pipe->bytes + at, bytes);
    *(sends ? &pipe->written : &pipe->read) += bytes;
    return bytes;
}

/* Whether it moved anything. Calls that differ hang, as real ones may. */
static bool step(struct ncclComm *comm, struct transfer *transfer) {
    const size_t before = transfer->done, head = sizeof transfer->header;
    struct header *header = transfer->sends ? &transfer->header : &transfer->received;
    if (transfer->done < head)
        transfer->done += copy_some(transfer->pipe, transfer->sends,
                                    (char *)header + transfer->done, head - transfer->done);
    if (transfer->done >= head && memcmp(header, &transfer->header, head) != 0) {
        complain(ncclInvalidUsage, "the calls of ranks %d and %d differ", comm->rank,
                 transfer->peer);
        transfer->bytes = SIZE_MAX - head;
    } else if (transfer->done >= head && transfer->bytes > 0) {
        const size_t moved = transfer->done - head;
        transfer->done += copy_some(transfer->pipe, transfer->sends, transfer->data + moved,
                                    transfer->bytes - moved);
    }
    if (transfer->done > before)
        ring(comm, transfer->peer);
    return transfer->done > before;
}

static bool is_done(const struct transfer *transfer) {
    return transfer->done == sizeof transfer->header + transfer->bytes;
}

static void run_transfers(struct ncclComm *comm, struct transfer *transfers, size_t count) {
    _Atomic uint32_t *futex = &comm->shared_file->rank_states[comm->rank].futex;
    for (bool finished = false; !finished && !comm->aborted;) {
        const uint32_t seen = *futex;
        bool moved = false, held_up[2][MOST_RANKS] = {0};
        finished = true;
        for (struct transfer *transfer = transfers; transfer < transfers + count; transfer++) {
            if (is_done(transfer) || held_up[transfer->sends][transfer->peer])
                continue;
            moved |= step(comm, transfer);
            held_up[transfer->sends][transfer->peer] = !is_done(transfer);
            finished &= is_done(transfer);
        }
        if (!moved && !finished)
            futex_wait(futex, seen, 10 * MILLISECOND);
    }
}

static struct transfer transfer_of(struct ncclComm *comm, const struct task *task, size_t grouped,
                                   bool sends, int peer, const char *data) {
    const size_t bytes = task->count * width_of(task->type);
    const struct header whole = {task->kind,           task->count, task->type, task->op,
                                 (uint64_t)task->root, grouped,     false};
    return (struct transfer){
        .pipe = pipe_of(comm, is_pairwise(task) ? PAIR_LINK : COLLECTIVE_LINK,
                        sends ? comm->rank : peer, sends ? peer : comm->rank),
        .peer = peer,
        .sends = sends,
        .header = is_pairwise(task)
                      ? (struct header){.count = bytes, .registered = task->is_registered}
                      : whole,
        .data = (char *)data,
        .bytes = bytes};
}

static bool carries(const struct task *task, int sender, int receiver) {
    return (task->kind != BROADCAST || sender == task->root) &&
           (task->kind != REDUCE || receiver == task->root);
}

static void run_collective(struct ncclComm *comm, const struct task *task, size_t grouped) {
    const size_t bytes = task->count * width_of(task->type), ranks = (size_t)comm->ranks;
    const size_t shares = task->kind == REDUCE_SCATTER ? ranks : 1;
    const bool reduces = task->kind <= REDUCE_SCATTER;
    char *input = reduces ? arithmetic_prepare(task, task->count * shares, comm->ranks) : NULL;
    char *inputs = reduces ? malloc(ranks * bytes) : NULL;
    struct transfer transfers[2 * MOST_RANKS];
    size_t count = 0;
    for (int peer = 0; peer < comm->ranks; peer++) {
        const size_t offset = (size_t)peer * bytes;
        if (carries(task, comm->rank, peer))
            transfers[count++] =
                transfer_of(comm, task, grouped, true, peer,
                            (reduces ? input : task->send) + (shares > 1) * offset);
        if (carries(task, peer, comm->rank))
            transfers[count++] =
                transfer_of(comm, task, grouped, false, peer,
                            (reduces ? inputs : task->recv) + (task->kind != BROADCAST) * offset);
    }
    run_transfers(comm, transfers, count);
    if (reduces && carries(task, comm->rank, comm->rank) && !comm->aborted)
        arithmetic_reduce(task, inputs, comm->ranks);
    free(input);
    free(inputs);
}

/* A pass has the next send to each peer and the next receive from each, and ends as a whole. */
static void run_in_passes(struct ncclComm *comm, struct transfer *transfers, size_t count) {
    struct transfer pass[2 * MOST_RANKS];
    while (count > 0) {
        bool is_taken[2][MOST_RANKS] = {0};
        size_t taken = 0, left = 0;
        for (const struct transfer *transfer = transfers; transfer < transfers + count;
             transfer++) {
            const bool waits = is_taken[transfer->sends][transfer->peer];
            is_taken[transfer->sends][transfer->peer] = true;
            *(waits ? &transfers[left++] : &pass[taken++]) = *transfer;
        }
        run_transfers(comm, pass, taken);
        count = left;
    }
}

static void run_tasks(const struct launch *launch) {
    struct ncclComm *comm = launch->comm;
    struct transfer *transfers = malloc(launch->count * sizeof *transfers);
    const struct task *end = launch->tasks + launch->count;
    size_t count = 0;
    for (const struct task *task = launch->tasks; task < end; task++)
        if (is_pairwise(task))
            transfers[count++] = transfer_of(comm, task, 0, task->kind == SEND, task->root,
                                             task->kind == SEND ? task->send : task->recv);
    /* NCCL keeps no order among a group's collectives. */
    for (const struct task *task = end; task-- > launch->tasks;)
        if (!is_pairwise(task))
            run_collective(comm, task, launch->count - count);
    run_in_passes(comm, transfers, count);
    free(transfers);
}

static void run_launch(void *argument) {
    struct launch *launch = argument;
    struct ncclComm *comm = launch->comm;
    for (int64_t start = clock_now(); !launch->is_captured && comm->finished != launch->ticket;)
        clock_back_off(start);
    if (nccl_control.fault == NCCL_NETWORK_FAILS) {
        comm->error = complain(ncclRemoteError, "the simulated network has failed");
        for (int64_t start = clock_now(); !comm->aborted;)
            clock_back_off(start);
    }
    cusim_act_as_kernel(comm->device);
    if (!comm->aborted)
        run_tasks(launch);
    if (!launch->is_captured) {
        free(launch);
        comm->finished++;
    }
}

static bool connect_task(struct ncclComm *comm, const struct task *task) {
    if (!is_pairwise(task)) {
        comm->shared_file->connected += !comm->has_connected;
        comm->has_connected = true;
        return comm->shared_file->connected == comm->ranks;
    }
    const bool sends = task->kind == SEND;
    struct pipe *pipe =
        pipe_of(comm, PAIR_LINK, sends ? comm->rank : task->root, sends ? task->root : comm->rank);
    *(sends ? &pipe->sender_came : &pipe->receiver_came) = true;
    return task->root == comm->rank || (pipe->sender_came && pipe->receiver_came);
}

bool launch_connect(const struct launch *launch) {
    bool connected = true;
    for (size_t i = 0; i < launch->count; i++)
        connected &= connect_task(launch->comm, &launch->tasks[i]);
    return connected;
}

/* A long transfer within a node uses the caller's registration. In a capture NCCL also registers
   its buffer itself, if cuMemCreate made it. It does not ask whether the other end does the same.
 */
static bool registers(const struct ncclComm *comm, const struct task *task, bool is_captured) {
    const char *wanted = getenv("NCCL_GRAPH_REGISTER");
    const char *data = task->kind == SEND ? task->send : task->recv;
    int is_plain = 1;
    if (!is_pairwise(task) || task->count * width_of(task->type) <= 16 * KIB ||
        task->root == comm->rank ||
        comm->shared_file->rank_states[task->root].host !=
            comm->shared_file->rank_states[comm->rank].host)
        return false;
    if (is_captured && (!wanted || strcmp(wanted, "0") != 0))
        cuPointerGetAttribute(&is_plain, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                              (CUdeviceptr)data);
    return !is_plain || memory_is_registered(comm, data);
}

ncclResult_t launch_queue(struct launch *launch) {
    struct ncclComm *comm = launch->comm;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUcontext popped;
    cuCtxPushCurrent(comm->context);
    CUresult result = cuStreamIsCapturing(launch->stream, &capture);
    const bool is_captured = launch->is_captured = capture != CU_STREAM_CAPTURE_STATUS_NONE;
    launch->ticket = comm->launched;
    for (size_t i = 0; i < launch->count; i++)
        launch->tasks[i].is_registered = registers(comm, &launch->tasks[i], is_captured);
    nccl_control.launches++;
    if (result == CUDA_SUCCESS)
        result = cuLaunchHostFunc(launch->stream, run_launch, launch);
    cuCtxPopCurrent(&popped);
    if (result != CUDA_SUCCESS) {
        free(launch);
        return complain(ncclUnhandledCudaError, "a launch gave CUDA error %d", result);
    }
    if (is_captured) {
        launch->next_captured = comm->captured;
        comm->captured = launch;
    } else {
        comm->launched++;
    }
    return ncclSuccess;
}
