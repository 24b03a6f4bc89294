/* Sends and receives on a connection. */
#include "control/sock/conn.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "base/descriptors.h"
#include "base/numbers.h"

union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

/* Communicators with different timeouts share a connection, so each judges its silence for itself.
   The kernel only probes, once a second, and gives up later than any of them. */
int socket_open(int family, int type) {
    static const int options[][3] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},   {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, 1},  {IPPROTO_TCP, TCP_KEEPINTVL, 1},
        {IPPROTO_TCP, TCP_KEEPCNT, 127}, {IPPROTO_IPV6, IPV6_V6ONLY, 0}};
    descriptors_reserve_standard();
    int opened = descriptor_close_on_fork(socket(family, type | SOCKET_FLAGS, 0));
    for (size_t i = 0; opened >= 0 && family != AF_UNIX && i < COUNT_OF(options); i++)
        setsockopt(opened, options[i][0], options[i][1], &options[i][2], sizeof(int));
    return opened;
}

ssize_t socket_send(int socket, struct iovec *parts, size_t count, int descriptor) {
    union descriptor_space space = {{CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&space.header), &descriptor, sizeof descriptor);
    struct msghdr message = {NULL, 0, parts, count, &space, descriptor < 0 ? 0 : sizeof space, 0};
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t socket_receive(int socket, void *data, size_t bytes, int *descriptor) {
    union descriptor_space space;
    struct iovec part = {data, bytes};
    struct msghdr message = {NULL, 0, &part, 1, &space, CMSG_LEN(sizeof(int)), 0};
    ssize_t length = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (length >= 0 && message.msg_controllen > 0 && space.header.cmsg_type == SCM_RIGHTS) {
        descriptor_close(descriptor);
        memcpy(descriptor, CMSG_DATA(&space.header), sizeof *descriptor);
    }
    return length;
}

bool socket_watch(int epoll, int socket) {
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET};
    return epoll < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event) == 0;
}

struct conn conn_over(int socket) {
    return (struct conn){true, socket, socket < 0 ? errno : 0, NO_RANK, .received_descriptor = -1};
}

void conn_reset_on_close(const struct conn *conn) {
    setsockopt(conn->socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
}

void conn_close(struct conn *conn) {
    if (!conn->is_open)
        return;
    if (conn->unsent)
        conn_reset_on_close(conn);
    descriptor_close(&conn->socket);
    descriptor_close(&conn->received_descriptor);
    free(conn->unsent);
    *conn = (struct conn){.error = conn->error};
}

bool conn_has_input(const struct conn *conn) {
    return conn->is_open && poll(&(struct pollfd){conn->socket, POLLIN, 0}, 1, 0) > 0;
}

/* If the other end has gone, what it sent before is still to be read, and reading finds the end. */
static size_t send_some(struct conn *conn, struct iovec parts[2], int descriptor) {
    if (!conn_works(conn))
        return 0;
    ssize_t sent = socket_send(conn->socket, parts, 2, descriptor);
    if (sent < 0 && (errno == EPIPE || errno == ECONNRESET))
        return parts[0].iov_len + parts[1].iov_len;
    if (sent < 0 && errno != EAGAIN && errno != ETOOMANYREFS)
        conn->error = errno;
    return sent < 0 ? 0 : (size_t)sent;
}

static void queue_rest(struct conn *conn, const struct iovec parts[2], size_t sent) {
    size_t end = conn->unsent_end + parts[0].iov_len + parts[1].iov_len;
    if (conn->unsent_end + sent == end || !conn_works(conn))
        return;
    unsigned char *longer = realloc(conn->unsent, end);
    if (!longer) {
        conn->error = ENOMEM;
        conn_reset_on_close(conn);
        return;
    }
    memcpy(longer + conn->unsent_end, parts[0].iov_base, parts[0].iov_len);
    memcpy(longer + end - parts[1].iov_len, parts[1].iov_base, parts[1].iov_len);
    conn->unsent = longer;
    conn->unsent_start += sent;
    conn->unsent_end = end;
}

void conn_post(struct conn *conn, struct frame frame, const void *body) {
    struct iovec parts[] = {{&frame, sizeof frame}, {(void *)body, frame.bytes}};
    queue_rest(conn, parts, conn->unsent ? 0 : send_some(conn, parts, -1));
}

void conn_flush(struct conn *conn) {
    if (!conn->unsent)
        return;
    struct iovec rest = {conn->unsent + conn->unsent_start, conn->unsent_end - conn->unsent_start};
    if ((conn->unsent_start += send_some(conn, (struct iovec[2]){rest}, -1)) < conn->unsent_end)
        return;
    free(conn->unsent);
    conn->unsent = NULL;
    conn->unsent_start = conn->unsent_end = 0;
}

bool conn_read(struct conn *conn, void *data, size_t bytes) {
    while (conn->got < bytes) {
        ssize_t length = socket_receive(conn->socket, (char *)data + conn->got, bytes - conn->got,
                                        &conn->received_descriptor);
        if (length <= 0 && !conn->error && (length == 0 || errno != EAGAIN))
            conn->error = length == 0 ? EPIPE : errno;
        if (length <= 0)
            return false;
        conn->got += (size_t)length;
    }
    conn->got = 0;
    return true;
}

static tutti_status blame_peer(const struct conn *conn, tutti_status status, const char *action) {
    return conn->peer == NO_RANK ? FAIL(status, "a peer %s during set-up", action)
                                 : FAIL(status, "rank %d %s during set-up", conn->peer, action);
}

/* One slice of a wait. */
static tutti_status await(struct conn *conn, short events, struct deadline deadline) {
    int64_t left = deadline.at - clock_now();
    struct timespec span = clock_span(time_clamp(left, 0, INTERRUPT_PERIOD));
    if (errno_is_shortage(errno = conn->error))
        return error_from_errno("use a socket");
    if (!conn_works(conn))
        return blame_peer(conn, TUTTI_ERR_PEER_LOST, "went away");
    if (ppoll(&(struct pollfd){conn->socket, events, 0}, 1, &span, NULL) > 0)
        return TUTTI_OK;
    if (left <= 0)
        return blame_peer(conn, TUTTI_ERR_TIMEOUT, "did not answer in time");
    return interrupt_check(deadline.interrupt);
}

bool conn_take_proven(struct conn *conn, const struct key *keys, struct conn *taken) {
    bool has_ended = handshake_advance(conn, keys);
    if (has_ended) {
        *taken = *conn;
        *conn = (struct conn){0};
    } else if (conn->error) {
        conn_close(conn);
    }
    return has_ended;
}

tutti_status conn_finish_handshake(struct conn *conn, struct deadline deadline) {
    tutti_status status = TUTTI_OK;
    while (status == TUTTI_OK && !handshake_advance(conn, NULL))
        status = await(conn, POLLIN, deadline);
    return status;
}

tutti_status socket_await_descriptors(int64_t start, struct deadline deadline) {
    if (clock_now() > deadline.at)
        return errno = EMFILE, error_from_errno("pass a descriptor");
    clock_back_off(start - MILLISECOND);
    return interrupt_check(deadline.interrupt);
}

/* The descriptor goes with the first byte. */
tutti_status conn_send(struct conn *conn, const void *data, size_t bytes, int descriptor,
                       struct deadline deadline) {
    struct frame frame = {FRAME_DATA, .bytes = (uint32_t)bytes};
    struct iovec parts[] = {{&frame, sizeof frame}, {(void *)data, bytes}};
    tutti_status status = TUTTI_OK;
    size_t sent = 0;
    for (int64_t start = clock_now(); descriptor >= 0 && conn_works(conn) && !sent;)
        if (!(sent = send_some(conn, parts, descriptor)))
            TRY(socket_await_descriptors(start, deadline));
    queue_rest(conn, parts, sent || conn->unsent ? sent : send_some(conn, parts, -1));
    for (; status == TUTTI_OK && (conn->unsent || !conn_works(conn)); conn_flush(conn))
        status = await(conn, POLLOUT, deadline);
done:
    return status;
}

void conn_send_error(struct conn *conn, const struct error *error) {
    conn_post(conn, (struct frame){FRAME_ERROR, .bytes = sizeof *error}, error);
}

static tutti_status read_all(struct conn *conn, void *data, size_t bytes,
                             struct deadline deadline) {
    tutti_status status = TUTTI_OK;
    while (status == TUTTI_OK && !(conn->is_open && conn_read(conn, data, bytes)))
        status = await(conn, POLLIN, deadline);
    return status;
}

tutti_status conn_receive(struct conn *conn, void *data, size_t bytes, int *descriptor,
                          struct deadline deadline) {
    tutti_status status;
    struct frame frame = {0};
    struct error error;
    TRY(read_all(conn, &frame, sizeof frame, deadline));
    if (frame.kind == FRAME_ERROR && frame.bytes == sizeof error) {
        TRY(read_all(conn, &error, sizeof error, deadline));
        TRY(error_raise(&error));
    }
    if (frame.kind != FRAME_DATA || frame.bytes != bytes)
        return blame_peer(conn, TUTTI_ERR_MISMATCH, "sent a malformed message");
    TRY(read_all(conn, data, bytes, deadline));
    if (descriptor && (*descriptor = conn->received_descriptor) < 0)
        return errno = EMFILE, error_from_errno("receive a descriptor");
    if (descriptor)
        conn->received_descriptor = -1;
done:
    return status;
}

/* A full receiver is probed ever more rarely, so quiet alone means nothing. A question must have
   gone unanswered: bytes that have had some time to arrive, or several probes in a row. */
bool conn_is_silent(const struct conn *conn, int64_t silence_ms) {
    struct tcp_info info = {0};
    if (!conn_works(conn))
        return conn->error == ETIMEDOUT || conn->error == EHOSTUNREACH ||
               conn->error == ENETUNREACH;
    getsockopt(conn->socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    int64_t quiet_ms = (int64_t)min_size(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);
    bool has_asked =
        info.tcpi_last_data_sent < quiet_ms && info.tcpi_last_data_sent >= silence_ms / 16;
    return quiet_ms > silence_ms && (has_asked || info.tcpi_probes > 2);
}

bool conn_has_backlog(const struct conn *conn) {
    int bytes = 0;
    return conn_works(conn) &&
           (conn->unsent || (!ioctl(conn->socket, SIOCOUTQNSD, &bytes) && bytes));
}

bool conn_is_unacknowledged(const struct conn *conn) {
    int bytes = 0;
    return !conn_works(conn) || conn->unsent || (!ioctl(conn->socket, SIOCOUTQ, &bytes) && bytes);
}
