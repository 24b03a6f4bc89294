/* Queues batches for the proxy's thread, and runs them there. */
#include "core/net/proxy.h"

#include <stdlib.h>
#include <string.h>

#include "base/daemon.h"
#include "base/futex.h"
#include "core/net/net.h"
#include "core/net/staging.h"

/* A queue runs one batch at a time, in graphs too. So a batch takes the lane of its first queue. */
enum { MAX_LANES = 1 + 2 * TUTTI_MAX_GPU_RANKS };

/* The last slot holds the mailboxes, and a buffer for host memory that the GPU cannot reach. */
enum { OWN_SLOT = STAGING_SLOTS - 1, BOUNCE_BYTES = STAGING_SLOT_BYTES / 2 };
_Static_assert(MAX_LANES * sizeof(struct proxy_mailbox) + BOUNCE_BYTES <= STAGING_SLOT_BYTES,
               "both fit");

/* It has no padding. */
struct queued_message {
    struct label label;
    char *data;
    uint64_t labelled;
};

struct work_item {
    LIST_ENTRY(work_item) others;
    bool is_captured; /* so it may run again */
    size_t count;
    struct queued_message messages[];
};

LIST_HEAD(work_list, work_item);

struct lane {
    struct proxy_mailbox *mailbox;
    struct work_item *work; /* whose kernel is running */
    struct progress progress;
};

struct proxy {
    struct net *net;
    struct queued_message *added;
    size_t count, capacity;
    pthread_mutex_t lock; /* over `queued` */
    struct work_list queued, captured;

    struct daemon daemon;
    bool has_thread;
    atomic_bool is_stopping;
    _Atomic uint32_t wakeups;
    _Atomic uint64_t announced; /* batches whose kernels have been launched, or soon will be */
    uint64_t finished;

    char *bounce;
    struct lane *current;
    int lane_count;
    struct lane lanes[];
};

static bool is_over(const struct proxy *proxy) {
    return proxy->is_stopping || atomic_load(&proxy->net->monitor->failure) != TUTTI_OK;
}

static void post(struct proxy_mailbox *mailbox, struct proxy_copy copy) {
    mailbox->copy = copy;
    __atomic_store_n(&mailbox->posted, mailbox->posted + 1, __ATOMIC_RELEASE);
}

/* The kernel is running, so this needs no other work to end. */
static tutti_status copy_by_kernel(struct proxy *proxy, char *to, const char *from, size_t bytes) {
    struct proxy_mailbox *mailbox = proxy->current->mailbox;
    post(mailbox, (struct proxy_copy){(uintptr_t)to, (uintptr_t)from, bytes});
    for (int64_t start = clock_now();
         __atomic_load_n(&mailbox->served, __ATOMIC_ACQUIRE) != mailbox->posted;
         clock_back_off(start))
        if (is_over(proxy))
            return FAIL(TUTTI_ERR_ABORTED, "the communicator ended during a copy");
    return TUTTI_OK;
}

tutti_status proxy_copy(struct proxy *proxy, char *host, char *message, size_t bytes,
                        bool to_host) {
    tutti_status status = TUTTI_OK;
    if (staging_is_slot(&proxy->net->port, host))
        return copy_by_kernel(proxy, to_host ? host : message, to_host ? message : host, bytes);
    for (size_t done = 0; done < bytes && status == TUTTI_OK; done += BOUNCE_BYTES) {
        size_t part = min_size(bytes - done, BOUNCE_BYTES);
        if (!to_host)
            status = copy_by_kernel(proxy, message + done, memcpy(proxy->bounce, host + done, part),
                                    part);
        else if ((status = copy_by_kernel(proxy, proxy->bounce, message + done, part)) == TUTTI_OK)
            memcpy(host + done, proxy->bounce, part);
    }
    return status;
}

/* Only the GPU knows the number of a call in a replay. */
static void begin_work(struct proxy *proxy, struct lane *lane) {
    tutti_status status = TUTTI_OK;
    for (size_t i = 0; i < lane->work->count && status == TUTTI_OK; i++) {
        const struct queued_message *queued = &lane->work->messages[i];
        struct label label = queued->label;
        const struct call call = {.signature = label.signature};
        bool sends = label.sender == proxy->net->layout->rank;
        label.number = call_is_pairwise(&call) ? 0 : lane->mailbox->number;
        status =
            progress_post(&lane->progress,
                          &(struct message){&call, sends ? label.receiver : label.sender, sends,
                                            queued->data, label.bytes, queued->labelled},
                          &label, &lane->progress.pending[0]);
    }
    if (status != TUTTI_OK)
        lane->progress.failure = diagnose_error(proxy->net->monitor, status);
}

static void end_work(struct proxy *proxy, struct lane *lane) {
    post(lane->mailbox, (struct proxy_copy){0});
    if (!lane->work->is_captured) {
        pthread_mutex_lock(&proxy->lock);
        LIST_REMOVE(lane->work, others);
        pthread_mutex_unlock(&proxy->lock);
        free(lane->work);
    }
    lane->work = NULL;
    proxy->finished++;
}

/* Whether anything happened. */
static bool step_lane(struct proxy *proxy, struct lane *lane) {
    uint64_t *started = &lane->mailbox->work;
    bool begins = !lane->work && __atomic_load_n(started, __ATOMIC_RELAXED);
    if (begins) {
        lane->work = (struct work_item *)__atomic_exchange_n(started, 0, __ATOMIC_ACQUIRE);
        begin_work(proxy, lane);
    }
    if (!lane->work)
        return false;
    proxy->current = lane;
    bool moved = progress_step(&lane->progress);
    if (lane->progress.pending[0] == 0 && lane->progress.failure == TUTTI_OK)
        end_work(proxy, lane);
    return begins || moved;
}

static bool serve(void *argument) {
    struct proxy *proxy = argument;
    for (int64_t idle_since = clock_now(); !is_over(proxy);) {
        uint32_t wakeups = proxy->wakeups;
        bool is_idle = proxy->finished == proxy->announced, moved = false;
        if (is_idle && daemon_must_pause(DAEMON_WORKER))
            return false;
        for (int i = 0; !is_idle && i < proxy->lane_count && !is_over(proxy); i++)
            moved |= step_lane(proxy, &proxy->lanes[i]);
        int64_t pause = is_idle ? 60 * SECOND
                        : moved
                            ? 0
                            : progress_pause(&proxy->current->progress, idle_since, clock_now());
        if (pause > 0 && !proxy->is_stopping)
            futex_wait(&proxy->wakeups, wakeups, pause);
        if (is_idle || moved)
            idle_since = clock_now();
    }
    for (int i = 0; i < proxy->lane_count; i++)
        progress_cancel(&proxy->lanes[i].progress);
    return true;
}

static void wake(void *argument) {
    struct proxy *proxy = argument;
    proxy->wakeups++;
    futex_wake_all(&proxy->wakeups);
}

static void announce(void *proxy) {
    ((struct proxy *)proxy)->announced++;
    wake(proxy);
}

tutti_status proxy_add(struct proxy *proxy, const struct message *message) {
    if (message->bytes == 0 && !message->labelled)
        return TUTTI_OK;
    if (proxy->count == proxy->capacity) {
        size_t capacity = max_size(2 * proxy->capacity, 16);
        struct queued_message *added = reallocarray(proxy->added, capacity, sizeof *added);
        if (!added)
            return error_from_errno("allocate a batch");
        proxy->added = added;
        proxy->capacity = capacity;
    }
    proxy->added[proxy->count++] = (struct queued_message){
        label_of(message, proxy->net->layout->rank, 0), message->data, message->labelled};
    return TUTTI_OK;
}

/* Nothing tells when a graph is destroyed, so a capture that is repeated shares the first's. */
static struct work_item *keep_work(struct proxy *proxy, size_t count, bool is_captured) {
    size_t bytes = count * sizeof *proxy->added;
    struct work_item *work = is_captured ? LIST_FIRST(&proxy->captured) : NULL;
    while (work && (work->count != count || memcmp(work->messages, proxy->added, bytes) != 0))
        work = LIST_NEXT(work, others);
    if (work || !(work = malloc(sizeof *work + bytes)))
        return work;
    *work = (struct work_item){.is_captured = is_captured, .count = count};
    memcpy(work->messages, proxy->added, bytes);
    struct work_list *list = is_captured ? &proxy->captured : &proxy->queued;
    pthread_mutex_lock(&proxy->lock);
    LIST_INSERT_HEAD(list, work, others);
    pthread_mutex_unlock(&proxy->lock);
    return work;
}

static struct lane *lane_of(struct proxy *proxy, const struct label *label) {
    bool sends = label->sender == proxy->net->layout->rank;
    int queue = device_queue_peer(proxy->net->device, sends ? label->receiver : label->sender);
    return &proxy->lanes[collectives[label->signature.kind].pairwise ? 1 + 2 * queue + sends : 0];
}

/* A host function would delay the stream, so only a graph has one. The thread is told first, since
   a launch may block until its kernel ends. */
tutti_status proxy_submit(struct proxy *proxy, tutti_stream stream) {
    struct net *net = proxy->net;
    tutti_status status;
    size_t count = proxy->count;
    proxy->count = 0;
    if (count == 0)
        return TUTTI_OK;
    struct work_item *work = keep_work(proxy, count, net->device->is_capturing);
    if (!work)
        return error_from_errno("allocate a batch");
    struct proxy_args args = {lane_of(proxy, &work->messages[0].label)->mailbox,
                              net->monitor->abort_page, &net->check.dev_comm.state->number,
                              (uintptr_t)work};
    if (work->is_captured)
        TRY(net->local->ops->host_function(net->local, announce, proxy, stream));
    else
        announce(proxy);
    TRY(net->local->ops->proxy(net->local, &args, stream));
done:
    return status;
}

tutti_status proxy_open(struct net *net, struct proxy **opened) {
    static const struct daemon_ops ops = {"tutti-proxy", DAEMON_WORKER, serve, .wake = wake};
    int lanes = 1 + 2 * (int)min_size((size_t)net->layout->size, TUTTI_MAX_GPU_RANKS);
    struct proxy *proxy = *opened = calloc(1, sizeof *proxy + (size_t)lanes * sizeof(struct lane));
    if (!proxy)
        return error_from_errno("allocate a route");
    char *slot = net->local->staging + (size_t)OWN_SLOT * STAGING_SLOT_BYTES;
    struct proxy_mailbox *mailboxes = (struct proxy_mailbox *)(slot + BOUNCE_BYTES);
    *proxy = (struct proxy){net, .lock = PTHREAD_MUTEX_INITIALIZER, .bounce = slot,
                            .current = proxy->lanes, .lane_count = lanes};
    for (int i = 0; i < lanes; i++) {
        mailboxes[i] = (struct proxy_mailbox){0};
        proxy->lanes[i] = (struct lane){&mailboxes[i], .progress.port = &net->port};
    }
    net->port.busy_slots = 1U << OWN_SLOT;
    tutti_status status = daemon_start(&proxy->daemon, &ops, proxy);
    proxy->has_thread = status == TUTTI_OK;
    return status;
}

void proxy_stop(struct proxy *proxy) {
    if (!proxy->has_thread)
        return;
    proxy->is_stopping = true;
    wake(proxy);
    daemon_join(&proxy->daemon);
    proxy->has_thread = false;
}

static void free_works(struct work_list *list) {
    for (struct work_item *work = LIST_FIRST(list), *next; work; work = next) {
        next = LIST_NEXT(work, others);
        free(work);
    }
}

void proxy_close(struct proxy *proxy) {
    proxy_stop(proxy);
    free_works(&proxy->queued);
    free_works(&proxy->captured);
    free(proxy->added);
    free(proxy);
}
