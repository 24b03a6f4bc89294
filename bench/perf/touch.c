/* Writes and reads as cheaply as a caller can, so that the call is most of the time. */
#include "touch.h"

#include <string.h>

#include "clients/common/job.h"
#include "device.h"
#include "options.h"

enum { CACHE_LINE = 64 };

/* Repeated, it is a normal number of every float type, and most are near 1. */
enum { INPUT_BYTE = 0x3f };

bool touch_is_on(void) {
    return options.touch != 0 && !device.is_gpu;
}

static size_t bytes_of(const struct layout *layout, tutti_type type) {
    const int last = layout->shares - 1;
    return (layout->offsets[last] + layout->counts[last]) * types[type].bytes;
}

struct touch touch_of(const struct call *call) {
    const int source = collectives[call->collective].origin(0, call->root).rank;
    const bool only_root_sends = call->collective == BROADCAST || call->collective == SCATTER ||
                                 call->collective == SCATTERV;
    const bool sends = !only_root_sends || job.rank == call->root;
    return (struct touch){sends ? bytes_of(&call->sent, call->type) : 0,
                          source != NO_RANK ? bytes_of(&call->received, call->type) : 0};
}

void touch_write(char *input, size_t bytes) {
    memset(input, INPUT_BYTE, bytes);
}

void touch_read(const char *result, size_t bytes) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        (void)((const volatile char *)result)[at];
}
