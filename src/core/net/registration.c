/* The caller's memory that the transport has registered. */
#include <stdlib.h>

#include "core/net/net.h"

struct net_registration {
    void *handle; /* the transport's */
    struct net_registration *next;
};

tutti_status net_register(struct net *net, void *data, size_t bytes, void **handle) {
    struct device *device = net->device;
    struct device_scope scope;
    tutti_status status;
    struct net_registration *made = calloc(1, sizeof *made);
    if (!made)
        return error_from_errno("allocate a registration");
    TRY(device->ops->enter(device, true, &scope));
    status = net->transport->register_memory(net->state, data, bytes, &made->handle);
    device->ops->leave(device, &scope);
    TRY(status);
    pthread_mutex_lock(&net->registrations_lock);
    made->next = net->registrations;
    *handle = net->registrations = made;
    pthread_mutex_unlock(&net->registrations_lock);
    return TUTTI_OK;
done:
    free(made);
    return status;
}

static struct net_registration *take(struct net *net, const void *handle) {
    pthread_mutex_lock(&net->registrations_lock);
    struct net_registration **link = &net->registrations;
    while (*link && *link != handle)
        link = &(*link)->next;
    struct net_registration *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&net->registrations_lock);
    return found;
}

tutti_status net_deregister(struct net *net, void *handle) {
    struct device_scope scope;
    tutti_status status;
    struct net_registration *found = net ? take(net, handle) : NULL;
    if (!found)
        return FAIL(TUTTI_ERR_USAGE, "%p was not registered with this communicator", handle);
    TRY(net->device->ops->enter(net->device, true, &scope));
    if (net->transport->deregister_memory)
        status = net->transport->deregister_memory(net->state, found->handle);
    net->device->ops->leave(net->device, &scope);
done:
    free(found);
    return status;
}

void net_forget_registrations(struct net *net) {
    while (net->registrations)
        free(take(net, net->registrations));
}
