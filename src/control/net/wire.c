/* Sends and receives on TCP sockets. */
#include "control/net/wire.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"

static void set_option(int socket, int level, int option, int value) {
    setsockopt(socket, level, option, &value, sizeof value);
}

/* The connections that a listener accepts inherit its options. */
int wire_open(int family) {
    int opened = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (opened < 0)
        return -1;
    set_option(opened, IPPROTO_TCP, TCP_NODELAY, 1);
    if (family == AF_INET6)
        set_option(opened, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    return opened;
}

static tutti_status await(int socket, short events, struct deadline deadline) {
    tutti_status status = packet_poll(&(struct pollfd){socket, events, 0}, 1, deadline);
    return status == TUTTI_IN_PROGRESS ? FAIL(TUTTI_ERR_TIMEOUT, "it stopped answering") : status;
}

static tutti_status hung_up(void) {
    return FAIL(TUTTI_ERR_PEER_LOST, "it hung up");
}

tutti_status wire_send(int socket, const void *data, size_t bytes, struct deadline deadline) {
    tutti_status status = TUTTI_OK;
    for (size_t sent = 0; sent < bytes && status == TUTTI_OK;) {
        ssize_t length = send(socket, (const char *)data + sent, bytes - sent, MSG_NOSIGNAL);
        if (length >= 0)
            sent += (size_t)length;
        else
            status =
                errno == EAGAIN || errno == EINTR ? await(socket, POLLOUT, deadline) : hung_up();
    }
    return status;
}

bool wire_receive_some(int socket, void *data, size_t bytes, size_t *got) {
    ssize_t length = recv(socket, (char *)data + *got, bytes - *got, MSG_DONTWAIT);
    if (length > 0)
        *got += (size_t)length;
    return length > 0 || (length < 0 && (errno == EAGAIN || errno == EINTR));
}

tutti_status wire_receive(int socket, void *data, size_t bytes, struct deadline deadline) {
    tutti_status status = TUTTI_OK;
    for (size_t got = 0; got < bytes;) {
        TRY(await(socket, POLLIN, deadline));
        if (!wire_receive_some(socket, data, bytes, &got))
            return hung_up();
    }
done:
    return status;
}

/* The kernel answers these probes, so a process that is stopped or busy is not taken for lost.
   TCP_USER_TIMEOUT would cover unacknowledged bytes too, but it also ends a connection whose
   receiver only does not read. */
void wire_watch(int socket, int64_t silence_ms) {
    int period_s = (int)(silence_ms / 4000) + 1;
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, period_s);
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, period_s);
    set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, (int)((silence_ms - 1) / 1000 / period_s));
}

/* A full receiver is asked ever more rarely, so quiet alone means nothing. A question must have
   gone unanswered: bytes that have had some time to arrive, or several probes in a row. */
bool wire_is_silent(int socket, int64_t silence_ms) {
    struct tcp_info info = {0};
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    int64_t quiet_ms = info.tcpi_last_ack_recv < info.tcpi_last_data_recv
                           ? info.tcpi_last_ack_recv
                           : info.tcpi_last_data_recv;
    bool has_asked =
        info.tcpi_last_data_sent < quiet_ms && info.tcpi_last_data_sent >= silence_ms / 16;
    return quiet_ms > silence_ms && (has_asked || info.tcpi_probes > 2);
}

void wire_close(int *socket) {
    if (*socket >= 0)
        close(*socket);
    *socket = -1;
}
