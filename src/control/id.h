/* What a tutti_id holds. */
#ifndef CONTROL_ID_H
#define CONTROL_ID_H

#include <tutti/comm.h>

struct job_id {
    char magic[8];
    unsigned char address[16]; /* names the rendezvous socket, which any local user can list */
    unsigned char secret[16];
};

tutti_status id_read(const tutti_id *id, struct job_id *job);

/* The id under which a communicator's ranks meet for its split number `split`. */
struct job_id id_of_split(const struct job_id *parent, uint64_t split);

#endif
