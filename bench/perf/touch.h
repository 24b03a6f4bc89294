/* What a caller does around a call on host memory: it writes the input, and reads the result. A
   loop without that hides where a library leaves the data, which the caller then pays for. */
#ifndef PERF_TOUCH_H
#define PERF_TOUCH_H

#include "collectives.h"

/* How much of its buffers a call reads and writes on this rank. */
struct touch {
    size_t input_bytes, result_bytes;
};

/* Whether this case's timings touch their buffers. */
bool touch_is_on(void);

struct touch touch_of(const struct call *call);
void touch_write(char *input, size_t bytes);
void touch_read(const char *result, size_t bytes);

#endif
