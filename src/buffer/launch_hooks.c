/* Makes a call on buffers wait for their earlier use, and their later use wait for it. */
#include "buffer/buffer.h"
#include "buffer/memory.h"

/* A placeholder is only read, so nothing but its destruction waits for it. */
static struct memory_use use_of(const tutti_buffer *buffer, int rank, tutti_access access) {
    const struct part *part = buffer_part(buffer, rank);
    if (part && shape_count(&buffer->shape, rank) > 0)
        return (struct memory_use){part->memory, access};
    return (struct memory_use){part ? buffer_part(buffer->base, rank)->placeholder : NULL,
                               TUTTI_READ};
}

static tutti_status run_hook(const struct launch_hooks *hooks, enum hook_point point,
                             tutti_comm *comm, tutti_stream stream) {
    size_t count = hooks->send_counts ? 4 : 2;
    if (point == HOOK_RETAIN || point == HOOK_RELEASE) {
        tutti_buffer *all[] = {hooks->send, hooks->recv, hooks->send_counts, hooks->recv_counts};
        for (size_t i = 0; i < count; i++)
            (point == HOOK_RETAIN ? buffer_retain : buffer_release)(all[i]);
        return TUTTI_OK;
    }
    struct memory_use uses[] = {use_of(hooks->send, comm->rank, TUTTI_READ),
                                use_of(hooks->recv, comm->rank, TUTTI_WRITE),
                                use_of(hooks->send_counts, comm->rank, TUTTI_READ),
                                use_of(hooks->recv_counts, comm->rank, TUTTI_WRITE)};
    if (!uses[0].memory && !uses[1].memory && !uses[2].memory)
        return TUTTI_OK;
    return (point == HOOK_BEFORE_LAUNCH ? memory_acquire
                                        : memory_release)(uses, count, comm->shared_device, stream);
}

struct launch_hooks buffer_launch_hooks(tutti_buffer *send, tutti_buffer *recv) {
    return (struct launch_hooks){run_hook, .send = send, .recv = recv};
}
