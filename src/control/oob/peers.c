/* The memory that a communicator's ranks share on a node, and its failure. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/futex.h"
#include "base/numbers.h"
#include "control/oob/links.h"
#include "device/host/memfd.h"

tutti_status peers_listen(struct peers *peers, const struct layout *layout, struct contact *own) {
    size_t bytes = (size_t)layout->size * sizeof *own;
    struct contact *contacts = calloc(1, bytes + (size_t)layout->nodes * sizeof *peers->nodes);
    if (!contacts)
        return error_from_errno("allocate the ranks' addresses");
    context_lock();
    own->process = peers->job->key.listener;
    tutti_status status = connections_listen(&own->port);
    peers->contacts = status == TUTTI_OK ? contacts : NULL;
    peers->nodes = status == TUTTI_OK ? (struct node_info *)(contacts + layout->size) : NULL;
    free(status == TUTTI_OK ? NULL : contacts);
    context_unlock();
    return status;
}

void peers_unlisten(struct peers *peers) {
    context_lock();
    if (peers->contacts)
        connections_unlisten();
    free(peers->contacts);
    peers->contacts = NULL;
    peers->nodes = NULL;
    context_unlock();
}

tutti_status peers_inherit(struct peers *child, const struct peers *parent,
                           const struct layout *layout, const int *ranks) {
    child->job = job_retain(parent->job);
    child->extra_bytes = parent->extra_bytes;
    for (int local = 0; local < layout->local_size; local++) {
        int in_parent = parent->layout->local_rank_of[ranks[layout_global_rank(layout, local)]];
        child->process_of[local] = parent->process_of[in_parent];
    }
    struct contact own;
    tutti_status status = layout->nodes > 1 ? peers_listen(child, layout, &own) : TUTTI_OK;
    for (int rank = 0; child->contacts && rank < layout->size; rank++) {
        child->contacts[rank] = parent->contacts[ranks[rank]];
        child->nodes[layout->node_of[rank]] = parent->nodes[parent->layout->node_of[ranks[rank]]];
    }
    return status;
}

/* A job's first communicator has the state of its processes at the end. So the job, which may
   outlive the communicator, takes the mapping over. */
static void attach_job(struct peers *peers) {
    const struct layout *layout = peers->layout;
    struct process_state *end = (struct process_state *)((char *)peers->state + peers->bytes);
    for (int local = 0; local < layout->local_size; local++)
        peers->process_of[local] = (unsigned char)local;
    job_attach(peers->job, peers->state, peers->bytes, end - layout->local_size,
               layout->local_rank);
}

tutti_status peers_attach(struct peers *peers, const struct layout *layout, const struct job_id *id,
                          int *descriptor) {
    tutti_status status = TUTTI_OK;
    size_t ranks = (size_t)layout->local_size, nodes = (size_t)layout->nodes;
    size_t sets = offsetof(struct node_state, failure) + failure_bytes(layout);
    size_t slots = round_up(sets + nodes * sizeof *peers->sets, _Alignof(struct oob_slot));
    size_t extra = slots + OOB_CHANNELS * ranks * sizeof *peers->slots;
    void *mapped = NULL;
    peers->layout = layout;
    peers->bytes = extra + round_up(peers->extra_bytes(layout), sizeof(uint64_t)) +
                   ranks * sizeof(struct process_state);
    TRY(*descriptor < 0 ? memfd_open(peers->bytes, descriptor) : TUTTI_OK);
    TRY(memfd_map(*descriptor, peers->bytes, &mapped));
    peers->state = mapped;
    peers->sets = (struct node_sets *)((char *)mapped + sets);
    peers->slots = (struct oob_slot *)((char *)mapped + slots);
    peers->extra = (char *)mapped + extra;
    uint64_t tag = siphash(id->secret, "tag", 3) | 1;
    peers->handler = (struct handler){tag, layout->rank, .news = &peers->state->news};
    if (!peers->job->processes)
        attach_job(peers);
done:
    return status;
}

void peers_close(struct peers *peers) {
    for (struct received_frame *message; (message = peers->messages); free(message))
        peers->messages = message->next;
    peers_unlisten(peers);
    if (peers->state && peers->state != peers->job->mapping)
        munmap(peers->state, peers->bytes);
    job_release(peers->job);
    *peers = (struct peers){0};
}

static struct process_state *process_of(const struct peers *peers, int local_rank) {
    return &peers->job->processes[peers->process_of[local_rank]];
}

struct rank_set peers_dead(const struct peers *peers) {
    struct rank_set dead = {0};
    for (int local = 0; local < peers->layout->local_size; local++)
        if (process_of(peers, local) != peers->job->own &&
            process_is_dead(process_of(peers, local)))
            rank_set_add(&dead, local);
    return rank_set_minus(dead, peers_left(peers, peers->layout->node));
}

tutti_status peers_send_descriptor(const struct peers *peers, int rank, uint64_t subject,
                                   int descriptor, struct deadline deadline) {
    struct process_state *process = process_of(peers, peers->layout->local_rank_of[rank]);
    struct frame address = {.subject = subject, .tag = peers->handler.tag, .to = rank};
    return process_send_descriptor(process, address, descriptor, deadline);
}

static void publish_failure(struct peers *peers) {
    peers->state->failure.error.text[ERROR_TEXT_SIZE - 1] = '\0';
    atomic_store(&peers->state->status, (int32_t)peers->state->failure.error.status);
    peers_announce(peers);
}

/* The links are told before this returns, since the program may exit at once. */
void peers_fail(struct peers *peers, struct error error, struct blame blame) {
    struct node_state *state = peers->state;
    if (!atomic_exchange(&state->is_failure_claimed, true)) {
        state->failure = (struct failure){
            error, blame.call, {peers->exchanges[OOB_MAIN], peers->exchanges[OOB_SPLIT]}};
        for (const int *rank = blame.ranks; blame.count-- > 0; rank++)
            ((uint64_t *)(state + 1))[*rank / 64] |= BIT(*rank % 64);
        publish_failure(peers);
    }
    context_lock();
    links_send_failure(peers);
    context_unlock();
}

void peers_adopt_failure(struct peers *peers, const struct failure *failure) {
    if (atomic_exchange(&peers->state->is_failure_claimed, true))
        return;
    memcpy((char *)peers->state + offsetof(struct node_state, failure), failure,
           failure_bytes(peers->layout));
    publish_failure(peers);
}

void peers_announce(const struct peers *peers) {
    atomic_fetch_add(&peers->state->news, 1);
    for (int local = 0; local < peers->layout->local_size; local++)
        process_wake(process_of(peers, local));
    peers_wake_sleepers(peers);
}

void peers_sleep(const struct peers *peers, uint32_t wakeups, int64_t span) {
    atomic_fetch_add(&peers->state->sleepers, 1);
    futex_wait(&peers->state->wakeups, wakeups, span);
    atomic_fetch_sub(&peers->state->sleepers, 1);
}

void peers_wake_sleepers(const struct peers *peers) {
    atomic_fetch_add(&peers->state->wakeups, 1);
    if (atomic_load(&peers->state->sleepers) > 0)
        futex_wake_all(&peers->state->wakeups);
}
