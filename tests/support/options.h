/* The command line that every program made of tests shares. */
#ifndef SUPPORT_OPTIONS_H
#define SUPPORT_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

enum platform { PLATFORM_HOST, PLATFORM_CUDA, PLATFORM_SIM };

/* What float sums, averages and products must keep to. */
enum arithmetic { EXACT, ANY_ORDER, ANY_ROUNDING };

/* Of the batches' memory. Mixed is any of the others, chosen anew by each rank for each batch. */
enum buffer_mode { BUFFERS_PLAIN, BUFFERS_OWNED, BUFFERS_REGISTERED, BUFFERS_MIXED };

enum { OPTIONS_MAX_SIZES = 16 };

struct options {
    enum platform platform;
    enum arithmetic arithmetic;
    enum buffer_mode buffer_mode;
    int sizes[OPTIONS_MAX_SIZES];
    int size_count;
    uint64_t seed;
    int random_calls;
    int timeout_s;
    int max_failures;
    const char *only;
    bool light;
    bool on_nccl;
    int nccl_hosts; /* 0 if it was not given */
    bool staged;
    bool long_run;
    char **words; /* the command line itself */
};

extern struct options options;

/* Prints the usage and returns false if the command line is wrong. */
bool options_parse(int argc, char **argv);

/* The value of --device alone, for a program with a command line of its own. */
bool options_parse_platform(const char *name);

#endif
