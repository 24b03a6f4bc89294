/* How a process reaches the others on its node, with three sockets however many they are: one
   that wakes its control thread, an inbox for descriptors, and one to send those from.

   Any local process can send to the first two. A wake-up does no harm, and a descriptor is kept
   only if it comes with a communicator's tag, which follows from the secret. */
#include <sys/epoll.h>

#include "base/descriptors.h"
#include "base/numbers.h"
#include "control/oob/context.h"

enum { WAKE, INBOX, OUTBOX, SOCKETS, MAX_DRAINED = 1024 };

static int sockets[SOCKETS];
static struct process_state *own;

/* The kernel chooses the name. */
static bool open_named(int index, struct socket_name *name) {
    name->family = AF_UNIX;
    return (sockets[index] = socket_open(AF_UNIX, SOCK_DGRAM)) >= 0 &&
           bind(sockets[index], (struct sockaddr *)name, sizeof name->family) == 0 &&
           getsockname(sockets[index], (struct sockaddr *)name, &(socklen_t){sizeof *name}) == 0;
}

tutti_status node_sockets_open(struct process_state *process, int epoll) {
    struct epoll_event event = {.events = EPOLLIN};
    *(own = process) = (struct process_state){0};
    sockets[WAKE] = sockets[INBOX] = sockets[OUTBOX] = -1;
    bool are_open = epoll >= 0 && open_named(WAKE, &own->wake) && open_named(INBOX, &own->inbox) &&
                    (sockets[OUTBOX] = socket_open(AF_UNIX, SOCK_DGRAM)) >= 0 &&
                    epoll_ctl(epoll, EPOLL_CTL_ADD, sockets[WAKE], &event) == 0;
    return are_open ? TUTTI_OK : error_from_errno("open a socket");
}

void node_sockets_close(void) {
    for (int i = 0; i < SOCKETS; i++)
        descriptor_close(&sockets[i]);
}

static void drain_inbox(void) {
    struct frame address;
    for (int i = 0, descriptor = -1; i < MAX_DRAINED; i++, descriptor_close(&descriptor)) {
        ssize_t length = socket_receive(sockets[INBOX], &address, sizeof address, &descriptor);
        if (length < 0)
            return;
        bool is_sound = length == sizeof address && address.tag && descriptor >= 0;
        struct handler *handler = is_sound ? context_find(address.tag, address.to, NULL) : NULL;
        if (!handler)
            continue;
        struct inbox_entry *entry = &handler->inbox[address.subject % COUNT_OF(handler->inbox)];
        struct inbox_entry stale = *entry;
        *entry = (struct inbox_entry){address.subject, descriptor};
        descriptor = stale.subject ? stale.descriptor : -1;
    }
}

void node_sockets_drain(void) {
    for (int i = 0; i < MAX_DRAINED && recv(sockets[WAKE], NULL, 0, 0) >= 0; i++)
        continue;
    atomic_store(&own->is_woken, false);
    drain_inbox();
}

/* The lock cannot be relied on to tell of a death more than once. */
bool process_is_dead(struct process_state *process) {
    if (!atomic_load(&process->is_dead) && atomic_load(&process->pid)) {
        int result = pthread_mutex_trylock(&process->life);
        if (result == EOWNERDEAD || result == ENOTRECOVERABLE)
            atomic_store(&process->is_dead, true);
        if (result == 0 || result == EOWNERDEAD)
            pthread_mutex_unlock(&process->life);
    }
    return atomic_load(&process->is_dead);
}

/* Only one is under way at a time, since those to a stopped process would fill our buffer. */
void process_wake(struct process_state *process) {
    if (process && !atomic_load(&process->pid))
        return;
    process = process ? process : own;
    if (!atomic_exchange(&process->is_woken, true))
        sendto(sockets[WAKE], "", 0, 0, (struct sockaddr *)&process->wake, sizeof process->wake);
}

/* A stranger could take over the name of a process that has gone. So the process must be seen to
   live after the socket has been connected. If it does not, the next vote finds that. */
static int try_to_send(struct process_state *process, struct frame *address, int descriptor) {
    int result = connect(sockets[OUTBOX], (void *)&process->inbox, sizeof process->inbox);
    int error = result < 0 ? errno : 0;
    struct iovec part = {address, sizeof *address};
    if (process_is_dead(process) || !atomic_load(&process->pid))
        return 0;
    if (!error && socket_send(sockets[OUTBOX], &part, 1, descriptor) < 0 && errno != ECONNREFUSED)
        return errno;
    return error;
}

/* The inbox may be full. */
tutti_status process_send_descriptor(struct process_state *process, struct frame address,
                                     int descriptor, struct deadline deadline) {
    tutti_status status = TUTTI_OK;
    for (int64_t start = clock_now(); !status; status = socket_await_descriptors(start, deadline)) {
        context_lock();
        int error = try_to_send(process, &address, descriptor);
        context_unlock();
        if (error != ETOOMANYREFS && (error != EAGAIN || clock_now() > deadline.at))
            return (errno = error) ? error_from_errno("pass a descriptor") : TUTTI_OK;
        process_wake(process);
    }
    return status;
}

tutti_status process_take_descriptor(struct handler *handler, uint64_t subject, int *descriptor) {
    struct inbox_entry *entry = &handler->inbox[subject % COUNT_OF(handler->inbox)];
    context_lock();
    drain_inbox();
    *descriptor = entry->subject == subject ? entry->descriptor : -1;
    entry->subject = *descriptor < 0 ? entry->subject : 0;
    context_unlock();
    errno = EMFILE; /* which is when the kernel drops one */
    return *descriptor >= 0 ? TUTTI_OK : error_from_errno("receive a descriptor");
}
