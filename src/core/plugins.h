/* The public transports: registered, loaded, built in, or attached to a communicator. */
#ifndef CORE_PLUGINS_H
#define CORE_PLUGINS_H

#include <stdatomic.h>

#include <tutti/transport.h>

enum { TRANSPORT_NAME_SIZE = 32, MAX_REGISTERED = 16, MAX_PUBLIC_TRANSPORTS = MAX_REGISTERED + 4 };

/* A checked copy of a caller's transport. */
struct plugin {
    tutti_transport transport;
    char name[TRANSPORT_NAME_SIZE];
    _Atomic int holders; /* of an attached one: its communicators */
};

struct transport_list {
    int count;
    const tutti_transport *at[MAX_PUBLIC_TRANSPORTS];
};

/* The built-in public transports, ending in NULL. */
extern const tutti_transport *const public_transport_list[];

/* Registers the libraries in TUTTI_PLUGINS that are not loaded yet. */
tutti_status plugins_load(void);

/* In the order of preference. `attached` may be NULL. */
struct transport_list plugins_list(const struct plugin *attached);
bool plugins_is_built_in(const tutti_transport *transport);

/* The last plugin_drop releases the transport's context, as does a failure here that is not about
   the struct's size or version. Both of the others take NULL. */
tutti_status plugin_attach(const tutti_transport *transport, struct plugin **attached);
struct plugin *plugin_hold(struct plugin *attached);
void plugin_drop(struct plugin *attached);

#endif
