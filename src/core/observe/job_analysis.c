/* Works out from the ranks' summaries who holds a job up. */
#include <stdlib.h>

#include "core/observe/jobs.h"
#include "core/observe/summary.h"

/* The summary of the rank that it waits for may be a period older. Once a wait is longer than that,
   a rank that has waited as long shows it, and is not blamed. */
static bool is_stuck(const struct job_rank *each, int count) {
    const int64_t margin = 5 * ROUND_PERIOD;
    return row_is_waiting(&each->row) &&
           each->row.summary.wait_ms * MILLISECOND > summary_period(count) + margin;
}

static void count_as_waiter(struct job_rank *ranks, const struct job_rank *each, int change) {
    for (int i = 0; i < SUMMARY_AWAITED; i++)
        if (each->row.summary.awaited[i] != NO_RANK)
            ranks[each->row.summary.awaited[i]].waiters += change;
}

static bool waits_for_cycle(const struct job_rank *ranks, const struct job_rank *each) {
    for (int i = 0; i < SUMMARY_AWAITED; i++)
        if (each->row.summary.awaited[i] != NO_RANK &&
            ranks[each->row.summary.awaited[i]].is_in_cycle)
            return true;
    return false;
}

/* Ranks that lead into a cycle or out of it drop out, from the outside in. */
static void find_cycles(struct job_rank *ranks, int count) {
    for (struct job_rank *each = ranks; each < ranks + count; each++)
        each->is_in_cycle = is_stuck(each, count);
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        for (struct job_rank *each = ranks; each < ranks + count; each++) {
            if (!each->is_in_cycle || (each->waiters > 0 && waits_for_cycle(ranks, each)))
                continue;
            each->is_in_cycle = false;
            has_changed = true;
            count_as_waiter(ranks, each, -1);
        }
    }
}

/* Every chain of waits ends at a rank that does not wait, or else in a cycle. */
static void follow_waits(struct job_rank *ranks, int count) {
    bool has_failed = false, has_culprit = false;
    for (const struct job_rank *each = ranks; each < ranks + count; each++) {
        if (is_stuck(each, count))
            count_as_waiter(ranks, each, 1);
        has_failed |= each->row.is_blamed;
    }
    for (struct job_rank *each = ranks; each < ranks + count; each++) {
        each->is_at_fault =
            has_failed ? each->row.is_blamed : each->waiters > 0 && !row_is_waiting(&each->row);
        has_culprit |= each->is_at_fault;
    }
    if (!has_culprit)
        find_cycles(ranks, count);
}

/* Ranks leave a collective together, so the one that comes last waits least. That holds across
   communicators too, where a rank that was kept waiting in one comes late to the next. */
static void compare_totals(struct job_rank *ranks, int count) {
    int64_t total = 0, known = 0;
    for (const struct job_rank *each = ranks; each < ranks + count; each++) {
        total += each->row.summary.waited_ms;
        known += each->row.summary.is_known != 0;
    }
    for (struct job_rank *each = ranks; each < ranks + count; each++) {
        int64_t own = each->row.summary.waited_ms;
        if (each->row.summary.is_known && known > 1)
            each->kept_waiting_ms = MAX((total - own) / (known - 1) - own, 0);
    }
}

static int compare_ranks(const void *first, const void *second) {
    const struct job_rank *a = first, *b = second;
    int64_t more = b->kept_waiting_ms - a->kept_waiting_ms;
    return more ? (more > 0) - (more < 0) : a->row.rank - b->row.rank;
}

void jobs_analyse(struct job_rank *ranks, int count) {
    follow_waits(ranks, count);
    compare_totals(ranks, count);
    for (struct job_rank *each = ranks; each < ranks + count; each++)
        for (int i = 0; i < SUMMARY_AWAITED; i++) {
            int32_t *awaited = &each->row.summary.awaited[i];
            *awaited = *awaited == NO_RANK ? NO_RANK : ranks[*awaited].row.rank;
        }
    qsort(ranks, (size_t)count, sizeof *ranks, compare_ranks);
}
