/* Keeps the porters' reports, and answers them. */
#include "control/meet/registry.h"

#include <stdio.h>
#include <stdlib.h>

#include "control/meet/tree.h"

tutti_status registry_init(struct registry *registry, const struct reception *reception) {
    size_t size = (size_t)reception->own.size;
    *registry = (struct registry){.hub = reception->hub,
                                  .own = reception->own,
                                  .labels = malloc(size * sizeof(int)),
                                  .missing = malloc(size * sizeof(int)),
                                  .porters = calloc(size, sizeof *registry->porters),
                                  .outcome = TUTTI_IN_PROGRESS};
    if (!registry->labels || !registry->missing || !registry->porters)
        return error_from_errno("allocate the list of ranks");
    memset(registry->labels, -1, size * sizeof(int));
    return TUTTI_OK;
}

void registry_free(struct registry *registry) {
    free(registry->labels);
    free(registry->missing);
    free(registry->porters);
    layout_free(&registry->layout);
}

void registry_fail(struct registry *registry, tutti_status status) {
    if (registry->outcome != TUTTI_IN_PROGRESS)
        return;
    registry->outcome = status;
    snprintf(registry->reason, sizeof registry->reason, "%s", tutti_last_error());
}

static int list_missing(const struct registry *registry) {
    int count = 0;
    for (int rank = 0; rank < registry->own.size; rank++)
        if (registry->labels[rank] < 0)
            registry->missing[count++] = rank;
    return count;
}

tutti_status registry_miss(const struct registry *registry) {
    return reception_miss(registry->hub, registry->missing, list_missing(registry));
}

void registry_warn(const struct registry *registry, int64_t waited) {
    warn_of_absence(registry->own.rank, waited, "tutti_comm_create", registry->missing,
                    list_missing(registry));
}

static tutti_status check_report(const struct registry *registry,
                                 const struct node_report *report) {
    tutti_status status = hello_compare(&report->porter, &registry->own);
    if (status != TUTTI_OK)
        return status;
    bool sound = report->count >= 1 && report->count <= TUTTI_MAX_NODE_RANKS &&
                 report->ranks[0] == report->porter.rank &&
                 (report->status == TUTTI_OK || report->status >= TUTTI_ERR_ARGUMENT);
    for (int i = 0; sound && i < report->count; i++)
        sound = report->ranks[i] >= 0 && report->ranks[i] < registry->own.size;
    if (!sound)
        return FAIL(TUTTI_ERR_MISMATCH, "rank %d sent a malformed report", report->porter.rank);
    int porter = report->porter.rank, label = registry->labels[porter];
    if (label >= 0 && (label != porter || registry->porters[porter].token != report->token))
        return reception_refuse_twin(porter);
    return TUTTI_OK;
}

static void place_ranks(struct registry *registry, const struct node_report *report) {
    int porter = report->porter.rank;
    registry->porters[porter].token = report->token;
    registry->porters[porter].door = report->door;
    for (const int32_t *rank = report->ranks; rank < report->ranks + report->count; rank++) {
        if (registry->labels[*rank] < 0) {
            registry->labels[*rank] = porter;
            registry->placed++;
            registry->heard++;
        } else if (registry->labels[*rank] != porter) {
            registry->heard += registry->outcome == TUTTI_IN_PROGRESS;
            registry_fail(registry, reception_refuse_twin(*rank));
        }
    }
}

bool registry_note(struct registry *registry, const struct node_report *report) {
    tutti_status status = check_report(registry, report);
    if (status != TUTTI_OK) {
        registry->heard++;
        registry_fail(registry, status);
        return false;
    }
    place_ranks(registry, report);
    if (report->status != TUTTI_OK)
        registry_fail(registry, FAIL((tutti_status)report->status, "%.*s", ERROR_TEXT_SIZE - 1,
                                     report->reason));
    if (registry->outcome == TUTTI_IN_PROGRESS && registry->placed == registry->own.size) {
        status = layout_make(&registry->layout, registry->own.rank, registry->own.size,
                             registry->labels);
        if (status != TUTTI_OK)
            registry_fail(registry, status);
        else
            registry->outcome = TUTTI_OK;
    }
    return true;
}

struct endpoint registry_parent_of(const struct registry *registry, int rank) {
    int parent = tree_parent(registry->layout.node_of[rank]);
    if (parent < 0)
        return (struct endpoint){0};
    return registry->porters[registry->labels[layout_ranks(&registry->layout, parent)[0]]].door;
}

void registry_answer(struct registry *registry, const struct node_report *report,
                     struct answer *answer) {
    memset(answer, 0, sizeof *answer);
    if (!registry_note(registry, report)) {
        answer->status = TUTTI_ERR_MISMATCH;
        snprintf(answer->reason, sizeof answer->reason, "%s", tutti_last_error());
        return;
    }
    struct entry *entry = &registry->porters[report->porter.rank];
    bool is_final = registry->outcome != TUTTI_IN_PROGRESS;
    registry->waiting += !is_final - entry->awaits_outcome;
    entry->awaits_outcome = !is_final;
    answer->status = (int32_t)registry->outcome;
    if (registry->outcome == TUTTI_OK)
        answer->parent = registry_parent_of(registry, report->porter.rank);
    else if (!is_final)
        registry_miss(registry);
    if (registry->outcome != TUTTI_OK)
        snprintf(answer->reason, sizeof answer->reason, "%s",
                 is_final ? registry->reason : tutti_last_error());
}
