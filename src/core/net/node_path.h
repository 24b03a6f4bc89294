/* Carries moves between the ranks of a node on their direct route, as if that were a transport. */
#ifndef CORE_NET_NODE_PATH_H
#define CORE_NET_NODE_PATH_H

#include "core/net/net.h"

/* Or the network's path, if the node has no such route. */
struct path node_path_of(struct net *net);

#endif
