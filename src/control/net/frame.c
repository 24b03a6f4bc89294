/* The one parser of what comes over a link. */
#include "control/net/frame.h"

#include <string.h>

#include "base/error.h"

static bool has_reason(const struct frame *frame) {
    return frame->kind == FRAME_REFUSAL || frame->kind == FRAME_FAILURE;
}

static bool is_sound(const struct frame *frame, int nodes) {
    if (has_reason(frame))
        return frame->status >= TUTTI_ERR_ARGUMENT && frame->bytes >= 1 &&
               frame->bytes <= ERROR_TEXT_SIZE;
    if (frame->kind == FRAME_HEARD)
        return frame->subject < (uint64_t)nodes && frame->bytes == sizeof(uint64_t);
    if (frame->kind == FRAME_INQUEST || frame->kind == FRAME_RELEASE)
        return frame->bytes == 0;
    if (frame->kind == FRAME_TESTIMONY || frame->kind == FRAME_DEPARTURE)
        return frame->subject < (uint64_t)nodes && frame->bytes <= FRAME_MOST_BYTES;
    if (frame->kind == FRAME_BLAME)
        return frame->bytes % sizeof(uint64_t) == 0 && frame->bytes <= FRAME_MOST_BYTES;
    return frame->kind == FRAME_LETTER && frame->bytes <= FRAME_MOST_BYTES;
}

enum frame_state frame_parse(const unsigned char *data, size_t bytes, int nodes,
                             struct frame *frame) {
    if (bytes < sizeof *frame)
        return FRAME_PARTIAL;
    memcpy(frame, data, sizeof *frame);
    if (!is_sound(frame, nodes))
        return FRAME_MALFORMED;
    if (bytes - sizeof *frame < frame->bytes)
        return FRAME_PARTIAL;
    return has_reason(frame) && data[sizeof *frame + frame->bytes - 1] != '\0' ? FRAME_MALFORMED
                                                                               : FRAME_WHOLE;
}

struct frame frame_of_reason(enum frame_kind kind, uint64_t subject, tutti_status status,
                             const char *reason) {
    return (struct frame){(uint16_t)kind, (uint16_t)status, (uint32_t)strlen(reason) + 1, subject};
}
