/* allreduce_rms_norm: an allreduce of a few rows at a time, which are normalised while they are
   still in the cache. */
#include "base/numbers.h"
#include "shm.h"

bool shm_run_norm(struct shm *shm, const struct call *call) {
    const struct norm_args *all = call->norm;
    size_t row_bytes = all->width * tutti_type_size(all->type);
    size_t most = max_size(2 * shm->chunk_bytes / row_bytes, 1);
    struct call sum = *call;
    sum.signature.kind = ALLREDUCE;
    sum.number = shm->calls + 1;
    for (size_t first = 0; first < all->rows; first += most) {
        struct norm_args part = norm_args_of_rows(all, first, min_size(most, all->rows - first));
        sum.send = (const char *)call->send + first * row_bytes;
        sum.recv = part.out;
        sum.signature.count = part.rows * part.width;
        sum.bytes = sum.send_bytes = sum.recv_bytes = part.rows * row_bytes;
        if (!shm_run_collective(shm, &sum))
            return false;
        reduce_host_norm(shm->level, &part);
    }
    return true;
}
