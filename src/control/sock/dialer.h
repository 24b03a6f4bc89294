/* Connects to a TCP listener. Nobody knows which of its addresses and ports work from here, so all
   are tried at once, and the first that proves the key is kept. */
#ifndef CONTROL_SOCK_DIALER_H
#define CONTROL_SOCK_DIALER_H

#include "control/sock/address.h"
#include "control/sock/conn.h"

enum { DIALER_POLLFDS = MAX_ADDRESSES * MAX_PORTS };

struct dialer {
    struct endpoint endpoint;
    struct key key;
    int count, ports;
    int64_t redial_at;
    struct conn attempts[DIALER_POLLFDS]; /* address by address, each with all its ports */
};

/* dialer_close follows. */
void dialer_start(struct dialer *dialer, const struct endpoint *endpoint, const struct key *key);
void dialer_close(struct dialer *dialer);
int dialer_pollfds(const struct dialer *dialer, struct pollfd *sockets);

/* Never waits. TUTTI_IN_PROGRESS while the listener may yet answer. */
tutti_status dialer_advance(struct dialer *dialer, struct conn *connected);
/* Lists what was tried, and gives TUTTI_ERR_PEER_LOST if the listener is certainly not there, or
   TUTTI_ERR_TIMEOUT if it may be. A shortage is reported as that. */
tutti_status dialer_explain(const struct dialer *dialer);

/* All of the above. It narrows *endpoint to the address and port that worked. */
tutti_status dial(struct endpoint *endpoint, const struct key *key, struct deadline deadline,
                  struct conn *connected);

#endif
