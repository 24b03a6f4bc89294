/* The file that TUTTI_PROFILE names: values of the tunable settings, in a section for each kind of
   communicator, and the GPUs on which multicast has been checked. docs/tuning.md has the format. */
#ifndef BASE_PROFILE_H
#define BASE_PROFILE_H

#include "base/settings.h"

enum { PROFILE_UUID_BYTES = 16 };

enum profile_memory { PROFILE_HOST, PROFILE_GPU, PROFILE_SHARED_GPU };

/* The communicators that a section is for. */
struct profile_heading {
    enum profile_memory memory;
    int ranks, nodes;
};

struct profile_section {
    int line, transports_line; /* from 1; 0 if there is none */
    struct settings values;    /* of the tunable settings alone */
};

/* Reads and checks the whole file. The caller frees *text, which is NULL without a profile. */
tutti_status profile_load(char **text);

/* Checks every line, and finds the last section with this heading. */
tutti_status profile_find(const char *text, struct profile_heading heading,
                          struct profile_section *section);

/* Whether the last line on this GPU, in the [multicast] sections, says `on`. */
bool profile_allows_multicast(const char *text, const unsigned char uuid[PROFILE_UUID_BYTES]);

/* Gives the section's values to the settings that nobody has set. */
void profile_apply(const struct profile_section *section, struct settings *settings);

/* As "[gpu, 16 ranks, 2 nodes]". */
void profile_describe_heading(struct profile_heading heading, struct text *text);

#endif
