/* Connects to a TCP listener. Nobody knows which of its addresses and ports work from here, so all
   are tried at once, and the first that proves the key is kept. */
#ifndef CONTROL_SOCK_DIALER_H
#define CONTROL_SOCK_DIALER_H

#include "control/sock/address.h"
#include "control/sock/conn.h"

/* Zeroed, it is closed. */
struct dialer {
    struct endpoint endpoint; /* in the end, the address and port that worked */
    struct key key;
    int epoll; /* watches its sockets, unless it is -1 */
    int count, ports;
    int64_t redial_at;
    struct conn attempts[MAX_ADDRESSES * MAX_PORTS]; /* address by address, with all its ports */
};

void dialer_start(struct dialer *dialer, struct endpoint endpoint, struct key key, int epoll);
void dialer_close(struct dialer *dialer);

/* Never waits. TUTTI_IN_PROGRESS while the listener may yet answer. */
tutti_status dialer_advance(struct dialer *dialer, struct conn *connected);
/* Lists what was tried, and gives TUTTI_ERR_PEER_LOST if the listener is certainly not there, or
   TUTTI_ERR_TIMEOUT if it may be. A shortage is reported as that. */
tutti_status dialer_explain(const struct dialer *dialer);

#endif
