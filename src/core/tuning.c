/* Finds the section of the profile that fits a communicator, and checks that its ranks agree. */
#include "core/comm.h"

#include <string.h>

static bool shares_a_gpu(const tutti_comm *comm) {
    for (int node = 0; node < comm->layout.nodes; node++) {
        const int *ranks = layout_ranks(&comm->layout, node);
        for (int one = 0; one < layout_local_size(&comm->layout, node); one++)
            for (int other = 0; other < one; other++)
                if (comm->members[ranks[one]].gpu == comm->members[ranks[other]].gpu)
                    return true;
    }
    return false;
}

static struct profile_heading heading_of(const tutti_comm *comm) {
    enum profile_memory memory = !comm->members[0].on_gpu ? PROFILE_HOST
                                 : shares_a_gpu(comm)     ? PROFILE_SHARED_GPU
                                                          : PROFILE_GPU;
    return (struct profile_heading){memory, comm->size, comm->layout.nodes};
}

tutti_status tuning_choose(tutti_comm *comm) {
    struct tuning_choice *tuned = &comm->tuned;
    struct profile_section section;
    tuned->settings = comm->settings;
    tuned->line = 0;
    if (!tuned->profile)
        return TUTTI_OK;
    tutti_status status = profile_find(tuned->profile, heading_of(comm), &section);
    if (status != TUTTI_OK)
        return status;
    profile_apply(&section, &tuned->settings);
    tuned->line = section.line;
    status = routes_check_names(&comm->routes, section.values.transports);
    if (status != TUTTI_OK)
        return FAIL(status, "TUTTI_PROFILE: line %d: %s", section.transports_line,
                    tutti_last_error());
    return TUTTI_OK;
}

tutti_status tuning_compare(const tutti_comm *comm, const struct settings *first) {
    if (settings_compare(first, 0, &comm->tuned.settings, comm->rank) == TUTTI_OK)
        return TUTTI_OK;
    return FAIL(TUTTI_ERR_MISMATCH, "TUTTI_PROFILE differs between the ranks: %s",
                tutti_last_error());
}

tutti_status tuning_explain(const tutti_comm *comm, tutti_status status) {
    if (status != TUTTI_ERR_UNSUPPORTED || comm->settings.transports[0] ||
        !comm->tuned.settings.transports[0])
        return status;
    return FAIL(status, "TUTTI_PROFILE chose the transports, in its section at line %d: %s",
                comm->tuned.line, tutti_last_error());
}

bool tuning_allows_multicast(const tutti_comm *comm) {
    tutti_device_info gpu = TUTTI_DEVICE_INFO_INIT;
    return comm->tuned.profile && tutti_device_query(comm->device->ordinal, &gpu) == TUTTI_OK &&
           profile_allows_multicast(comm->tuned.profile, gpu.uuid);
}

tutti_status tuning_inherit(tutti_comm *child, const tutti_comm *parent) {
    if (parent->tuned.profile && !(child->tuned.profile = strdup(parent->tuned.profile)))
        return error_from_errno("copy the profile");
    return TUTTI_OK;
}

void tuning_describe(const tutti_comm *comm, struct text *text) {
    text_add(text, "profile section ");
    profile_describe_heading(heading_of(comm), text);
    if (comm->tuned.line)
        text_add(text, ": at line %d\n", comm->tuned.line);
    else
        text_add(text, ": none\n");
}
