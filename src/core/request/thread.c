/* The thread that keeps a communicator's requests moving. A communicator has one only while it has
   requests under way, and then hands it on to the next. Two that are busy at once cannot share it,
   since it can sleep on only one's shared memory. */
#include <stdlib.h>

#include "base/daemon.h"
#include "base/futex.h"
#include "core/net/net.h"
#include "core/request/protocol.h"

#define CHECK_PERIOD (10 * MILLISECOND)
/* Ranks that close with sends which nobody receives would wait for each other. After this time, a
   closing rank listens to all, and so declines such sends. */
#define DECLINING_DELAY SECOND

static const struct work_pool threads = {.thread_name = "tutti-requests"};

static tutti_status status_of(const struct requests *requests) {
    return monitor_status(&requests->comm->monitor);
}

/* The last transfer's end may free the request. */
static void post(struct requests *requests, tutti_request *request) {
    if (request->count == 0) {
        request_end(request);
        return;
    }
    TAILQ_INSERT_TAIL(&requests->under_way, request, link);
    struct transfer *transfer = request->transfers;
    for (size_t rest = request->count; rest > 0; rest--, transfer++) {
        transfer_begin(requests, transfer);
        transfer->number = requests->posted++;
        if (transfer->signature.root == TUTTI_ANY_SOURCE) {
            any_source_post(requests, transfer);
            continue;
        }
        struct peer *peer = peer_activate(requests, transfer->signature.root);
        tutti_status status = status_of(requests);
        if (peer && status == TUTTI_OK)
            peer_post(requests, peer, transfer);
        else
            transfer_end(requests, transfer, status);
    }
}

static bool post_new(struct requests *requests) {
    tutti_request *oldest = NULL, *next;
    if (!atomic_load(&requests->newest))
        return false;
    for (tutti_request *each = atomic_exchange(&requests->newest, NULL); each; each = next) {
        next = each->next_new;
        each->next_new = oldest;
        oldest = each;
    }
    for (; oldest; oldest = next) {
        next = oldest->next_new;
        post(requests, oldest);
    }
    return true;
}

/* One round over the active peers. True if anything moved. */
static bool step(void *argument) {
    struct requests *requests = argument;
    bool moved = post_new(requests);
    if (!TAILQ_EMPTY(&requests->from_any) && status_of(requests) != TUTTI_OK)
        any_source_end(requests, status_of(requests));
    for (struct peer **link = &requests->active, *peer; (peer = *link);) {
        tutti_status status = status_of(requests);
        if (status == TUTTI_OK)
            moved |= peer_step(requests, peer);
        else
            peer_drop(requests, peer, status);
        peer->is_active = !peer_is_idle(requests, peer);
        if (peer->is_active)
            link = &peer->next_active;
        else
            *link = peer->next_active;
    }
    return (!requests->direct && progress_step(&requests->progress)) || moved;
}

static void sleep_until_woken(struct requests *requests, int64_t longest) {
    atomic_store(&requests->is_asleep, true);
    if (!atomic_load(&requests->newest) &&
        (!atomic_load(&requests->must_close) || requests->closing_since))
        futex_wait(&requests->is_asleep, true, longest);
    atomic_store(&requests->is_asleep, false);
}

static void wake(struct requests *requests) {
    if (atomic_exchange(&requests->is_asleep, false))
        futex_wake_all(&requests->is_asleep);
    else if (requests->direct)
        requests->direct->transport->wake(requests->direct->state);
}

/* Steps, and pauses if nothing moved. False if it has paused. */
static bool step_or_pause(struct requests *requests, int64_t *idle_since) {
    const struct route *direct = requests->direct;
    bool moved = step(requests);
    int64_t now = clock_now();
    if (now - requests->checked_at > CHECK_PERIOD) {
        requests->checked_at = now;
        requests_check(requests, now);
    }
    if (!moved && requests->active && status_of(requests) == TUTTI_OK) {
        int64_t span = direct ? 0 : progress_pause(&requests->progress, *idle_since, now);
        if (span > 0)
            sleep_until_woken(requests, span);
        moved =
            direct && direct->transport->pause(direct->state, now - *idle_since, step, requests);
    }
    *idle_since = moved ? now : *idle_since;
    return moved;
}

static void finish_requests(struct requests *requests) {
    int64_t idle_since = clock_now();
    while (step(requests))
        continue;
    requests->closing_since = clock_now();
    for (int rank = 0; rank < requests->comm->size; rank++)
        if (requests->peers[rank])
            peer_stop_receiving(requests, peer_activate(requests, rank));
    for (bool listens_to_all = false; !TAILQ_EMPTY(&requests->under_way);) {
        step_or_pause(requests, &idle_since);
        if (listens_to_all || clock_now() - requests->closing_since < DECLINING_DELAY)
            continue;
        listens_to_all = true;
        for (int rank = 0; rank < requests->comm->size; rank++) {
            struct peer *peer = peer_activate(requests, rank);
            if (peer)
                peer->is_drained = !peer->is_dropped;
        }
    }
    while (step(requests))
        continue;
}

/* False if there is more to do after all. Otherwise `requests` may be freed at once. */
static bool release_thread(struct requests *requests) {
    pthread_mutex_lock(&requests->lock);
    bool is_idle = !atomic_load(&requests->newest) && !atomic_load(&requests->must_close);
    if (is_idle) {
        work_queue_park(requests->thread);
        requests->thread = NULL;
    }
    pthread_mutex_unlock(&requests->lock);
    return is_idle;
}

static bool run_on_thread(struct work *work) {
    struct requests *requests = (struct requests *)work;
    for (int64_t idle_since = clock_now(); !atomic_load(&requests->must_close);) {
        if (daemon_must_pause(DAEMON_WORKER))
            return false;
        if (!step_or_pause(requests, &idle_since) && !requests->active && release_thread(requests))
            return true;
    }
    finish_requests(requests);
    return true;
}

/* The rank's departure takes its counts from there, and no tutti_send has used them. */
static void record_messages(const struct requests *requests, const struct peer *peer) {
    struct call_log *log = requests->comm->monitor.log;
    for (int sends = 0; sends < 2; sends++)
        LOG_SET(log->transfers[sends][peer->rank % TRACKED_PEERS], peer->messages[sends]);
}

static void free_requests(struct requests *requests) {
    for (int rank = 0; rank < requests->comm->size; rank++) {
        if (requests->peers[rank]) {
            peer_drop(requests, requests->peers[rank], TUTTI_ERR_ABORTED);
            record_messages(requests, requests->peers[rank]);
        }
        peer_free(requests->peers[rank]);
    }
    free(requests);
}

tutti_status requests_open(tutti_comm *comm) {
    if (atomic_load(&comm->requests))
        return TUTTI_OK;
    struct requests *requests =
        calloc(1, sizeof *requests + (size_t)comm->size * sizeof(struct peer *));
    if (!requests)
        return error_from_errno("allocate for requests");
    requests->work.run = run_on_thread;
    requests->comm = comm;
    requests->process = getpid();
    requests->runs_on_caller = routes_need_caller(&comm->routes);
    if (comm->routes.net)
        requests->progress.port = &comm->routes.net->port;
    else
        requests->direct = comm->routes.open;
    pthread_mutex_init(&requests->lock, NULL);
    TAILQ_INIT(&requests->under_way);
    TAILQ_INIT(&requests->from_any);
    if (!atomic_compare_exchange_strong(&comm->requests, &(struct requests *){NULL}, requests))
        free_requests(requests);
    return TUTTI_OK;
}

/* `done` runs outside the lock, since it may start another request. */
static void run_on_caller(struct requests *requests, tutti_request *request) {
    void (*done)(void *) = request->done;
    void *argument = request->argument;
    request->done = NULL;
    request_set_timeout(request, 0);
    pthread_mutex_lock(&requests->lock);
    post(requests, request);
    for (int64_t idle_since = clock_now(); !TAILQ_EMPTY(&requests->under_way);)
        step_or_pause(requests, &idle_since);
    while (step(requests))
        continue;
    pthread_mutex_unlock(&requests->lock);
    if (done)
        done(argument);
}

static tutti_status pass_to_thread(struct requests *requests, tutti_request *request) {
    tutti_status status = TUTTI_OK;
    pthread_mutex_lock(&requests->lock);
    bool has_thread = requests->thread;
    if (!has_thread)
        TRY(work_queue_open(&threads, &requests->thread));
    request->next_new = atomic_load(&requests->newest);
    while (!atomic_compare_exchange_weak(&requests->newest, &request->next_new, request))
        continue;
    if (!has_thread)
        work_queue_add(requests->thread, &requests->work);
done:
    pthread_mutex_unlock(&requests->lock);
    if (has_thread)
        wake(requests);
    return status;
}

tutti_status requests_start(struct requests *requests, tutti_request *request) {
    tutti_status status = TUTTI_OK;
    request->process = requests->process;
    atomic_fetch_add(&request->holders, 1);
    if (requests->runs_on_caller)
        run_on_caller(requests, request);
    else if ((status = pass_to_thread(requests, request)) != TUTTI_OK)
        request_release(request);
    return status;
}

void requests_close(struct requests *requests) {
    if (!requests)
        return;
    pthread_mutex_lock(&requests->lock);
    atomic_store(&requests->must_close, true);
    struct work_queue *thread = requests->thread;
    pthread_mutex_unlock(&requests->lock);
    if (thread) {
        wake(requests);
        work_queue_close(thread);
    } else if (!requests->runs_on_caller) {
        finish_requests(requests);
    }
    free_requests(requests);
    work_pool_trim(&threads);
}
