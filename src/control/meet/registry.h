/* Where the ranks that hold an id are, as the porter of the id's home node learns it.

   The other porters call now and then, give a report, get an answer and hang up. So the home node
   holds no connection to any of them. */
#ifndef CONTROL_MEET_REGISTRY_H
#define CONTROL_MEET_REGISTRY_H

#include "control/meet/reception.h"
#include "control/net/address.h"

struct node_report {
    struct hello porter; /* without the secret. It comes first, in every version */
    uint64_t token;      /* tells apart two porters that claim one rank */
    struct endpoint door;
    int32_t count, ranks[TUTTI_MAX_NODE_RANKS];
    int32_t status;
    char reason[ERROR_TEXT_SIZE];
};

/* With TUTTI_OK, each rank's label for layout_make follows. */
struct answer {
    int32_t status;               /* TUTTI_IN_PROGRESS while ranks are missing */
    char reason[ERROR_TEXT_SIZE]; /* of the failure, or of a timeout now */
    struct endpoint parent;
};

struct registry {
    const struct hub *hub;
    struct hello own;
    int *labels; /* by rank: its porter's rank, or -1 */
    int *missing;
    struct entry {
        uint64_t token;
        struct endpoint door;
        bool awaits_outcome;
    } * porters; /* by rank */
    int placed;  /* ranks with a label */
    int heard;   /* ranks that have come, the refused ones too */
    int waiting; /* other porters that have not had the outcome */
    struct layout layout;
    tutti_status outcome; /* TUTTI_IN_PROGRESS at first. It never changes again */
    char reason[ERROR_TEXT_SIZE];
};

/* registry_free follows; it takes a zeroed registry too. */
tutti_status registry_init(struct registry *registry, const struct reception *reception);
void registry_free(struct registry *registry);

/* Takes any bytes as a report. False if its porter has no part in the outcome, with the reason as
   the last error. */
bool registry_note(struct registry *registry, const struct node_report *report);

/* Notes another node's report, and counts its porter as told if the answer is final. */
void registry_answer(struct registry *registry, const struct node_report *report,
                     struct answer *answer);

/* With this thread's last error. */
void registry_fail(struct registry *registry, tutti_status status);

/* The timeout that names who is missing. */
tutti_status registry_miss(const struct registry *registry);
/* A warning of the same. */
void registry_warn(const struct registry *registry, int64_t waited);

struct endpoint registry_parent_of(const struct registry *registry, int rank);

#endif
