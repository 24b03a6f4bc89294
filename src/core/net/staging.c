/* Lends buffers and slots to fragments. */
#include "core/net/staging.h"

#include <stdlib.h>

#define ALL_SLOTS_BYTES ((size_t)STAGING_SLOTS * STAGING_SLOT_BYTES)

size_t staging_bytes(const struct port *port) {
    return path_is_staged(port, &port->network) ? ALL_SLOTS_BYTES : 0;
}

static bool lies_in(const void *address, const char *start, size_t bytes) {
    return start && (uintptr_t)address - (uintptr_t)start < bytes;
}

static bool is_scratch(const struct port *port, const void *address) {
    return lies_in(address, port->local->scratch, port->local->scratch_bytes);
}

bool staging_is_slot(const struct port *port, const void *address) {
    return lies_in(address, port->slots, ALL_SLOTS_BYTES);
}

bool staging_is_needed(const struct port *port, const struct fragment *fragment) {
    return fragment->kind != FRAGMENT_PIECE || port_is_on_gpu(port) ||
           (path_keeps_pointers(fragment->path) && !is_scratch(port, fragment->data));
}

/* STAGING_SLOTS if there is none. The lowest is the likeliest to be in the cache. */
static int free_slot(const struct port *port) {
    return __builtin_ctz(~port->busy_slots);
}

bool staging_is_short(const struct port *port, const struct fragment *fragment) {
    return free_slot(port) == STAGING_SLOTS && staging_is_needed(port, fragment) &&
           fragment->kind == FRAGMENT_PIECE;
}

/* To wait for a slot could deadlock, since those in use may wait for this very fragment. */
static char *take_slot(struct port *port, size_t bytes) {
    int slot = free_slot(port);
    if (!port->slots)
        port->slots =
            port_is_on_gpu(port) ? port->local->staging : aligned_alloc(4 * KIB, ALL_SLOTS_BYTES);
    if (slot == STAGING_SLOTS || !port->slots)
        return malloc(bytes);
    port->busy_slots |= 1U << slot;
    return port->slots + (size_t)slot * STAGING_SLOT_BYTES;
}

tutti_status staging_take(struct port *port, struct fragment *fragment) {
    if (fragment->kind == FRAGMENT_PIECE)
        fragment->staging = take_slot(port, fragment->bytes);
    else if (port->spare_buffer_count > 0)
        fragment->staging = port->spare_buffers[--port->spare_buffer_count];
    else
        fragment->staging = malloc(path_envelope_bytes(&port->network));
    return fragment->staging ? TUTTI_OK : error_from_errno("allocate staging memory");
}

void staging_give_back(struct port *port, struct fragment *fragment) {
    char *staging = fragment->staging;
    if (!staging)
        return;
    if (staging_is_slot(port, staging))
        port->busy_slots &= ~(1U << (staging - port->slots) / STAGING_SLOT_BYTES);
    else if (fragment->kind != FRAGMENT_PIECE &&
             port->spare_buffer_count < COUNT_OF(port->spare_buffers))
        port->spare_buffers[port->spare_buffer_count++] = staging;
    else
        free(staging);
}

void staging_abandon(struct port *port, const struct fragment *fragment) {
    const void *data = fragment->move.data;
    if (is_scratch(port, data) || lies_in(data, port->local->staging, ALL_SLOTS_BYTES))
        port->local->keep_memory = true;
}

void staging_close(struct port *port) {
    if (port->slots && !port_is_on_gpu(port) && port->busy_slots == 0)
        free(port->slots);
    while (port->spare_buffer_count > 0)
        free(port->spare_buffers[--port->spare_buffer_count]);
}
