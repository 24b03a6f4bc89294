/* The parsers of what other processes send. Each connection is a socket pair, and its other end has
   sent one piece of the input. */
#ifndef FUZZ_MESSAGES_H
#define FUZZ_MESSAGES_H

#include "control/sock/conn.h"
#include "fuzz/parser.h"

enum { RANKS = 4, MAX_CONNECTIONS = 32 };

/* Zeroed at the start of each input. */
extern struct network {
    struct input accepted, dialled; /* the pieces that listeners and dialers have yet to give */
    bool stays_open;                /* the other ends do not hang up, and a dialer needs no piece */
    struct input held_back;
    int count, far_ends[MAX_CONNECTIONS];
} network;

/* It is past its handshake, and a descriptor comes with the first byte. */
struct conn network_connect(struct input piece);
/* For protocols that take a message's coming too early for a fault. Unless the input's first piece
   is empty, all other ends wait until network_go_on to send it, and hang up only then. */
void network_hold_back(struct input *input);
void network_go_on(void);
void network_reset(void);

/* A piece of a seed is built frame by frame. */
void seed_frame(struct frame frame, const void *body);
void seed_end_piece(FILE *seed);
#define SEED_DATA(value) seed_frame((struct frame){FRAME_DATA, .bytes = sizeof(value)}, &(value))

#define PARSER(name)                                                                               \
    bool parse_##name(struct input input);                                                         \
    void seed_##name(FILE *seed)

/* creation.c */
PARSER(handshake);
PARSER(leader);
PARSER(follower);

/* links.c */
PARSER(links);
PARSER(votes);
PARSER(decision);

#endif
