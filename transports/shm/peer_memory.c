/* Reads with process_vm_readv. */
#include "peer_memory.h"

#include <sys/uio.h>

#include "control/oob/peers.h"

/* The token shows that the process id is the peer's, which it is not in another container, or after
   the peer's death. */
static bool read_with_token(const struct offer *offer, size_t offset, void *to, size_t bytes) {
    uint64_t token = ~offer->token;
    struct iovec local[] = {{to, bytes}, {&token, sizeof token}},
                 remote[] = {{address_at(offer->data, offset), bytes},
                             {(void *)offer->token_at, sizeof token}};
    return process_vm_readv(offer->pid, local, 2, remote, 2, 0) ==
               (ssize_t)(bytes + sizeof token) &&
           token == offer->token;
}

/* A sender's call ends early only after the communicator's failure has been claimed, or as its rank
   leaves. So if neither has happened after the read, the data was still the call's. */
bool shm_read_peer(struct shm *shm, int peer, const struct offer *offer, size_t offset, void *to,
                   size_t bytes) {
    const struct peers *peers = shm->peers;
    if (!atomic_rank_set_has(&shm->known_peers, peer) && !read_with_token(offer, 0, to, 0))
        return false;
    atomic_rank_set_add(&shm->known_peers, peer);
    bool has_read = read_with_token(offer, offset, to, bytes);
    atomic_thread_fence(memory_order_seq_cst);
    return has_read && !atomic_load(&peers->state->is_failure_claimed) &&
           !peers_has_left(peers, layout_global_rank(peers->layout, peer));
}
