/* Split and shrink. As in NCCL, they block if the parent does. */
#include <stdlib.h>

#include "create.h"
#include "destroy.h"
#include "entry.h"

/* A success is followed by handle_leave. */
ncclResult_t create_enter_parent(ncclComm_t parent, const ncclConfig_t *config, ncclComm_t *child,
                                 const char *name, struct options *options) {
    ncclResult_t result;
    if (!child)
        return FAIL(ncclInvalidArgument, "%s: the pointer for the result is NULL", name);
    TRY(options_read(config, options));
    TRY(handle_enter(parent, REVOKED, name));
    while (parent->busy)
        handle_sleep();
    /* The program polls the parent for this child's outcome. */
    parent->async_result = ncclSuccess;
    if (!config)
        *options = parent->options;
done:
    *child = NULL;
    return result;
}

static ncclResult_t await_child(ncclComm_t parent, void *argument, bool is_cancelled) {
    ncclComm_t child = argument;
    ncclResult_t result = ncclSuccess;
    while (!is_cancelled && child->state < CLOSING &&
           (result = handle_creation_result(child)) == ncclInProgress)
        handle_sleep();
    /* The program has destroyed or aborted the child, which is no failure of the parent. */
    if (child->state >= CLOSING)
        result = ncclSuccess;
    handle_release(child, REF_QUERY);
    return result;
}

/* With NCCL_SPLIT_NOCOLOR there is no child to poll. */
static ncclResult_t await_parent_idle(ncclComm_t parent, void *unused, bool is_cancelled) {
    while (!is_cancelled && !tutti_comm_is_idle(parent->rank))
        handle_sleep();
    return ncclSuccess;
}

/* As in NCCL, a non-blocking parent is in progress until the child is made, and has its failure. */
ncclResult_t create_adopt_child(ncclComm_t parent, tutti_comm *rank, const struct options *options,
                                ncclComm_t *child) {
    ncclResult_t result = rank ? create_handle(rank, options, parent->device, child) : ncclSuccess;
    if (result != ncclSuccess || !parent->options.nonblocking)
        return result;
    result = group_add_job(parent, (struct async_job){.run = rank ? await_child : await_parent_idle,
                                                      .argument = *child});
    if (result == ncclSuccess && rank)
        atomic_fetch_add(&(*child)->references, REF_QUERY);
    return result;
}

struct split_args {
    int color, key;
    ncclComm_t child; /* NULL for no colour */
};

/* Revoking may have failed the communicator, and Tutti can shrink a failed one but not split it. So
   a shrink that excludes nobody comes first. */
static ncclResult_t split_recovered(ncclComm_t parent, const struct split_args *args) {
    ncclResult_t result;
    tutti_comm *made;
    tutti_nccl_config nccl;
    tutti_config config = options_for_tutti(&parent->options, false, &nccl);
    if (!parent->recovered) {
        TRY(result_of(tutti_comm_shrink(parent->rank, NULL, 0, &config, &made)));
        parent->recovered = made;
    }
    if (tutti_comm_size(parent->recovered) != tutti_comm_size(parent->rank))
        return FAIL(ncclRemoteError, "ncclCommSplit: some ranks were lost; use ncclCommShrink");
    if (args->child)
        config = options_for_tutti(&args->child->options, false, &nccl);
    TRY(result_of(tutti_comm_split(parent->recovered, args->color, args->key, &config, &made)));
    if (args->child)
        args->child->rank = made;
done:
    return result;
}

static ncclResult_t run_split(ncclComm_t parent, void *argument, bool is_cancelled) {
    struct split_args *args = argument;
    ncclResult_t result = is_cancelled ? ncclInvalidUsage : split_recovered(parent, args);
    if (args->child) {
        args->child->async_result = result;
        handle_leave(args->child);
    }
    free(args);
    return is_cancelled ? ncclSuccess : result;
}

static ncclResult_t split_revoked(ncclComm_t parent, int color, int key,
                                  const struct options *options, ncclComm_t *child) {
    ncclResult_t result = ncclSuccess;
    struct split_args *args = malloc(sizeof *args);
    if (!args)
        return FAIL(ncclSystemError, "could not allocate a split");
    if (color >= 0)
        TRY(create_handle(NULL, options, parent->device, child));
    *args = (struct split_args){color, key, *child};
    TRY(group_add_job(parent, (struct async_job){.run = run_split, .argument = args}));
    if (*child)
        atomic_fetch_add(&(*child)->references, REF_USE);
    return ncclSuccess;
done:
    free(args);
    return result;
}

static ncclResult_t split(ncclComm_t parent, int color, int key, const struct options *options,
                          ncclComm_t *child) {
    ncclResult_t result;
    tutti_comm *rank;
    tutti_nccl_config nccl;
    tutti_config config = options_for_tutti(options, parent->options.nonblocking, &nccl);
    if (color < NCCL_SPLIT_NOCOLOR)
        return FAIL(ncclInvalidArgument,
                    "ncclCommSplit: color %d is negative, and not NCCL_SPLIT_NOCOLOR", color);
    if (parent->state == REVOKED)
        return split_revoked(parent, color, key, options, child);
    TRY(create_result(tutti_comm_split(parent->rank, color, key, &config, &rank)));
    TRY(create_adopt_child(parent, rank, options, child));
done:
    return result;
}

ENTRY(ncclCommSplit, ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
      ncclConfig_t *config) {
    ncclResult_t result;
    struct options options;
    group_begin();
    TRY(create_enter_parent(comm, config, newcomm, __func__, &options));
    result = split(comm, color, key, &options, newcomm);
    handle_leave(comm);
done:
    return create_end(result, newcomm, 1);
}

static int count_distinct(const int *ranks, int count) {
    int distinct = 0;
    for (int i = 0; i < count; i++) {
        int first = 0;
        while (ranks[first] != ranks[i])
            first++;
        distinct += first == i;
    }
    return distinct;
}

static ncclResult_t shrink(ncclComm_t parent, const int *exclude, int count, int flags,
                           const struct options *options, ncclComm_t *child) {
    ncclResult_t result;
    tutti_comm *rank, *source = parent->recovered ? parent->recovered : parent->rank;
    tutti_nccl_config nccl;
    tutti_config config = options_for_tutti(options, parent->options.nonblocking, &nccl);
    if (flags & ~NCCL_SHRINK_ABORT)
        return FAIL(ncclInvalidArgument, "ncclCommShrink: the flags %d are unknown", flags);
    /* If the recovered communicator lacks some ranks, it numbers the rest differently. */
    if (tutti_comm_size(source) != tutti_comm_size(parent->rank))
        source = parent->rank;
    /* One use is this call's, and one its group's. */
    if (flags & NCCL_SHRINK_ABORT && parent->state != REVOKED)
        abort_unfinished_work(parent, 2);
    TRY(create_result(tutti_comm_shrink(source, exclude, count, &config, &rank)));
    TRY(create_adopt_child(parent, rank, options, child));
    if (*child)
        (*child)->expected_size = tutti_comm_size(source) - count_distinct(exclude, count);
    /* Programs poll the parent for the end of the shrink, and must not find our own abort there. */
    if (flags & NCCL_SHRINK_ABORT)
        handle_advance(parent, REVOKED);
done:
    return result;
}

/* create_enter_parent waits for the parent's jobs, and they may be waiting for the very rank that
   the shrink excludes. */
static void stop_jobs(ncclComm_t parent, const char *name) {
    if (handle_retain(parent, REF_QUERY, name) != ncclSuccess)
        return;
    if (parent->busy)
        abort_unfinished_work(parent, 0);
    handle_release(parent, REF_QUERY);
}

ENTRY(ncclCommShrink, ncclComm_t comm, int *excludeRanksList, int excludeRanksCount,
      ncclComm_t *newcomm, ncclConfig_t *config, int shrinkFlags) {
    ncclResult_t result;
    struct options options;
    group_begin();
    if (shrinkFlags == NCCL_SHRINK_ABORT)
        stop_jobs(comm, __func__);
    TRY(create_enter_parent(comm, config, newcomm, __func__, &options));
    result = shrink(comm, excludeRanksList, excludeRanksCount, shrinkFlags, &options, newcomm);
    handle_leave(comm);
done:
    return create_end(result, newcomm, 1);
}
