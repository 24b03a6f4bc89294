/* Reads the cluster's layout, and enters its nodes. */
#include "support/cluster.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/check.h"

const struct mpi_launcher *mpi_launcher;

/* Gives how many ranks there are. */
static int find_node(int rank, int *node) {
    const char *list = getenv("CLUSTER_RANK_NODES");
    int count = 0;
    for (char *end; list; list = end, count++) {
        const long value = strtol(list, &end, 10);
        if (end == list)
            break;
        if (count == rank)
            *node = (int)value;
    }
    return count;
}

int cluster_ranks(void) {
    int node;
    return find_node(0, &node);
}

int cluster_node_of(int rank) {
    const int ranks = cluster_ranks();
    int node = 0;
    if (ranks > 0)
        find_node(rank % ranks, &node);
    return node;
}

void cluster_enter(int node) {
    char path[48];
    snprintf(path, sizeof path, "/run/netns/node%d", node);
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    CHECK_THAT(file >= 0 && setns(file, CLONE_NEWNET) == 0, "cannot enter %s: %m", path);
    close(file);
}

void cluster_enter_listed(const char *nodes, int rank) {
    cluster_enter((int)strtol((char[]){nodes[rank], '\0'}, NULL, 16));
}

void cluster_set_link(bool up) {
    struct ifreq request = {.ifr_name = "eth0"};
    const int handle = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    CHECK(handle >= 0 && ioctl(handle, SIOCGIFFLAGS, &request) == 0);
    request.ifr_flags = (short)(up ? request.ifr_flags | IFF_UP : request.ifr_flags & ~IFF_UP);
    CHECK(ioctl(handle, SIOCSIFFLAGS, &request) == 0);
    close(handle);
}
