/* When a rank's submissions really start and end on its GPU. A pair of timed events encloses each,
   and the writer's thread reads them later. Nothing here waits for the GPU. */
#ifndef CORE_OBSERVE_STAMPS_H
#define CORE_OBSERVE_STAMPS_H

#include "core/observe/timeline.h"

struct stamps;

/* stamps_close follows, whatever this gives. It takes NULL too. */
tutti_status stamps_open(struct device *device, struct stamps **opened);
void stamps_close(struct stamps *stamps);

/* From the thread that submits. If too many are pending, the first gives false, and the second
   must not follow. */
bool stamps_begin(struct stamps *stamps, const struct slice *slice, tutti_stream stream);
void stamps_end(struct stamps *stamps, tutti_stream stream);
bool stamps_are_piling_up(const struct stamps *stamps);

/* From the writer's thread: adds what has started or ended since the last time. */
void stamps_collect(struct stamps *stamps, struct timeline *timeline, bool is_last);

#endif
