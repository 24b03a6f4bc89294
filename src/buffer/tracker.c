/* Finds the hazards between uses of memory, and forgets the uses that no longer matter. */
#include "buffer/tracker.h"

#include <stdlib.h>

#include "base/error.h"

/* Nothing tells us that a capture has ended, so only the newest ones' uses are kept. */
enum { KEPT_CAPTURES = 16, LEAST_CAPACITY = 4 };

struct use {
    struct access access;
    struct sync_point *point;     /* NULL marks it for sweep */
    struct stream_ref awaited_by; /* the last stream that was made to wait for it */
    uint64_t number;
};

static bool conflicts(struct access a, struct access b) {
    return (a.writes || b.writes) && a.start < b.end && b.start < a.end;
}

static uint64_t capture_of(const struct use *use) {
    return use->point->ref.identity.capture;
}

static bool comes_before(const struct use *use, const struct stream_ref *ref) {
    return stream_ref_is_same(&use->point->ref, ref) ||
           (ref->device && stream_ref_is_same(&use->awaited_by, ref));
}

static void forget(struct use *use) {
    sync_point_release(use->point);
    use->point = NULL;
}

static void sweep(struct tracker *tracker) {
    size_t kept = 0;
    for (size_t i = 0; i < tracker->count; i++)
        if (tracker->uses[i].point)
            tracker->uses[kept++] = tracker->uses[i];
    tracker->count = kept;
}

struct captures {
    uint64_t ids[KEPT_CAPTURES];
    int count;
};

static bool admit(struct captures *newest, uint64_t capture) {
    for (int i = 0; i < newest->count; i++)
        if (newest->ids[i] == capture)
            return true;
    if (newest->count == KEPT_CAPTURES)
        return false;
    newest->ids[newest->count++] = capture;
    return true;
}

static void forget_finished(struct tracker *tracker) {
    struct captures newest = {.count = 0};
    for (size_t i = tracker->count; i-- > 0;) {
        struct use *use = &tracker->uses[i];
        if (capture_of(use) ? !admit(&newest, capture_of(use))
                            : sync_point_finish(use->point, false) == TUTTI_OK)
            forget(use);
    }
    sweep(tracker);
}

/* Other threads go on meanwhile, so the uses may be others afterwards. */
static tutti_status wait_unlocked(struct tracker *tracker, struct sync_point *point) {
    sync_point_retain(point);
    pthread_mutex_unlock(&tracker->lock);
    tutti_status status = sync_point_finish(point, true);
    sync_point_release(point);
    pthread_mutex_lock(&tracker->lock);
    if (status == TUTTI_OK)
        forget_finished(tracker);
    return status;
}

/* From new to old, since the end of a stream's newest use is the end of its others too. */
tutti_status tracker_await(struct tracker *tracker, struct access access,
                           const struct stream_ref *ref) {
    tutti_status status = TUTTI_OK;
    pthread_mutex_lock(&tracker->lock);
    uint64_t earlier = tracker->added;
    for (size_t i = tracker->count; i > 0;) {
        struct use *use = &tracker->uses[--i];
        if (!conflicts(use->access, access) || capture_of(use) != ref->identity.capture ||
            use->number > earlier || comes_before(use, ref))
            continue;
        if (sync_point_blocks_caller(use->point, ref)) {
            earlier = use->number - 1;
            TRY(wait_unlocked(tracker, use->point));
            i = tracker->count;
        } else {
            TRY(sync_point_await(use->point, ref));
            use->awaited_by = *ref;
        }
    }
done:
    pthread_mutex_unlock(&tracker->lock);
    return status;
}

/* Whatever would have waited for the old use now waits for the new one, which ends later. */
static bool supersedes(struct access access, const struct stream_ref *ref, const struct use *old) {
    return access.start <= old->access.start && old->access.end <= access.end &&
           (access.writes || !old->access.writes) && comes_before(old, ref);
}

/* Growing unless half is free spreads the cost of asking the device over many uses. */
static tutti_status make_room(struct tracker *tracker) {
    if (tracker->count < tracker->capacity)
        return TUTTI_OK;
    forget_finished(tracker);
    if (tracker->count < tracker->capacity / 2)
        return TUTTI_OK;
    size_t capacity = tracker->capacity ? 2 * tracker->capacity : LEAST_CAPACITY;
    struct use *uses = reallocarray(tracker->uses, capacity, sizeof *uses);
    if (!uses)
        return error_from_errno("track a use of memory");
    tracker->uses = uses;
    tracker->capacity = capacity;
    return TUTTI_OK;
}

tutti_status tracker_add(struct tracker *tracker, struct access access, struct sync_point *point) {
    pthread_mutex_lock(&tracker->lock);
    for (size_t i = 0; i < tracker->count; i++)
        if (supersedes(access, &point->ref, &tracker->uses[i]))
            forget(&tracker->uses[i]);
    sweep(tracker);
    tutti_status status = make_room(tracker);
    if (status == TUTTI_OK)
        tracker->uses[tracker->count++] = (struct use){
            .access = access, .point = sync_point_retain(point), .number = ++tracker->added};
    pthread_mutex_unlock(&tracker->lock);
    return status;
}

void tracker_clear(struct tracker *tracker) {
    pthread_mutex_lock(&tracker->lock);
    for (size_t i = 0; i < tracker->count; i++)
        forget(&tracker->uses[i]);
    free(tracker->uses);
    tracker->uses = NULL;
    tracker->count = tracker->capacity = 0;
    pthread_mutex_unlock(&tracker->lock);
}
