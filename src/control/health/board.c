/* The node's board. */
#include "control/health/board.h"

#include <stdio.h>
#include <sys/mman.h>

#include "base/futex.h"
#include "device/host/memfd.h"

#define INQUEST_TIME (800 * MILLISECOND)
#define JOINING_TIME (100 * MILLISECOND)
#define LONGEST_PULSE SECOND

static size_t testimony_words(const struct layout *layout) {
    return 1 + SEQLOCK_WORDS(testimony_bytes(layout));
}

/* For each rank, if there are other nodes: when its testimony came, a seqlock of it, and its
   departure. */
static size_t file_words(const struct layout *layout) {
    return layout->nodes > 1 ? testimony_words(layout) + departure_bytes(layout) / sizeof(uint64_t)
                             : 0;
}

static seqlock *file_of(struct board *board, const struct layout *layout, int rank) {
    return (seqlock *)board_blamed(board, layout) + board_blamed_words(layout) +
           (size_t)rank * file_words(layout);
}

void *board_departure_of(struct board *board, const struct layout *layout, int rank) {
    return file_of(board, layout, rank) + testimony_words(layout);
}

size_t board_bytes(const struct layout *layout) {
    size_t words = 2 * (size_t)layout->nodes + board_blamed_words(layout) +
                   (size_t)layout->size * file_words(layout);
    return sizeof(struct board) + (size_t)layout->local_size * sizeof(struct seat) +
           words * sizeof(uint64_t);
}

static tutti_status take_seat(struct seat *seat) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    errno = pthread_mutex_init(&seat->life, &attributes);
    pthread_mutexattr_destroy(&attributes);
    seat->pid = getpid();
    return errno ? error_from_errno("make a robust lock") : TUTTI_OK;
}

tutti_status board_open(struct hub *hub, const struct layout *layout, struct board **opened) {
    tutti_status status;
    int descriptor = -1;
    void *mapped = NULL;
    size_t bytes = board_bytes(layout);
    TRY(hub_vote(hub, hub->rank == 0 ? memfd_open(bytes, &descriptor) : TUTTI_OK));
    TRY(hub_share(hub, 0, &descriptor));
    status = memfd_map(descriptor, bytes, &mapped);
    *opened = mapped;
    if (status == TUTTI_OK)
        status = take_seat(&(*opened)->seats[hub->rank]);
    TRY(hub_vote(hub, status));
done:
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

void board_close(struct board *board, const struct layout *layout) {
    if (board)
        munmap(board, board_bytes(layout));
}

void board_announce(struct board *board) {
    atomic_fetch_add(&board->news, 1);
    futex_wake_all(&board->news);
}

void board_post_blame(struct board *board, const struct layout *layout, tutti_status status,
                      const char *reason, struct blame blame) {
    if (atomic_exchange(&board->failure_claimed, 1))
        return;
    snprintf(board->reason, sizeof board->reason, "%s", reason);
    board->failed_call = blame.call;
    for (const int *rank = blame.ranks; blame.count-- > 0; rank++)
        board_blamed(board, layout)[*rank / 64] |= UINT64_C(1) << *rank % 64;
    atomic_store(&board->failure, (int32_t)status);
    board_announce(board);
}

void board_post_failure(struct board *board, tutti_status status, const char *reason) {
    board_post_blame(board, NULL, status, reason, (struct blame){0});
}

void board_leave(struct board *board, int place) {
    atomic_fetch_or(&board->left, UINT64_C(1) << place);
    board_announce(board);
}

bool board_is_dead(struct board *board, int place) {
    if (atomic_load(&board->left) >> place & 1)
        return false;
    if (atomic_load(&board->dead) >> place & 1)
        return true;
    pthread_mutex_t *life = &board->seats[place].life;
    int result = pthread_mutex_trylock(life);
    /* The lock cannot be relied on to tell of a death more than once. */
    if (result == EOWNERDEAD)
        atomic_fetch_or(&board->dead, UINT64_C(1) << place);
    if (result == 0 || result == EOWNERDEAD)
        pthread_mutex_unlock(life);
    return result == EOWNERDEAD || result == ENOTRECOVERABLE;
}

bool board_open_inquest(struct board *board, uint64_t call) {
    bool is_earlier = false;
    for (uint64_t asked = atomic_load(&board->asked);
         !is_earlier && call != 0 && (asked == 0 || call < asked);)
        is_earlier = atomic_compare_exchange_weak(&board->asked, &asked, call);
    int64_t now = clock_monotonic();
    if (!is_earlier && now - atomic_load(&board->inquest_at) < JOINING_TIME)
        return false;
    atomic_store(&board->inquest_at, now);
    atomic_fetch_add(&board->inquests, 1);
    board_announce(board);
    return true;
}

bool board_has_inquest(const struct board *board) {
    return clock_monotonic() - atomic_load(&board->inquest_at) < INQUEST_TIME;
}

void board_file(struct board *board, const struct layout *layout, int rank, const void *testimony) {
    seqlock *file = file_of(board, layout, rank);
    seqlock_write(file + 1, testimony, testimony_bytes(layout));
    atomic_store(file, (uint64_t)clock_monotonic());
}

void board_hear(struct board *board, const struct layout *layout, int rank, int64_t since,
                struct testimony *testimony) {
    if (layout->node_of[rank] == layout->node) {
        testimony_take(board, layout, layout->local_rank_of[rank], atomic_load(&board->asked),
                       since, testimony);
        return;
    }
    const seqlock *file = file_of(board, layout, rank);
    memset(testimony, 0, sizeof *testimony);
    if ((int64_t)atomic_load(file) > since)
        seqlock_read(file + 1, testimony, testimony_bytes(layout));
    /* The last rank of a node takes its relay along. */
    if (atomic_load(board_left_on(board, layout, layout->node_of[rank])) >>
            layout->local_rank_of[rank] &
        1)
        testimony->has_left = true;
}

void board_glance(struct board *board, const struct layout *layout, int rank,
                  struct testimony *testimony) {
    int64_t alive_since = board_has_inquest(board) ? atomic_load(&board->inquest_at) - INQUEST_SLACK
                                                   : clock_monotonic() - LONGEST_PULSE;
    board_hear(board, layout, rank, layout->node_of[rank] == layout->node ? alive_since : 0,
               testimony);
}
