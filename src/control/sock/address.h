/* The network addresses under which a node may be found. Nobody knows which of them another node
   can reach, so all are offered and all are tried. */
#ifndef CONTROL_SOCK_ADDRESS_H
#define CONTROL_SOCK_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>

#include "base/error.h"

enum { MAX_V4 = 12, MAX_V6 = 2, MAX_ADDRESSES = MAX_V4 + MAX_V6, MAX_PORTS = 3 };

/* Plain bytes, small enough for an id. Loopback and link-local addresses are never among them. */
struct addresses {
    uint8_t v4_count, v6_count;
    uint8_t v4[MAX_V4][4], v6[MAX_V6][16];
};

struct endpoint {
    struct addresses addresses;
    uint16_t ports[MAX_PORTS]; /* 0 where unused */
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* `filter` is a value of TUTTI_SOCKET_IFNAME. */
bool interface_is_chosen(const char *filter, const char *name);
/* Those of this node's chosen interfaces. It fails, and leaves none, if there are none. */
tutti_status addresses_find(const char *filter, struct addresses *found);
/* Those of a host's name or number. *is_here says whether it is this node. */
tutti_status addresses_resolve(const char *host, struct addresses *found, bool *is_here);
/* Whether this node has every one of them. Nodes may well have some in common. */
bool addresses_are_here(const struct addresses *addresses);

void addresses_add(struct addresses *addresses, const struct sockaddr *address);
/* Never more than fit, whatever the counts say. */
int addresses_count(const struct addresses *addresses);
union socket_address addresses_at(const struct addresses *addresses, int index, uint16_t port);
struct phrase address_name(const struct addresses *addresses, int index);

#endif
