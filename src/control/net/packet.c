/* Whole messages over a Unix socket. */
#include "control/net/packet.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"

/* A packet must fit the socket's buffer, so a longer message goes in pieces. */
enum { PIECE_BYTES = 64 << 10 };

struct header {
    int32_t status;
    char reason[ERROR_TEXT_SIZE];
};

union descriptor_space {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof(int))];
};

tutti_status deadline_interrupted(struct deadline deadline) {
    return deadline.interrupt.check ? deadline.interrupt.check(deadline.interrupt.context)
                                    : TUTTI_OK;
}

tutti_status packet_poll(struct pollfd *sockets, int count, struct deadline deadline) {
    const int64_t slice = 50 * MILLISECOND;
    tutti_status status = TUTTI_OK;
    while (status == TUTTI_OK) {
        int64_t left = deadline.at - clock_now();
        struct timespec span = clock_span(left < 0 ? 0 : left < slice ? left : slice);
        int ready = ppoll(sockets, (nfds_t)count, &span, NULL);
        if (ready > 0)
            return TUTTI_OK;
        if (ready < 0 && errno != EINTR)
            return error_from_errno("wait on a socket");
        status = left <= 0 ? TUTTI_IN_PROGRESS : deadline_interrupted(deadline);
    }
    return status;
}

static tutti_status blame(tutti_status status, int peer, const char *deed) {
    return peer == UNKNOWN_PEER ? FAIL(status, "the first rank of this node %s", deed)
                                : FAIL(status, "rank %d %s", peer, deed);
}

static tutti_status await(int socket, short events, int peer, struct deadline deadline) {
    tutti_status status = packet_poll(&(struct pollfd){socket, events, 0}, 1, deadline);
    if (status == TUTTI_IN_PROGRESS)
        return blame(TUTTI_ERR_TIMEOUT, peer, "did not answer in time during set-up");
    return status;
}

static tutti_status peer_lost(int peer) {
    return blame(TUTTI_ERR_PEER_LOST, peer, "went away during set-up");
}

static tutti_status reason_in(const struct header *header) {
    return FAIL((tutti_status)header->status, "%.*s", ERROR_TEXT_SIZE - 1, header->reason);
}

/* A peer that has closed its end may have sent its reason first. */
static tutti_status explain_closed(int socket, int peer) {
    struct header header;
    ssize_t length;
    do
        length = recv(socket, &header, sizeof header, MSG_PEEK | MSG_DONTWAIT);
    while (length < 0 && errno == ECONNRESET);
    return length == sizeof header && header.status != TUTTI_OK ? reason_in(&header)
                                                                : peer_lost(peer);
}

/* The kernel counts the descriptors that all of a user's processes have sent and not yet received,
   and nothing signals a fall. */
static tutti_status await_fewer_in_flight(struct deadline deadline) {
    struct timespec pause = clock_span(MILLISECOND);
    if (clock_now() >= deadline.at)
        return FAIL(TUTTI_ERR_SYSTEM, "this user's processes are passing more descriptors than the "
                                      "limit on open files allows; raise it (ulimit -n)");
    nanosleep(&pause, NULL);
    return deadline_interrupted(deadline);
}

static tutti_status send_piece(int socket, int peer, const void *data, size_t bytes, int descriptor,
                               struct deadline deadline) {
    tutti_status status = TUTTI_OK;
    struct header header = {0};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)data, bytes}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    union descriptor_space space = {0};
    if (descriptor >= 0) {
        message.msg_control = &space;
        message.msg_controllen = sizeof space;
        space.aligned.cmsg_len = CMSG_LEN(sizeof descriptor);
        space.aligned.cmsg_level = SOL_SOCKET;
        space.aligned.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&space.aligned), &descriptor, sizeof descriptor);
    }
    while (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
        if (errno == EPIPE || errno == ECONNRESET)
            return explain_closed(socket, peer);
        if (errno != EAGAIN && errno != EINTR && errno != ETOOMANYREFS)
            return error_from_errno("send a set-up message");
        TRY(errno == ETOOMANYREFS ? await_fewer_in_flight(deadline)
                                  : await(socket, POLLOUT, peer, deadline));
    }
done:
    return status;
}

void packet_send_failure(int socket, tutti_status status) {
    struct header header = {.status = (int32_t)status};
    memcpy(header.reason, tutti_last_error(), strlen(tutti_last_error()));
    send(socket, &header, sizeof header, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static int descriptor_in(struct msghdr *message) {
    int descriptor = -1;
    struct cmsghdr *control = CMSG_FIRSTHDR(message);
    if (control && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_RIGHTS &&
        control->cmsg_len >= CMSG_LEN(sizeof descriptor))
        memcpy(&descriptor, CMSG_DATA(control), sizeof descriptor);
    return descriptor;
}

static tutti_status check_message(const struct msghdr *message, size_t length, int peer) {
    const struct header *header = message->msg_iov[0].iov_base;
    if (length == 0)
        return peer_lost(peer);
    if (length == sizeof *header && header->status != TUTTI_OK)
        return reason_in(header);
    if (length != sizeof *header + message->msg_iov[1].iov_len || message->msg_flags & MSG_TRUNC)
        return blame(TUTTI_ERR_MISMATCH, peer, "sent a set-up message of the wrong length");
    return TUTTI_OK;
}

/* Linux looks at the queue first and for the peer's end second, so it gives 0 if the peer sends and
   closes in between. Nothing can come after the end, so a second look is final. */
static ssize_t receive_now(int socket, struct msghdr *message) {
    const struct msghdr asked = *message;
    ssize_t length = recvmsg(socket, message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (length != 0)
        return length;
    *message = asked;
    return recvmsg(socket, message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
}

static tutti_status receive_piece(int socket, int peer, void *data, size_t bytes, int *descriptor,
                                  struct deadline deadline) {
    tutti_status status;
    struct header header;
    struct iovec parts[] = {{&header, sizeof header}, {data, bytes}};
    union descriptor_space space;
    /* With no room for descriptors, the kernel closes any that come unasked. */
    struct msghdr message = {.msg_iov = parts,
                             .msg_iovlen = 2,
                             .msg_control = descriptor ? &space : NULL,
                             .msg_controllen = descriptor ? CMSG_LEN(sizeof(int)) : 0};
    int received = -1;
    ssize_t length;
    /* A reset is reported once, ahead of the peer's last message, which may hold its reason. */
    while ((length = receive_now(socket, &message)) < 0) {
        if (errno != EAGAIN && errno != EINTR && errno != ECONNRESET)
            return error_from_errno("receive a set-up message");
        TRY(await(socket, POLLIN, peer, deadline));
    }
    received = descriptor_in(&message);
    TRY(check_message(&message, (size_t)length, peer));
    if (descriptor && received < 0)
        return FAIL(TUTTI_ERR_SYSTEM,
                    "could not receive a descriptor from rank %d; the limit on "
                    "open files (ulimit -n) may be too low",
                    peer);
    if (descriptor)
        *descriptor = received;
done:
    if (status != TUTTI_OK && received >= 0)
        close(received);
    return status;
}

/* The descriptor goes with the last piece. */
tutti_status packet_send(int socket, int peer, const void *data, size_t bytes, int descriptor,
                         struct deadline deadline) {
    tutti_status status;
    const char *next = data;
    for (; bytes > PIECE_BYTES; next += PIECE_BYTES, bytes -= PIECE_BYTES)
        TRY(send_piece(socket, peer, next, PIECE_BYTES, -1, deadline));
    TRY(send_piece(socket, peer, next, bytes, descriptor, deadline));
done:
    return status;
}

tutti_status packet_receive(int socket, int peer, void *data, size_t bytes, int *descriptor,
                            struct deadline deadline) {
    tutti_status status;
    char *next = data;
    for (; bytes > PIECE_BYTES; next += PIECE_BYTES, bytes -= PIECE_BYTES)
        TRY(receive_piece(socket, peer, next, PIECE_BYTES, NULL, deadline));
    TRY(receive_piece(socket, peer, next, bytes, descriptor, deadline));
done:
    return status;
}
