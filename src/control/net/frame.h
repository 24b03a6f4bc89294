/* The messages that linked nodes send each other. */
#ifndef CONTROL_NET_FRAME_H
#define CONTROL_NET_FRAME_H

#include <stddef.h>
#include <stdint.h>

#include <tutti/status.h>

enum frame_kind {
    FRAME_LETTER = 1, /* a step of the exchange named by `subject` */
    FRAME_REFUSAL,    /* that exchange ends with `status`; the body is the reason */
    FRAME_FAILURE,    /* the communicator fails with `status`; the body is the reason */
    FRAME_DEPARTURE,  /* places of node `subject` have left: see health/departure.c */
    /* Comes just before a failure. `subject` is its call, and the body has a bit for each rank. */
    FRAME_BLAME,
    FRAME_INQUEST,   /* about the call `subject`, or 0; `status` is 1 after a timeout; no body */
    FRAME_TESTIMONY, /* of each place of node `subject`; it is passed on if `status` is not 0 */
    FRAME_RELEASE,   /* the sender no longer needs the receiver, which has left; it has no body */
    FRAME_HEARD, /* the body has a bit for each place of node `subject` that knows of the failure */
};

enum { FRAME_MOST_BYTES = 1 << 30 };

/* `bytes` of body follow. */
struct frame {
    uint16_t kind, status;
    uint32_t bytes;
    uint64_t subject;
};

enum frame_state { FRAME_PARTIAL, FRAME_WHOLE, FRAME_MALFORMED };

/* Reads the frame that `data` starts with. Whatever the bytes are, a whole frame lies within them,
   names one of the `nodes` if it names any, and has a reason that ends. */
enum frame_state frame_parse(const unsigned char *data, size_t bytes, int nodes,
                             struct frame *frame);

/* The frame of a refusal or failure. */
struct frame frame_of_reason(enum frame_kind kind, uint64_t subject, tutti_status status,
                             const char *reason);

#endif
