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

#endif
