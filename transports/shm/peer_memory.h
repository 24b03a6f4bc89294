/* Reading a peer's own memory through the kernel, so that a large move is copied once. Nobody ever
   writes that way, since a stopped writer could come back after the call has failed. */
#ifndef SHM_PEER_MEMORY_H
#define SHM_PEER_MEMORY_H

#include "shm.h"

/* Where a sender's data lies. */
struct offer {
    const char *data;
    const uint64_t *token_at;
    uint64_t token;
    int pid;
};

static inline struct offer shm_offer(const struct shm *shm, const void *data) {
    return (struct offer){data, &shm->token, shm->token, shm->pid};
}

/* False if the kernel forbids it, or if the sender may have taken its memory back. `to` is then
   undefined, and the data must be staged. */
bool shm_read_peer(struct shm *shm, int peer, const struct offer *offer, size_t offset, void *to,
                   size_t bytes);

#endif
