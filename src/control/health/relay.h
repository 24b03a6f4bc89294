/* The thread that serves a node's links. It tells the other nodes of the board's failure and
   departures, puts theirs on the board, and passes them on through the tree.

   One rank of the node has this duty at a time. Place 0 has it first. When a rank leaves or dies,
   another takes over the same sockets. */
#ifndef CONTROL_HEALTH_RELAY_H
#define CONTROL_HEALTH_RELAY_H

#include "control/health/board.h"
#include "control/health/mender.h"
#include "control/meet/member.h"
#include "control/meet/tree.h"
#include "control/net/link.h"

/* One up and one down, and those that nodes which are leaving still need. */
enum { DETOURS = 6 };

/* A frame that waits for the thread of its exchange. */
struct letter {
    struct letter *next;
    int link;
    struct frame frame;
    unsigned char body[];
};

struct relay {
    const struct layout *layout;
    struct board *board;
    struct tree tree;

    bool on_duty;
    struct daemon daemon;
    int bell;                     /* wakes the thread */
    _Atomic uint32_t has_stopped; /* the thread; relay_retire sleeps on it */

    pthread_mutex_t lock;                    /* of all below */
    struct link links[TREE_LINKS + DETOURS]; /* the tree's, and then the detours */
    int link_count;
    struct mender menders[2];
    struct letter *letters; /* oldest first */
    int64_t retiring_since; /* 0 until it is asked to stop */
    int64_t patience;       /* as given to relay_retire */
    _Atomic uint32_t news;  /* counts what came in; exchanges sleep on it */

    const struct member *_Atomic members; /* NULL until the ranks have met */
    const struct job_id *id;
    const struct station *_Atomic stations; /* stored after `id`; NULL if no detour can be due */
    _Atomic bool has_gpu_transport;         /* whose waits only the control plane can explain */

    /* Of gossip_tell. */
    unsigned char *told; /* the node's testimonies */
    uint32_t answered;   /* the board's count of inquests */
    bool was_engaged;
};

/* Whether all ranks of a node have. */
static inline bool relay_has_left(const struct relay *relay, int node) {
    return atomic_load(board_left_on(relay->board, relay->layout, node)) ==
           layout_local_mask(relay->layout, node);
}

/* Takes the duty if it is free, or if the rank that had it is dead. TUTTI_OK also if it is not. */
tutti_status relay_offer(struct relay *relay);

/* The thread must be on duty. */
void relay_ring(struct relay *relay);

/* From a watchdog: takes the duty if need be, and has the board's news sent. */
void relay_tend(struct relay *relay);

/* From a rank that has left: sees to it that the board's news goes out, and gives up the duty. A
   node that has stopped may hold that up, for `patience` at most. Meanwhile this gives false once
   for each round of the watchdog, whose work is then the caller's. */
bool relay_retire(struct relay *relay, int64_t patience);

/* Whether there are links, and the rank on duty has not stopped. */
bool relay_is_served(const struct relay *relay);

/* To every link but one. The lock is held. */
void relay_send(struct relay *relay, int except, struct frame frame, const void *body);
/* The board's, to one link. */
void relay_send_failure(const struct relay *relay, struct link *link);

/* ending.c. The first is for the thread. The second is for the watchdog on duty, and gives true if
   it has ended any. The third posts the failure of a link of the tree if what was sent on it is
   still unacknowledged; any rank may ask. */
void relay_judge_ending(struct relay *relay, int index);
bool relay_end_silent_links(struct relay *relay);
void relay_check_link(struct relay *relay, int link);

/* departure.c. Both are for the thread. The second passes on what is new. */
void departures_send(const struct relay *relay, struct link *link, int node, uint64_t places);
void departures_hear(struct relay *relay, int link, struct frame frame, const unsigned char *body);

/* detour.c. The first two begin and end a rank's duty, and the others are for the thread. */
void detours_open(struct relay *relay);
void detours_close(struct relay *relay);
void detours_tend(struct relay *relay);
/* At its first frame. */
void detour_hear(struct relay *relay, struct link *link);
/* Whether this node, which has left, must still pass news on. */
bool detours_are_awaited(const struct relay *relay);

/* gossip.c. The first is for the watchdog on duty, and gives true if the thread has more to send.
   The second is for the thread. The third sends the node's testimonies if they are new or asked
   for. */
bool gossip_tell(struct relay *relay);
void gossip_hear(struct relay *relay, int link, struct frame frame, const unsigned char *body);
void gossip_testify(struct relay *relay, bool is_asked);

/* exchange.c. An exchange is collective over the nodes, and runs at each one's place 0, which is on
   duty for as long as it stays. Those of different subjects may run at once. */
struct exchange {
    uint64_t subject;
    const char *what; /* for errors, as in "a split" */
    struct deadline deadline;
};

/* Folds every node's `data` into one, which all get. `fold` may come to them in any order. */
typedef void fold_function(void *into, const void *from, size_t bytes);
tutti_status relay_fold(struct relay *relay, struct exchange exchange, fold_function *fold,
                        void *data, size_t bytes);

/* Ends the other nodes' exchange with `status` and this thread's last error. */
void relay_refuse(struct relay *relay, uint64_t subject, tutti_status status);

#endif
