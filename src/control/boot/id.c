/* Makes, reads and derives ids. */
#include "control/boot/id.h"

#include <string.h>

#include "base/descriptors.h"
#include "base/entropy.h"
#include "base/settings.h"

/* Below the ports that Linux gives to outgoing connections, and to Kubernetes' services. */
enum { FIRST_PORT = 20000, PORTS = 10000 };

static const char magic[8] = "tuttid1";

_Static_assert(sizeof(struct job_id) == sizeof(tutti_id), "the id must hold the job's fields");

tutti_status id_make(struct job_id *job) {
    memset(job, 0, sizeof *job);
    tutti_status status = entropy_fill(job, offsetof(struct job_id, home));
    memcpy(job->magic, magic, sizeof magic);
    return status;
}

/* An id without addresses is still good for one node, and bad settings are refused at creation. */
tutti_status tutti_id_create(tutti_id *id) {
    tutti_status status;
    struct error earlier = error_save();
    struct settings settings;
    struct job_id job;
    if (!id)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_id_create: id is NULL");
    TRY(id_make(&job));
    job = id_derive(&job, FOR_RENDEZVOUS, 0, 0); /* which has ports */
    descriptors_reserve_standard();
    settings_load_interfaces(&settings);
    addresses_find(settings.interfaces, &job.home.addresses);
    error_restore(&earlier);
    memcpy(id, &job, sizeof job);
done:
    return status;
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

struct job_id id_derive(const struct job_id *parent, enum id_purpose purpose, uint64_t number,
                        int64_t part) {
    struct job_id job = {0};
    uint64_t words[4];
    for (uint64_t label[] = {0, purpose, number, (uint64_t)part}; label[0] < 4; label[0]++)
        words[label[0]] = siphash(parent->secret, label, sizeof label);
    memcpy(job.magic, magic, sizeof magic);
    memcpy(job.address, words, sizeof job.address);
    memcpy(job.secret, words + 2, sizeof job.secret);
    for (int i = 0; i < MAX_PORTS; i++)
        job.home.ports[i] = (uint16_t)(FIRST_PORT + (uint16_t)(words[0] >> 16 * i) % PORTS);
    return job;
}

struct key id_key(const struct job_id *parent, enum id_purpose purpose, int64_t part) {
    struct key key = {0};
    memcpy(key.bytes, id_derive(parent, purpose, 0, part).secret, sizeof key.bytes);
    return key;
}

void id_toggle_mask(tutti_id *id, const struct job_id *parent, uint64_t number) {
    struct job_id mask = id_derive(parent, FOR_GROW, number, 0);
    for (size_t i = 0; i < sizeof mask.secret; i++)
        id->bytes[offsetof(struct job_id, secret) + i] ^= mask.secret[i];
}
