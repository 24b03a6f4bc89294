/* The parsers of what other processes send. Each gets the input through a socket pair. */
#ifndef FUZZ_MESSAGES_H
#define FUZZ_MESSAGES_H

#include "control/health/node_health.h"
#include "control/meet/reception.h"
#include "fuzz/parser.h"

enum { RANKS = 4 };

/* ends[0] has the input to read, and then its end. A SOCK_SEQPACKET gets a packet for each piece.
 */
void feed(int type, struct input input, int ends[2]);

/* Of a job of RANKS whose secret is all ones. It has met nobody, and listens nowhere. */
void enter_alone(struct reception *reception, struct hub *hub, int rank);

/* Of the last rank, on the last of three nodes. The caller frees both. */
struct board *board_alone(struct layout *layout);

#define PARSER(name)                                                                               \
    bool parse_##name(struct input input);                                                         \
    void seed_##name(FILE *seed)

/* node.c */
PARSER(hello);
PARSER(seat);

/* network.c */
PARSER(knock);
PARSER(reports);
PARSER(answer);
PARSER(frames);

/* failure.c */
PARSER(snapshots);

/* shrink.c */
PARSER(dispatches);
PARSER(ruling);

#endif
