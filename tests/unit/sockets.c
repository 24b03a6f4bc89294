/* Opens and checks the tests' own sockets. */
#include "unit/sockets.h"

#include <poll.h>
#include <string.h>

struct name any_name(int family) {
    if (family == AF_UNIX)
        return (struct name){.local = {.sun_family = AF_UNIX}, sizeof(sa_family_t)};
    return (struct name){.ip.v4 = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}},
                         sizeof(struct sockaddr_in)};
}

struct name name_of(int socket) {
    struct name name = {.length = sizeof name.local};
    assert_int_equal(getsockname(socket, &name.ip.any, &name.length), 0);
    return name;
}

int open_bound(struct name name) {
    const int socket = socket_open(name.ip.any.sa_family, SOCK_STREAM);
    assert_int_equal(setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
    assert_int_equal(bind(socket, &name.ip.any, name.length), 0);
    return socket;
}

static void await(int socket, short events) {
    assert_int_equal(poll(&(struct pollfd){socket, events, 0}, 1, PATIENCE_MS), 1);
}

struct conn connect_to(int listening, const struct name *from) {
    const struct name to = name_of(listening);
    const int socket = open_bound(from ? *from : any_name(to.ip.any.sa_family));
    assert_true(connect(socket, &to.ip.any, to.length) == 0 || errno == EINPROGRESS);
    await(socket, POLLOUT);
    return conn_over(socket);
}

struct conn accept_from(int listening) {
    await(listening, POLLIN);
    return conn_over(accept4(listening, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

struct endpoint loopback_endpoint(uint16_t first_port, uint16_t second_port) {
    return (struct endpoint){{1, .v4 = {{127, 0, 0, 1}}}, {first_port, second_port}};
}

bool read_patiently(struct conn *conn, void *data, size_t bytes) {
    while (!conn_read(conn, data, bytes) && conn_works(conn))
        await(conn->socket, POLLIN);
    return conn_works(conn);
}

void assert_ended(struct conn *conn) {
    assert_false(read_patiently(conn, &(char){0}, 1));
    assert_true(conn->error == EPIPE || conn->error == ECONNRESET);
    assert_int_equal(conn->received_descriptor, -1);
    conn_close(conn);
}

void assert_error_says(const char *words) {
    if (!strstr(tutti_last_error(), words))
        fail_msg("\"%s\" is not in \"%s\"", words, tutti_last_error());
}
