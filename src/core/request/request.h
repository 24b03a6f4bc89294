/* Requests, as <tutti/request.h> describes them. */
#ifndef CORE_REQUEST_REQUEST_H
#define CORE_REQUEST_REQUEST_H

#include <sys/queue.h>

#include <tutti/request.h>

#include "core/comm.h"

/* A request's send or receive. Without a request, a peer's send that has arrived. */
struct transfer {
    TAILQ_ENTRY(transfer) link; /* in one of its peer's queues */
    tutti_request *request;
    struct signature signature;
    char *data;
    size_t bytes;
    int message;     /* the enum message_kind that it arrived in, or is to be sent in */
    uint64_t number; /* of a receive, in the order of posting */
    int trace_row;
    bool has_ended;
};

struct tutti_request {
    tutti_request *next_new;
    TAILQ_ENTRY(tutti_request) link; /* among those under way */
    void (*done)(void *);
    void *argument;
    pid_t process;
    _Atomic int holders;
    _Atomic uint32_t state;
    _Atomic int64_t timeout_ms;    /* 0 for none yet, and -1 for the communicator's */
    int64_t idle_since;            /* 0 until its timeout runs */
    _Atomic int64_t awaited_since; /* when it got its timeout, or 0 */
    tutti_status status;
    char *reason;
    size_t count, unended;
    struct transfer transfers[];
};

/* request.c. The caller of request_new fills in each transfer's signature, data and bytes. */
tutti_status request_new(size_t count, tutti_request **request);
void request_set_timeout(tutti_request *request, int64_t timeout_ms);
bool request_has_ended(const tutti_request *request);
tutti_status request_wait(tutti_request *request);
/* Keeps the first failure, with this thread's last error. */
void request_note(tutti_request *request, tutti_status status);
/* Tells the waiters and `done`, and releases the library's hold. */
void request_end(tutti_request *request);
void request_release(tutti_request *request);

/* thread.c. requests_open makes comm->requests, unless that exists. */
tutti_status requests_open(tutti_comm *comm);
/* If it fails, the request has not started. */
tutti_status requests_start(struct requests *requests, tutti_request *request);
/* Ends all requests. NULL is fine. */
void requests_close(struct requests *requests);

#endif
