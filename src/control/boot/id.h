/* What a tutti_id holds. */
#ifndef CONTROL_BOOT_ID_H
#define CONTROL_BOOT_ID_H

#include <tutti/comm.h>

#include "control/sock/address.h"
#include "control/sock/handshake.h"

struct job_id {
    char magic[8];
    unsigned char address[16]; /* names a socket, which any local user can list */
    unsigned char secret[SIPHASH_KEY_BYTES];
    struct endpoint home; /* where it was made, and the ports that a rank there may open */
};

/* Without a home. */
tutti_status id_make(struct job_id *job);
tutti_status id_read(const tutti_id *id, struct job_id *job);

enum id_purpose {
    FOR_NODE,
    FOR_RENDEZVOUS,
    FOR_LINKS,
    FOR_SPLIT,
    FOR_AGREEMENT,
    FOR_SHRINK,
    FOR_GROW
};

/* Another id, which all holders of `parent` can work out, so that no secret has to travel. It gives
   away nothing about the parent. Its home has ports, but no addresses. */
struct job_id id_derive(const struct job_id *parent, enum id_purpose purpose, uint64_t number,
                        int64_t part);
/* The secret of such an id, for a handshake. */
struct key id_key(const struct job_id *parent, enum id_purpose purpose, int64_t part);
/* Hides the secret of an id from all who lack `parent`, since links are not encrypted, or shows it
   again. Each `number` serves one id. */
void id_toggle_mask(tutti_id *id, const struct job_id *parent, uint64_t number);

#endif
