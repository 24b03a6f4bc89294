/* Whole messages over a Unix socket, with a deadline. Each carries a status: data if that is
   TUTTI_OK, and otherwise the sender's reason for giving up. */
#ifndef CONTROL_NET_PACKET_H
#define CONTROL_NET_PACKET_H

#include <poll.h>
#include <stddef.h>
#include <stdint.h>

#include <tutti/status.h>

/* Asked now and then during a wait. Any status but TUTTI_OK ends the wait with that status. */
struct interrupt {
    tutti_status (*check)(void *context); /* may be NULL */
    void *context;
};

struct deadline {
    int64_t at; /* on clock_now */
    struct interrupt interrupt;
};

tutti_status deadline_interrupted(struct deadline deadline);

/* Waits as poll does. TUTTI_IN_PROGRESS if the deadline passed with nothing ready. */
tutti_status packet_poll(struct pollfd *sockets, int count, struct deadline deadline);

enum { UNKNOWN_PEER = -1 };

/* `peer` is the rank that errors name. A `descriptor` of -1 sends none. */
tutti_status packet_send(int socket, int peer, const void *data, size_t bytes, int descriptor,
                         struct deadline deadline);

/* Sends `status` and this thread's last error, if that can be done without waiting. */
void packet_send_failure(int socket, tutti_status status);

/* Takes exactly `bytes`, or returns the failure that the peer sent. If `descriptor` is not NULL,
   the message must carry one. */
tutti_status packet_receive(int socket, int peer, void *data, size_t bytes, int *descriptor,
                            struct deadline deadline);

#endif
