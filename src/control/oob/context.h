/* What all of a process's communicators share: the control thread with its event loop, and the
   connections to other processes. It exists from the first job_open to the last job_release. */
#ifndef CONTROL_OOB_CONTEXT_H
#define CONTROL_OOB_CONTEXT_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "control/boot/id.h"
#include "control/sock/dialer.h"

#define ROUND_PERIOD (100 * MILLISECOND)

/* Where a process listens for links. */
struct contact {
    uint64_t process; /* drawn at random; 0 while the contact is not known */
    uint16_t port;
};

/* A rank's process, as the others on its node see it in shared memory. */
struct process_state {
    /* A robust lock that its control thread holds. The kernel marks it when the process dies,
       across PID namespaces too, and a forked child does not keep it alive. */
    pthread_mutex_t life;
    _Atomic int pid; /* stored last; 0 while the lock is not held */
    _Atomic bool is_dead, is_woken;
    struct socket_name {
        sa_family_t family;
        char path[6];
    } wake, inbox;
};

/* What a communicator that was created shares with all that are split or shrunk from it. */
struct job {
    struct key key; /* of its connections to this process. `next` lists the jobs */
    int references;
    struct process_state *processes, *own; /* by local rank in the first communicator; or NULL */
    void *mapping;
    size_t mapped_bytes;
};

/* The kinds of frame on a connection between processes. */
enum {
    FRAME_HELLO = FRAME_FIRST_FREE, /* opens a link; `subject` says whether the rank has voted */
    FRAME_UNKNOWN,                  /* answers a hello for a rank that this process does not have */
    FRAME_CLOSED,        /* never sent: it tells every handler that a connection has ended */
    FRAME_GOODBYE,       /* closes a link */
    FRAME_RELEASE,       /* the sender no longer needs the receiver, whose node has left */
    FRAME_FAILURE,       /* a struct failure, and the blamed ranks */
    FRAME_OOB,           /* data of the exchange `subject` */
    FRAME_SPLIT_ABORTED, /* `subject` is a range of splits */
    FRAME_EVICTION,      /* `subject` is an enum eviction */
    FRAME_DEPARTURES,    /* these three are described in health/news.c */
    FRAME_DIAGNOSE,
    FRAME_SNAPSHOTS,
};

struct received_frame {
    struct received_frame *next;
    struct frame frame;
    unsigned char body[];
};

/* A process sends only on connections that it has dialled. So those have no unread bytes, and end
   in order (FIN) however the process does. */
struct connection {
    struct conn conn;
    struct dialer *dialer; /* until it is connected, or has failed */
    struct error dial_error;
    struct phrase address; /* that answered */
    uint64_t process;      /* that was dialled; 0 if the connection was accepted */
    int references;
    struct connection *muted_for;
    struct frame frame; /* that is coming, once `has_frame` */
    bool has_frame;
    struct received_frame *message; /* with its body. A handler may take it */
    LIST_ENTRY(connection) others;
};

/* A rank may be sent the next descriptor before it has taken the last. So serial numbers that
   follow each other get different entries of its inbox, and so do these purposes. */
enum inbox_purpose { INBOX_MEMORY, INBOX_SPLIT, INBOX_SHRINK, INBOX_PURPOSES };

static inline uint64_t inbox_subject(uint64_t serial, enum inbox_purpose purpose) {
    return serial * INBOX_PURPOSES + purpose;
}

/* One rank of one communicator in the event loop. */
struct handler {
    uint64_t tag; /* the communicator's */
    int rank;
    const _Atomic uint32_t *news; /* `poll` is due when this changes, and after a frame */
    /* It must not block. Gives the time until it is due again. */
    int64_t (*poll)(struct handler *);
    /* With the lock. False ends the connection, for a malformed frame. */
    bool (*receive)(struct handler *, struct connection *, const struct frame *, const void *body);

    uint32_t seen_news;
    int64_t due;
    struct inbox_entry {
        uint64_t subject; /* 0 if it is empty */
        int descriptor;
    } inbox[2 * INBOX_PURPOSES]; /* by subject, modulo their number */
    LIST_ENTRY(handler) others;
};

/* job_release follows a success, and each job_retain. NULL is fine there. */
tutti_status job_open(const struct job_id *id, struct job **opened);
struct job *job_retain(struct job *job);
void job_release(struct job *job);
/* Takes over a mapping that holds `processes`, and returns once this one is seen to live there. */
void job_attach(struct job *job, void *mapping, size_t bytes, struct process_state *processes,
                int own);

void context_add(struct handler *handler);
/* Returns once the loop has left it. */
void context_remove(struct handler *handler);
bool context_is_own_thread(void);

/* The lock is over the handlers, connections and links. Nothing may log or block under it. */
void context_lock(void);
void context_unlock(void);
/* Gives the lock up until the loop has done something, or for `span` at most. */
void context_wait(int64_t span);
/* Without the lock. Returns once the loop has handled the frames that had come. */
void context_flush(void);
/* With the lock. NULL if the process has no such rank, or with `tag` 0 none after `previous`. */
struct handler *context_find(uint64_t tag, int rank, struct handler *previous);

/* node_sockets.c: the process's datagram sockets, for the others on its node. */

/* The first three are for context.c. */
tutti_status node_sockets_open(struct process_state *process, int epoll);
void node_sockets_close(void);
void node_sockets_drain(void);
bool process_is_dead(struct process_state *process);
/* Wakes its control thread, or with NULL this process's. */
void process_wake(struct process_state *process);
/* Puts a copy of a descriptor in the inbox of a rank's handler. `subject` is not 0. */
tutti_status process_send_descriptor(struct process_state *process, struct frame address,
                                     int descriptor, struct deadline deadline);
/* It must have been sent by now. */
tutti_status process_take_descriptor(struct handler *handler, uint64_t subject, int *descriptor);

/* connections.c: TCP. All of these need the lock. */

/* Opens the process's port, until connections_unlisten has followed as often. */
tutti_status connections_listen(uint16_t *port);
void connections_unlisten(void);
/* Fails while the port cannot accept for want of descriptors or memory. */
tutti_status connections_shortage(void);
/* The one to that process, which may be new. NULL without memory. connection_release follows. */
struct connection *connection_to(struct contact contact, struct addresses addresses,
                                 struct key key);
void connection_release(struct connection *connection);
/* This machine acknowledges nothing on `in` until all that was sent on `out` has been. */
void connection_mute(struct connection *in, struct connection *out);
/* For context.c. The second tries all sockets. */
void connections_open(int epoll);
void connections_progress(const struct key *keys);
void connections_close(void);

#endif
