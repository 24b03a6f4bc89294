/* The process's table of handles. A handle is its kind, its slot's generation and its slot. */
#include "base/handle.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/fork.h"

enum { INDEX_BITS = 24, MAX_SLOTS = 1 << INDEX_BITS, SHELF_SLOTS = 2048 };

_Static_assert(sizeof(uintptr_t) == sizeof(uint64_t), "a handle needs 64 bits");

struct slot {
    _Atomic uintptr_t handle; /* 0 while it is free; stored after `object` */
    void *object;
    uint32_t generation;
    uint32_t next_free;
};

/* Shelves never move or go, so that readers need no lock. */
static struct slot *_Atomic shelves[MAX_SLOTS / SHELF_SLOTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t slots_made, slots_inherited, first_free = MAX_SLOTS;
LOCK_ACROSS_FORK(lock)

static struct slot *slot_at(uintptr_t index) {
    struct slot *shelf = atomic_load_explicit(&shelves[index / SHELF_SLOTS], memory_order_acquire);
    return shelf ? &shelf[index % SHELF_SLOTS] : NULL;
}

/* Their objects would wait for threads that the child lacks, or write to the parent's memory. */
static void disown_slots(void) {
    for (; slots_inherited < slots_made; slots_inherited++)
        atomic_store_explicit(&slot_at(slots_inherited)->handle, 0, memory_order_relaxed);
    first_free = MAX_SLOTS;
}
ON_FORK(disown_slots)

bool handle_is_inherited(const void *handle, enum handle_kind kind) {
    return handle_is(handle, kind) && (uintptr_t)handle % MAX_SLOTS < slots_inherited;
}

static tutti_status take_slot(uint32_t *index) {
    if (first_free != MAX_SLOTS) {
        *index = first_free;
        first_free = slot_at(*index)->next_free;
        return TUTTI_OK;
    }
    if (slots_made == MAX_SLOTS)
        return FAIL(TUTTI_ERR_NO_MEMORY, "%d handles of memory, views, events and streams are open",
                    MAX_SLOTS);
    if (slots_made % SHELF_SLOTS == 0) {
        struct slot *shelf = calloc(SHELF_SLOTS, sizeof *shelf);
        if (!shelf)
            return error_from_errno("allocate handles");
        atomic_store_explicit(&shelves[slots_made / SHELF_SLOTS], shelf, memory_order_release);
    }
    *index = slots_made++;
    return TUTTI_OK;
}

tutti_status handle_make(enum handle_kind kind, void *object, void **handle) {
    uint32_t index = 0;
    pthread_mutex_lock(&lock);
    tutti_status status = take_slot(&index);
    if (status == TUTTI_OK) {
        struct slot *slot = slot_at(index);
        uintptr_t value = (uintptr_t)kind << HANDLE_KIND_SHIFT |
                          (uintptr_t)++slot->generation << INDEX_BITS | index;
        slot->object = object;
        atomic_store_explicit(&slot->handle, value, memory_order_release);
        *handle = (void *)value;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void *handle_find(const void *handle, enum handle_kind kind) {
    struct slot *slot = handle_is(handle, kind) ? slot_at((uintptr_t)handle % MAX_SLOTS) : NULL;
    if (!slot || atomic_load_explicit(&slot->handle, memory_order_acquire) != (uintptr_t)handle)
        return NULL;
    return slot->object;
}

void *handle_retire(const void *handle, enum handle_kind kind) {
    pthread_mutex_lock(&lock);
    void *object = handle_find(handle, kind);
    if (object) {
        uint32_t index = (uint32_t)((uintptr_t)handle % MAX_SLOTS);
        atomic_store_explicit(&slot_at(index)->handle, 0, memory_order_relaxed);
        slot_at(index)->next_free = first_free;
        first_free = index;
    }
    pthread_mutex_unlock(&lock);
    return object;
}
