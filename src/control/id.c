/* Makes and reads ids. */
#include "control/id.h"

#include <string.h>
#include <sys/random.h>

#include "base/error.h"

static const char magic[8] = "tuttid1";

_Static_assert(sizeof(struct job_id) <= sizeof(tutti_id), "the id must hold the job's fields");

tutti_status tutti_id_create(tutti_id *id) {
    struct job_id job;
    if (!id)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_id_create: id is NULL");
    while (getrandom(&job, sizeof job, 0) != (ssize_t)sizeof job)
        if (errno != EINTR)
            return error_from_errno("get random bytes for an id");
    memcpy(job.magic, magic, sizeof magic);
    memset(id, 0, sizeof *id);
    memcpy(id, &job, sizeof job);
    return TUTTI_OK;
}

tutti_status id_read(const tutti_id *id, struct job_id *job) {
    if (!id)
        return FAIL(TUTTI_ERR_ARGUMENT, "id is NULL");
    memcpy(job, id, sizeof *job);
    if (memcmp(job->magic, magic, sizeof magic) != 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "the id did not come from tutti_id_create; hand all of its "
                                        "128 bytes to every rank");
    return TUTTI_OK;
}

struct job_id id_of_split(const struct job_id *parent, uint64_t split) {
    struct job_id job = *parent;
    for (size_t i = 0; i < sizeof split; i++)
        job.address[i] ^= (unsigned char)(split >> 8 * i);
    return job;
}
