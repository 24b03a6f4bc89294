/* Compares the paths of two devices, which are like pci0000:3a/ROOT PORT/SWITCH/ITS PORT/DEVICE. */
#include "base/pci.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct place {
    char path[PATH_MAX];
    const char *from_bridge; /* the part of it that starts with the host bridge */
    char numa_node[16];
};

static bool find_place(const char *folder, const char *id, struct place *place) {
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/%s", folder, id);
    if (!realpath(name, place->path))
        return false;
    place->from_bridge = NULL;
    for (const char *at = place->path; (at = strstr(at, "/pci")); at++)
        place->from_bridge = at + 1;
    snprintf(name, sizeof name, "%s/%s/numa_node", folder, id);
    FILE *file = fopen(name, "re");
    if (!file || !fgets(place->numa_node, sizeof place->numa_node, file))
        place->numa_node[0] = '\0';
    if (file)
        fclose(file);
    return place->from_bridge;
}

static int bridges_in(const char *path) {
    int bridges = 0;
    for (; *path; path++)
        bridges += *path == '/';
    return bridges;
}

enum distance pci_distance(const char *folder, const char *id, const char *other_id) {
    struct place one, other;
    if (!find_place(folder, id, &one) || !find_place(folder, other_id, &other))
        return DISTANCE_SYS;
    const char *a = one.from_bridge, *b = other.from_bridge;
    int shared = 0;
    for (; *a && *a == *b; a++, b++)
        shared += *a == '/';
    /* Below one root port, it takes a switch to part them. */
    if (shared >= 2)
        return bridges_in(a) <= 1 && bridges_in(b) <= 1 ? DISTANCE_PIX : DISTANCE_PXB;
    return strcmp(one.numa_node, other.numa_node) == 0 ? DISTANCE_PHB : DISTANCE_SYS;
}
