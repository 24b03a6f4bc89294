/* The tests of communicators that span nodes. They run inside a cluster of 12 nodes, and each puts
   its ranks where it wants them. */
#ifndef NODES_SUITE_H
#define NODES_SUITE_H

#include <string.h>

#include "support/fatal.h"
#include "support/test.h"

/* A test's `places` is a string with each rank's node as a hexadecimal digit. */
#define ON_NODES(name, body, places, ...)                                                          \
    { name, body, sizeof places - 1, .data = places, __VA_ARGS__ }

/* Deep enough that nodes 9 to 11 reach node 0 only through node 1. */
#define TWELVE_NODES "0123456789ab"

/* Moves the rank to its node. */
void take_place(const struct rank *rank);

/* Collective: an id that was made by that rank, where it is. */
tutti_id id_from(const struct rank *rank, int maker);

/* Checks rank->comm's account of its nodes against `places`, and that its calls work. */
void check_nodes(struct rank *rank, const char *places);

/* Waits, without making a call, until the communicator fails so. */
void await_failure(const struct rank *rank, tutti_status status, const char *words);

/* Rank `first` keeps the next one waiting for so long that their node tells the others. */
void make_news(const struct rank *rank, int first);

extern const struct test meeting_tests[], parting_tests[], detour_tests[], departure_tests[],
    full_link_tests[];

#endif
