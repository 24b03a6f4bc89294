/* Sockets of the tests' own: on the loopback address, or with an abstract name. */
#ifndef UNIT_SOCKETS_H
#define UNIT_SOCKETS_H

#include <sys/un.h>

#include "control/sock/listener.h"
#include "unit/suite.h"

struct name {
    union {
        union socket_address ip;
        struct sockaddr_un local;
    };
    socklen_t length;
};

/* Nothing waits this long unless a test fails. */
enum { PATIENCE_MS = 30000 };

static inline struct deadline patiently(void) {
    return (struct deadline){.at = clock_now() + PATIENCE_MS * MILLISECOND};
}

/* Of AF_UNIX or AF_INET. The kernel chooses the rest. */
struct name any_name(int family);
struct name name_of(int socket);

/* A socket that is only bound refuses callers, and a listener may still take its port. */
int open_bound(struct name name);
/* From a socket with the name `from`, or with NULL from any. */
struct conn connect_to(int listening, const struct name *from);
struct conn accept_from(int listening);

struct endpoint loopback_endpoint(uint16_t first_port, uint16_t second_port);

/* False if the connection ends first. */
bool read_patiently(struct conn *conn, void *data, size_t bytes);
/* Checks that it has ended without one more byte or descriptor, and closes it. */
void assert_ended(struct conn *conn);
void assert_error_says(const char *words);

/* A test whose state points to its family. */
#define ON_FAMILY(family, test, setup, teardown)                                                   \
    {                                                                                              \
#test " on " #family, test, setup, teardown, &(int) {                                      \
            family                                                                                 \
        }                                                                                          \
    }
#define ON_BOTH_FAMILIES(...) ON_FAMILY(AF_UNIX, __VA_ARGS__), ON_FAMILY(AF_INET, __VA_ARGS__)

#endif
