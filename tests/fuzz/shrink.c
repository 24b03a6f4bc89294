/* What the nodes say during a shrink. */
#include "control/shrink/summit.h"
#include "fuzz/messages.h"

/* The chair counts the delegations that are sound, and lays out their ranks. */
bool parse_dispatches(struct input input) {
    static const struct station stations[RANKS] = {
        {.seniority = 1}, {.seniority = 2}, {.seniority = 3}};
    static const unsigned char standings[RANKS];
    struct delegation delegations[RANKS] = {0};
    struct layout layout;
    struct ruling ruling;
    free(board_alone(&layout));
    delegations[layout.node] = (struct delegation){1, .node = layout.node};
    for (struct dispatch dispatch; input.bytes > 0;) {
        input_take(&input, &dispatch, sizeof dispatch);
        if (verdict_announce(&dispatch.verdict) == TUTTI_OK &&
            delegation_is_sound(&dispatch.delegation, &layout))
            delegations[dispatch.delegation.node] = dispatch.delegation;
    }
    tutti_status status = quorum_rule(
        &(struct quorum){&layout, stations, standings, .delegations = delegations}, &ruling);
    layout_free(&layout);
    return status == TUTTI_OK;
}

void seed_dispatches(FILE *seed) {
    static const struct dispatch dispatch = {.delegation = {.members = 1, .node = 1}};
    fwrite(&dispatch, sizeof dispatch, 1, seed);
}

/* A follower gets the ruling, and each node's places in the successor. */
bool parse_ruling(struct input input) {
    struct layout layout, successor = {0};
    struct ruling ruling;
    uint64_t members[RANKS];
    free(board_alone(&layout));
    input_take(&input, &ruling, sizeof ruling);
    input_take(&input, members, sizeof members);
    bool goes_on = verdict_announce(&ruling.verdict) == TUTTI_OK &&
                   quorum_lay_out(&layout, members, &successor) == TUTTI_OK;
    REQUIRE(!goes_on || (successor.size <= RANKS && successor.rank == successor.size - 1));
    layout_free(&successor);
    layout_free(&layout);
    return goes_on;
}

void seed_ruling(FILE *seed) {
    static const struct ruling ruling;
    fwrite(&ruling, sizeof ruling, 1, seed);
    fwrite((uint64_t[RANKS]){2, 0, 1}, sizeof(uint64_t), RANKS, seed);
}
