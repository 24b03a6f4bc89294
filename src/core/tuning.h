/* A communicator's part of the profile. */
#ifndef CORE_TUNING_H
#define CORE_TUNING_H

#include "base/profile.h"

struct tuning_choice {
    char *profile; /* its text, which children inherit; or NULL */
    int line;      /* of the section that applies, or 0 */
    struct settings
        settings; /* the communicator's, with that section's; the transports use these */
};

/* Once the members are known. `tuned.settings` is filled even after a failure. */
tutti_status tuning_choose(tutti_comm *comm);

/* TUTTI_ERR_MISMATCH unless the profiles gave this rank and rank 0 the same. */
tutti_status tuning_compare(const tutti_comm *comm, const struct settings *first);

/* Says so if the transports that failed with `status` were the profile's choice. */
tutti_status tuning_explain(const tutti_comm *comm, tutti_status status);

/* Whether the profile says that this rank's GPU passed the check of multicast. */
bool tuning_allows_multicast(const tutti_comm *comm);

tutti_status tuning_inherit(tutti_comm *child, const tutti_comm *parent);

void tuning_describe(const tutti_comm *comm, struct text *text);

#endif
