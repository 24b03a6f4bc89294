/* Compares each send with its receive on a GPU transport. */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "control/health/monitor.h"
#include "core/net/compose.h"

/* The hash shows that all of it has arrived, and that it is a label at all. */
struct transfer_label {
    struct signature signature;
    uint64_t hash;
};

_Static_assert(sizeof(struct transfer_label) == LABEL_WORDS * sizeof(uint64_t), "no padding");

struct label_slot {
    struct transfer_labels labels;
    struct label_slot *_Atomic next;
    struct observation running;
};

enum { PAGE_SLOTS = (4096 - sizeof(void *)) / sizeof(struct label_slot) };

struct label_page {
    struct label_slot slots[PAGE_SLOTS];
    struct label_page *next;
};

#define FOR_EACH_SLOT(slot, check, sends)                                                          \
    for (int queue = 0; queue < TUTTI_MAX_GPU_RANKS; queue++)                                      \
        for (struct label_slot *slot = (check)->slots[sends][queue]; slot; slot = slot->next)

static tutti_status add_page(struct net *net) {
    struct device *device = net->device;
    struct device_scope scope;
    void *taken;
    tutti_status status;
    TRY(device->ops->enter(device, true, &scope));
    status = device->ops->block_alloc(device, BLOCK_HOST_PAGE, &taken);
    device->ops->leave(device, &scope);
    TRY(status);
    struct label_page *page = taken;
    page->next = net->check.pages;
    net->check.pages = page;
    net->check.free_slots = PAGE_SLOTS;
done:
    return status;
}

void check_free_labels(struct net *net) {
    for (struct label_page *page = net->check.pages, *next; page; page = next) {
        next = page->next;
        net->device->ops->block_free(net->device, BLOCK_HOST_PAGE, page);
    }
}

/* `last` is the queue's slot before it in this batch, or NULL. */
static tutti_status next_slot(struct net *net, bool sends, int queue, struct label_slot **last) {
    struct check *check = &net->check;
    struct label_slot *_Atomic *link = *last ? &(*last)->next : &check->slots[sends][queue];
    tutti_status status = *link || check->free_slots > 0 ? TUTTI_OK : add_page(net);
    if (status == TUTTI_OK && !*link)
        *link = &check->pages->slots[--check->free_slots];
    *last = *link;
    return status;
}

/* Posts the messages, and gives how many transfers it has described. */
static size_t post_labelled(struct net *net, const struct call *calls, size_t count,
                            struct checked_transfer *transfers) {
    struct label_slot *last[2][TUTTI_MAX_GPU_RANKS] = {0};
    size_t posted = 0;
    for (const struct call *call = calls; call < calls + count && compose_is_ok(net); call++) {
        if (!call_is_pairwise(call) || call->signature.root == net->layout->rank)
            continue;
        struct message data = message_of_transfer(call), label = data;
        int queue = data.peer % TUTTI_MAX_GPU_RANKS;
        if ((net->status = next_slot(net, data.sends, queue, &last[data.sends][queue])))
            break;
        struct transfer_labels *labels = &last[data.sends][queue]->labels;
        struct transfer_label own = {label_of(&data, net->layout->rank, 0).signature, call->hash};
        transfers[posted] =
            (struct checked_transfer){labels, .peer = (uint32_t)data.peer, data.sends};
        memcpy(transfers[posted++].own, &own, sizeof own);
        label.data = (char *)(data.sends ? labels->own : labels->received);
        label.bytes = sizeof own;
        label.labelled = false;
        batch_add_move(net, &label, true);
        batch_add_move(net, &data, false);
    }
    return posted;
}

static void launch(struct net *net, const struct checked_transfer *transfers, size_t count,
                   bool is_end) {
    struct transfer_check args;
    args.comm = net->check.dev_comm;
    args.is_end = is_end;
    for (size_t first = 0; first < count; first += args.count) {
        args.count = (uint32_t)min_size(count - first, MANY_TRANSFERS);
        memcpy(args.transfers, transfers + first, args.count * sizeof *transfers);
        compose_check(net, args.count > FEW_TRANSFERS ? CHECK_MANY_TRANSFERS : CHECK_FEW_TRANSFERS,
                      &args);
    }
}

/* A batch of labels alone could deadlock with a peer that makes its calls one by one. */
void check_transfers(struct net *net, const struct call *calls, size_t count) {
    struct checked_transfer *transfers = reallocarray(NULL, count, sizeof *transfers);
    if (!transfers) {
        net->status = error_from_errno("allocate a batch");
        return;
    }
    size_t posted = post_labelled(net, calls, count, transfers);
    launch(net, transfers, posted, false);
    batch_submit(net, net->stream);
    launch(net, transfers, posted, true);
    free(transfers);
}

struct reading {
    struct transfer_label own, received;
    uint64_t started_at, peer;
};

static struct reading read_slot(const struct label_slot *slot) {
    uint64_t words[sizeof slot->labels / sizeof(uint64_t)];
    struct reading reading;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = __atomic_load_n((const uint64_t *)&slot->labels + i, __ATOMIC_RELAXED);
    memcpy(&reading, words, sizeof reading);
    return reading;
}

static bool is_whole(const struct transfer_label *label) {
    return label->signature.kind == SEND && label->hash == signature_hash(&label->signature);
}

static bool differs(const struct reading *reading) {
    return reading->started_at && is_whole(&reading->received) &&
           reading->received.hash != reading->own.hash;
}

/* The GPU may be writing the slot for its next transfer, so a reading counts only if it lasts. */
static bool find_mismatch(const struct check *check, bool has_ended, struct reading *found) {
    FOR_EACH_SLOT(slot, check, false) {
        *found = read_slot(slot);
        if (!differs(found))
            continue;
        struct timespec pause = clock_span(has_ended ? 0 : 10 * MILLISECOND);
        nanosleep(&pause, NULL);
        struct reading again = read_slot(slot);
        if (memcmp(found, &again, sizeof again) == 0)
            return true;
    }
    return false;
}

tutti_status check_transfers_status(struct net *net, bool may_wait, bool looks_early) {
    bool has_ended =
        __atomic_load_n(&net->check.dev_comm.report->transfer_differs, __ATOMIC_ACQUIRE);
    struct reading found;
    if (!has_ended && !looks_early)
        return TUTTI_OK;
    if (!find_mismatch(&net->check, has_ended, &found))
        return has_ended ? FAIL(TUTTI_ERR_PEER_LOST, "rank %d received from a rank that had failed",
                                net->layout->rank)
                         : TUTTI_OK;
    struct label expected = {found.own.signature, .sender = (int32_t)found.peer, net->layout->rank},
                 received = expected;
    received.signature = found.received.signature;
    return label_mismatch(net->monitor, &received, &expected, may_wait);
}

/* A batch ends as a whole. Of its transfers, a receive without a label is surely one that waits. */
struct running_call check_running_transfer(struct net *net, int64_t now) {
    struct running_call longest = {.peer = -1};
    int best_evidence = 0;
    for (int sends = 0; sends < 2; sends++)
        FOR_EACH_SLOT(slot, &net->check, sends) {
            struct reading reading = read_slot(slot);
            int64_t time = observe(&slot->running, reading.started_at, now);
            int evidence = sends ? 1 : is_whole(&reading.received) ? 0 : 2;
            if (time > longest.time || (time == longest.time && evidence > best_evidence)) {
                longest = (struct running_call){time, 0, reading.own.hash, (int)reading.peer};
                best_evidence = evidence;
            }
        }
    return longest;
}
