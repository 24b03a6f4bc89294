/* Buffers a link's frames. */
#include "control/net/link.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum { LEAST_ROOM = 4096 };

void link_init(struct link *link, int socket) {
    union socket_address peer = {0};
    char name[INET6_ADDRSTRLEN];
    *link = (struct link){.socket = socket, .ending = socket < 0 ? EPIPE : 0, .node = -1};
    if (socket >= 0)
        getpeername(socket, &peer.any, &(socklen_t){sizeof peer});
    snprintf(link->address, sizeof link->address, "%s", address_text(&peer, name));
}

static void backlog_clear(struct backlog *backlog) {
    free(backlog->data);
    *backlog = (struct backlog){0};
}

void link_free(struct link *link) {
    backlog_clear(&link->in);
    backlog_clear(&link->out);
}

void link_end(struct link *link, int reason) {
    if (link->ending)
        return;
    link->ending = reason;
    shutdown(link->socket, SHUT_RDWR);
    backlog_clear(&link->out);
}

static bool make_room(struct backlog *backlog, size_t bytes) {
    if (backlog->capacity - backlog->end >= bytes)
        return true;
    size_t held = backlog_bytes(backlog), capacity = 2 * held + bytes;
    unsigned char *data = malloc(capacity);
    if (!data)
        return false;
    if (held > 0)
        memcpy(data, backlog->data + backlog->start, held);
    free(backlog->data);
    *backlog = (struct backlog){data, 0, held, capacity};
    return true;
}

/* If the other end has gone, what it sent before is still to be read, and that finds the end. */
static void flush(struct link *link) {
    struct backlog *out = &link->out;
    if (backlog_bytes(out) == 0)
        return;
    ssize_t sent =
        send(link->socket, out->data + out->start, backlog_bytes(out), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0)
        out->start += (size_t)sent;
    if (backlog_bytes(out) == 0 || (sent < 0 && errno != EAGAIN && errno != EINTR))
        backlog_clear(out);
}

void link_send(struct link *link, struct frame frame, const void *body) {
    struct backlog *out = &link->out;
    if (link->ending)
        return;
    if (!make_room(out, sizeof frame + frame.bytes)) {
        /* The other node would take the link's end for a death. */
        struct iovec parts[] = {{&frame, sizeof frame}, {(void *)body, frame.bytes}};
        if (backlog_bytes(out) > 0 ||
            sendmsg(link->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2},
                    MSG_DONTWAIT | MSG_NOSIGNAL) != (ssize_t)(sizeof frame + frame.bytes))
            link_end(link, ENOMEM);
        return;
    }
    memcpy(out->data + out->end, &frame, sizeof frame);
    memcpy(out->data + out->end + sizeof frame, body, frame.bytes);
    out->end += sizeof frame + frame.bytes;
    flush(link);
}

void link_pump(struct link *link) {
    struct backlog *in = &link->in;
    flush(link);
    if (!link->ending && !make_room(in, LEAST_ROOM))
        link_end(link, ENOMEM);
    if (link->ending)
        return;
    ssize_t got = recv(link->socket, in->data + in->end, in->capacity - in->end, MSG_DONTWAIT);
    if (got > 0)
        in->end += (size_t)got;
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        link_end(link, got == 0 || errno == ECONNRESET ? EPIPE : errno);
}

bool link_take(struct link *link, int nodes, struct frame *frame, const unsigned char **body) {
    struct backlog *in = &link->in;
    if (backlog_bytes(in) == 0) {
        backlog_clear(in);
        return false;
    }
    enum frame_state state = frame_parse(in->data + in->start, backlog_bytes(in), nodes, frame);
    if (state == FRAME_MALFORMED)
        link_end(link, EBADMSG);
    if (state != FRAME_WHOLE)
        return false;
    *body = in->data + in->start + sizeof *frame;
    in->start += sizeof *frame + frame->bytes;
    return true;
}
