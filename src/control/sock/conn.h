/* A stream connection, Unix or TCP, and the frames on it. Its socket never blocks. */
#ifndef CONTROL_SOCK_CONN_H
#define CONTROL_SOCK_CONN_H

#include <sys/socket.h>

#include "base/clock.h"
#include "base/error.h"
#include "control/sock/handshake.h"

/* Asked now and then during a wait. Any status but TUTTI_OK ends the wait with that status. */
struct interrupt {
    tutti_status (*check)(void *context); /* may be NULL */
    void *context;
};

struct deadline {
    int64_t at; /* on clock_now */
    struct interrupt interrupt;
};

/* Nothing wakes a sleeper for an interrupt, so it sleeps no longer than this. */
#define INTERRUPT_PERIOD (50 * MILLISECOND)

static inline tutti_status interrupt_check(struct interrupt interrupt) {
    return interrupt.check ? interrupt.check(interrupt.context) : TUTTI_OK;
}

/* Higher layers number their kinds from FRAME_FIRST_FREE. FRAME_ERROR carries a struct error. */
enum { FRAME_DATA, FRAME_ERROR, FRAME_FIRST_FREE, FRAME_MAX_BYTES = 1 << 30 };
enum { SOCKET_FLAGS = SOCK_CLOEXEC | SOCK_NONBLOCK };

struct frame {
    uint32_t kind, bytes; /* so many bytes of body follow */
    uint64_t subject;     /* depends on the kind */
    uint64_t tag;         /* of a communicator, where several share the connection */
    int32_t from, to;     /* its ranks */
};

#define DATA_FRAME(object) ((struct frame){FRAME_DATA, .bytes = sizeof(object)})

/* Zeroed, it is closed. */
struct conn {
    bool is_open;
    int socket;
    int error; /* 0 while it works; then an errno, which is EPIPE after an orderly end (FIN) */
    int peer;  /* the rank that errors name, or NO_RANK */
    struct handshake handshake;
    int received_descriptor; /* or -1 */
    size_t got;              /* of what conn_read is filling */
    unsigned char *unsent;
    size_t unsent_start, unsent_end;
};

/* As socket(2), sendmsg(2) and recvmsg(2). A descriptor of -1 is none. *descriptor changes only if
   one comes, and is closed first. */
int socket_open(int family, int type);
ssize_t socket_send(int socket, struct iovec *parts, size_t count, int descriptor);
ssize_t socket_receive(int socket, void *data, size_t bytes, int *descriptor);
/* One slice of a wait to send a descriptor. The kernel limits those that a user has in flight. */
tutti_status socket_await_descriptors(int64_t start, struct deadline deadline);
/* Has an epoll instance report each new event of the socket. With -1 it does nothing. */
bool socket_watch(int epoll, int socket);

/* Whether an errno says nothing of the other end. */
static inline bool errno_is_shortage(int error) {
    return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
}

/* Takes the socket over. With -1, the connection has errno as its error. */
struct conn conn_over(int socket);
/* The other end sees a reset, and not an orderly end, if anything is unsent. */
void conn_close(struct conn *conn);
void conn_reset_on_close(const struct conn *conn);
/* Whether a frame has begun to come, or the connection has ended. */
bool conn_has_input(const struct conn *conn);

static inline bool conn_works(const struct conn *conn) {
    return conn->is_open && !conn->error;
}

/* These three never wait. The first queues what the socket does not take, the second sends what is
   queued, and the third gives true once its calls have filled `data`. */
void conn_post(struct conn *conn, struct frame frame, const void *body);
void conn_flush(struct conn *conn);
bool conn_read(struct conn *conn, void *data, size_t bytes);

/* One frame of exactly `bytes`, with a descriptor unless that is -1 or NULL. A receive gives the
   peer's error if that comes instead, TUTTI_ERR_PEER_LOST if the connection ends, and
   TUTTI_ERR_TIMEOUT at the deadline. */
tutti_status conn_send(struct conn *conn, const void *data, size_t bytes, int descriptor,
                       struct deadline deadline);
tutti_status conn_receive(struct conn *conn, void *data, size_t bytes, int *descriptor,
                          struct deadline deadline);
void conn_send_error(struct conn *conn, const struct error *error);
/* Advances the handshake, and at its end moves the connection. It closes one that fails. */
bool conn_take_proven(struct conn *conn, const struct key *keys, struct conn *taken);
/* Ends the handshake of a caller, and fails as those do. */
tutti_status conn_finish_handshake(struct conn *conn, struct deadline deadline);

/* Of TCP. Whether the other machine has answered nothing for that long, though it was asked. Its
   kernel answers, so a process that is only stopped or busy is never silent. */
bool conn_is_silent(const struct conn *conn, int64_t silence_ms);
/* Whether some bytes have never left this machine, and whether some may not have arrived. */
bool conn_has_backlog(const struct conn *conn);
bool conn_is_unacknowledged(const struct conn *conn);

#endif
