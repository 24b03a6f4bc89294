/* How the holders of an id find each other on one node. One of them, the porter, listens on an
   abstract Unix socket, which leaves no file behind, and admits whoever proves the secret. Those
   who can reach that socket are the node. */
#ifndef CONTROL_MEET_RECEPTION_H
#define CONTROL_MEET_RECEPTION_H

#include "control/meet/greeting.h"
#include "control/meet/hub.h"

/* Connections that have not yet shown the secret. Past this, the oldest is dropped. */
enum { LOBBY_SIZE = TUTTI_MAX_NODE_RANKS };

/* Until reception_seat, the porter's hub lists itself and its guests in the order of arrival. A
   guest that does not fit the job breaks that hub, and later ones are told why. */
struct reception {
    struct hub *hub;
    unsigned char secret[16];
    struct hello own;                       /* signed, on a guest */
    uint64_t replies[TUTTI_MAX_NODE_RANKS]; /* that the guests owe, in the order of arrival */
    bool is_porter, was_welcomed;
    int porters_place;                   /* from reception_seat on */
    struct pollfd lobby[1 + LOBBY_SIZE]; /* the listener, then the connections */
    int next_place;
    int arrived, expected;
};

/* `hub` has its timeout and interrupt. reception_seat and hub_close follow, whatever this returns.
   If several ranks may be the porter, the first to come is. */
tutti_status reception_enter(struct reception *reception, struct hub *hub, const struct job_id *id,
                             int rank, int size, bool may_be_porter);

/* The porter's. TUTTI_OK once all that are expected have come, and TUTTI_IN_PROGRESS if nobody is
   waiting at the deadline. */
tutti_status reception_admit(struct reception *reception, struct deadline deadline);

/* Makes the hub of those who came, or passes on the porter's failure. */
tutti_status reception_seat(struct reception *reception, tutti_status status);

/* Fails unless the two belong in one job. */
tutti_status hello_compare(const struct hello *other, const struct hello *own);

tutti_status reception_refuse_twin(int rank);

/* The timeout of these ranks, which ascend. */
tutti_status reception_miss(const struct hub *hub, const int *ranks, int count);

#endif
