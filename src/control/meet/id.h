/* What a tutti_id holds. */
#ifndef CONTROL_MEET_ID_H
#define CONTROL_MEET_ID_H

#include <tutti/comm.h>

#include "control/net/address.h"

struct job_id {
    char magic[8];
    unsigned char address[16]; /* names the rendezvous socket, which any local user can list */
    unsigned char secret[16];
    struct endpoint home; /* where it was made, and the ports that a rank there may open */
};

/* Without a home. */
tutti_status id_make(struct job_id *job);

/* The door of a derived id, on the node that has these addresses. */
struct endpoint id_endpoint(const struct job_id *derived, const struct addresses *addresses);

tutti_status id_read(const tutti_id *id, struct job_id *job);

enum id_purpose {
    ID_FOR_SPLIT,
    ID_FOR_CHILD,
    ID_FOR_COUNCIL,
    ID_FOR_ROLL_CALL,
    ID_FOR_LINKS,
    ID_FOR_CAUCUS,
    ID_FOR_SUMMIT,
    ID_FOR_SUCCESSOR,
    ID_FOR_DETOUR
};

/* Another id, which all holders of `parent` can work out, so that no secret has to travel. It gives
   away nothing about the parent. */
struct job_id id_derive(const struct job_id *parent, enum id_purpose purpose, uint64_t number,
                        int64_t part);

#endif
