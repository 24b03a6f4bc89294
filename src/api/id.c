/* An id that each rank works out for itself, from an address. */
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptors.h"
#include "base/settings.h"
#include "control/boot/id.h"

static tutti_status split_address(const char *address, char host[NI_MAXHOST], uint16_t *port) {
    const char *colon = strrchr(address, ':');
    const bool has_brackets = colon && *address == '[' && colon[-1] == ']';
    const long length = colon ? colon - address - 2L * has_brackets : 0;
    char *end = NULL;
    const long number = colon ? strtol(colon + 1, &end, 10) : 0;
    const bool is_ambiguous = !has_brackets && colon != strchr(address, ':');
    if (is_ambiguous || length < 1 || length >= NI_MAXHOST || number < 1 || number > UINT16_MAX ||
        *end)
        return FAIL(TUTTI_ERR_ARGUMENT, "\"%s\" is not HOST:PORT or [IPV6]:PORT", address);
    snprintf(host, NI_MAXHOST, "%.*s", (int)length, address + has_brackets);
    *port = (uint16_t)number;
    return TUTTI_OK;
}

tutti_status tutti_id_from_address(const char *address, tutti_id *id) {
    tutti_status status;
    char host[NI_MAXHOST];
    uint16_t port = 0;
    bool is_here;
    if (!address || !id)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_id_from_address: the address or the id is NULL");
    TRY(split_address(address, host, &port));
    /* From the text, since a name may resolve differently on each node. */
    struct job_id job = {0};
    job = id_derive(&job, FOR_RENDEZVOUS, siphash(job.secret, host, strlen(host)), port);
    job.home = (struct endpoint){.ports = {port}};
    descriptors_reserve_standard();
    TRY(addresses_resolve(host, &job.home.addresses, &is_here));
    if (is_here) {
        /* The name may give only a loopback address here. With no other, one node still works. */
        const struct error earlier = error_save();
        struct settings settings;
        settings_load_interfaces(&settings);
        addresses_find(settings.interfaces, &job.home.addresses);
        error_restore(&earlier);
    }
    memcpy(id, &job, sizeof job);
done:
    return status;
}
