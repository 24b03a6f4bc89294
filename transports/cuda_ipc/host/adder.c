/* An adder's work for one communicator. */
#include "adder.h"

#include "base/numbers.h"
#include "reduce/reducer.h"

/* Added at a time, so that other communicators get their turns. */
#define SLICE_BYTES (256 * KIB)
enum { LINE_BYTES = 64, RUN_BYTES = 512, AHEAD_BYTES = 2048 };

static struct ring_header *header_of(const struct adder *adder, int rank) {
    return (struct ring_header *)(adder->rings->on_host + (size_t)rank * adder->rings->stride);
}

static bool all_have_uploaded(const struct adder *adder, uint64_t chunks) {
    for (int rank = 0; rank < adder->size; rank++)
        if (__atomic_load_n(&header_of(adder, rank)->counts[UPLOADED].chunks, __ATOMIC_ACQUIRE) <
            chunks)
            return false;
    return true;
}

/* The inputs come from the GPUs, so none is in this core's cache, and its own prefetcher stops at
   each page. */
static void add(const struct adder *adder, const struct ring_call *call, char *out,
                const void *const *inputs, size_t bytes) {
    const uint64_t divisor = (uint64_t)adder->size; /* of an average */
    const struct reducer reducer =
        reducer_of(reduce_table_of(adder->level), call->type, call->op, &divisor, adder->size);
    const float_mode mode = reducer_enter(&reducer);
    for (size_t at = 0; at < bytes; at += RUN_BYTES) {
        for (size_t line = 0; line < RUN_BYTES; line += LINE_BYTES)
            for (int sender = 0; sender < adder->size; sender++)
                __builtin_prefetch((const char *)inputs[sender] + at + AHEAD_BYTES + line, 0, 2);
        reducer_run(&reducer, out + at, inputs, at, min_size(bytes - at, RUN_BYTES));
    }
    reducer_leave(&reducer, mode);
}

/* Says whether that finished the rank's share of the chunk. */
static bool add_slice(struct adder *adder, const struct ring_call *call) {
    const void *inputs[TUTTI_MAX_GPU_RANKS];
    const size_t chunk = adder->chunk, rank = (size_t)adder->rank;
    size_t bytes = min_size(call->added_bytes - chunk * call->slot_bytes, call->slot_bytes);
    size_t share = round_up(divide_up(bytes, (size_t)adder->size), LINE_BYTES);
    size_t end = min_size((rank + 1) * share, bytes);
    size_t at = min_size(rank * share + adder->added_bytes, end);
    size_t slice = min_size(end - at, SLICE_BYTES);
    for (int sender = 0; sender < adder->size; sender++)
        inputs[sender] = ring_slot(adder->rings, call, sender, chunk) + at;
    add(adder, call, ring_slot(adder->rings, call, ring_sum_holder(chunk, adder->size), chunk) + at,
        inputs, slice);
    adder->added_bytes = at + slice < end ? adder->added_bytes + slice : 0;
    return adder->added_bytes == 0;
}

enum adder_state adder_advance(struct adder *adder) {
    struct ring_header *own = header_of(adder, adder->rank);
    const uint64_t end = __atomic_load_n(&own->call_end, __ATOMIC_ACQUIRE);
    if (__atomic_load_n(&adder->abort_page->aborted, __ATOMIC_RELAXED))
        return ADDER_IDLE;
    if (end == adder->call_end)
        return adder->ended_calls < adder->expected_calls ? ADDER_WAITING : ADDER_IDLE;
    const struct ring_call call = own->call;
    const uint64_t count = end - call.chunks + adder->chunk + 1;
    if (!all_have_uploaded(adder, count))
        return ADDER_WAITING;
    if (!add_slice(adder, &call))
        return ADDER_MOVED;
    __atomic_store_n(&own->counts[ADDED].chunks, count, __ATOMIC_SEQ_CST);
    if (++adder->chunk == call.chunks) {
        adder->chunk = 0;
        adder->call_end = end;
        adder->ended_calls++;
    }
    return ADDER_MOVED;
}
