/* How a wait, on the host or in a kernel, learns that it must end, and says why it gave up.

   A wait ends in one of three ways: its flag arrives; it sees `aborted`; or it reports a fault.
   The abort page lies in host memory that the device can address, so cuda_ipc touches it only in a
   wait that is already slow, and its healthy calls pay nothing. Every access is atomic. */
#ifndef DEVICE_ABORT_PAGE_H
#define DEVICE_ABORT_PAGE_H

#include <tutti/comm.h>

#include "device/doorbell.h"
#include "device/flag.h"

#ifndef __cplusplus
#include "base/rank_set.h"
#endif

enum fault_kind {
    FAULT_NONE,
    FAULT_MISMATCH, /* `theirs` is the hash of the peer's call */
    FAULT_LENGTH,   /* the peer sends `theirs` bytes, and this rank expects `ours` */
    FAULT_TIMEOUT,
    FAULT_PEER_LEFT,
    FAULT_UNPAIRED, /* a rank waits for a send or receive of its own that it has not made */
};

struct fault {
    uint64_t kind; /* stored last, with release order */
    uint64_t peer;
    uint64_t call; /* a collective's number, from 1; 0 for a send or receive */
    uint64_t hash;
    uint64_t theirs, ours;
};

/* A value, above enough of another to tell words that do not belong together. */
#define SLOW_CHECK_BITS 16
#define SLOW_WORD(value, check) ((value) << SLOW_CHECK_BITS | (uint16_t)(check))
#define SLOW_TICK_NS (1 << 16)
#define SLOW_MARK(waited_ns, number) SLOW_WORD((uint64_t)(waited_ns) / SLOW_TICK_NS + 1, number)

/* After this a wait is slow. */
#define SLOW_WAIT_NS 10000000

/* What slow waits tell the control thread, again and again. It clears the marks at each round. */
struct slow_wait {
    uint64_t call[2];                    /* SLOW_WORD(number, hash), then FLAG_OF(hash, number) */
    uint64_t marks[TUTTI_MAX_GPU_RANKS]; /* by the local rank that is awaited */
    uint64_t remote_mark;                /* of a wait for another node */
    int64_t remote_rank;                 /* or -1 */
};

/* Why a failed call keeps its stream waiting. */
enum {
    HOLD_FOR_CALLER = 1, /* who has yet to abort, shrink or destroy */
    HOLD_FOR_PEERS = 2   /* who have yet to hear of the failure, and would be sent its garbage */
};

/* For how long a rank has waited for its peers. Waits that overlap count once. */
struct wait_total {
    int64_t total, until;
};

/* A word that stands for collectives which run as one: a digest above their number, or else 0. */
#define FUSED_CALLS(fusion) ((fusion) ? (fusion)&0xff : 1)
enum { MAX_FUSED_CALLS = 32, FUSION_WORDS = 2 * MAX_FUSED_CALLS };

struct abort_page {
    /* The latest fusion: the number of its first call and its word, as in slow_wait. It is stored
       before that call is shown in `started`. */
    uint64_t fusion[2];
    /* On a GPU transport, the latest collective that the GPU has started, as in slow_wait, and the
       number of the latest that has ended well. The pair is aligned for one store. */
    uint64_t started[2], ended;
    /* For how long the control thread has seen a collective run there, and a send or receive. */
    uint64_t running_ns[2];
    /* The control thread's clock_now at its last round. Unlike a GPU's, it stops with the process.
     */
    uint64_t clock;
    uint64_t holds, hold_ns;  /* after that long, a hold for the caller fails the context */
    uint64_t stream_failed;   /* a kernel has given up its call */
    uint64_t gone;            /* one bit for each rank that has died or left */
    uint64_t aborted;         /* the communicator has failed */
    uint64_t left;            /* one bit for each rank that has sent all that it ever will */
    struct fault fault;       /* the first one only */
    uint32_t failed;          /* the caller's word: 1 before `aborted`, and before any fault */
    struct slow_wait slow[2]; /* in a collective, and in a send or receive */
    /* This rank's, if its streams wait for any. The pointer is stored last. */
    struct doorbell *doorbells;
    size_t doorbell_count;
    struct more_ranks *more;            /* only on a node with more ranks than kernels know of */
    struct wait_total waited;           /* on the host */
    uint64_t fused_calls[FUSION_WORDS]; /* the shape and count of each, in the latest fusion */
};

/* What a communicator's kernels share on one rank, in zeroed GPU memory. */
struct kernel_faults {
    uint64_t calls;   /* collectives so far, as a JointCounter */
    uint64_t reached; /* above `calls` while the rank waits to begin the next */
    uint64_t failed;  /* a wait has given up: nothing more is posted */
    uint32_t claimed;
};

#ifndef __cplusplus
/* Continues an abort page's `left` and `marks`. */
struct more_ranks {
    uint64_t left[RANK_SET_WORDS - 1];
    uint64_t marks[2][RANK_SET_CAPACITY - TUTTI_MAX_GPU_RANKS];
};

/* A wait calls it whenever it has read the clock, which one that ends soon never does. */
static inline void wait_total_add(struct wait_total *waited, int64_t since, int64_t now) {
    int64_t until = __atomic_load_n(&waited->until, __ATOMIC_RELAXED);
    since = since > until ? since : until;
    if (now <= since)
        return;
    __atomic_store_n(&waited->until, now, __ATOMIC_RELAXED);
    __atomic_fetch_add(&waited->total, now - since, __ATOMIC_RELAXED);
}

static inline void abort_page_end_hold(struct abort_page *abort_page, uint64_t reason) {
    __atomic_fetch_and(&abort_page->holds, ~reason, __ATOMIC_SEQ_CST);
}

static inline bool abort_page_has_fault(const struct abort_page *abort_page) {
    return __atomic_load_n(&abort_page->fault.kind, __ATOMIC_ACQUIRE) != FAULT_NONE;
}

static inline struct rank_set abort_page_left(const struct abort_page *abort_page) {
    struct rank_set left = {{__atomic_load_n(&abort_page->left, __ATOMIC_ACQUIRE)}};
    for (int word = 1; abort_page->more && word < RANK_SET_WORDS; word++)
        left.words[word] = __atomic_load_n(&abort_page->more->left[word - 1], __ATOMIC_ACQUIRE);
    return left;
}

/* Whether that changes what kernels see. */
static inline bool abort_page_set_left(struct abort_page *abort_page, struct rank_set left) {
    for (int word = 1; abort_page->more && word < RANK_SET_WORDS; word++)
        __atomic_store_n(&abort_page->more->left[word - 1], left.words[word], __ATOMIC_RELEASE);
    return __atomic_exchange_n(&abort_page->left, left.words[0], __ATOMIC_ACQ_REL) != left.words[0];
}

/* Of a wait for a local rank. */
static inline uint64_t *abort_page_mark(struct abort_page *abort_page, bool pairwise, int peer) {
    return peer < TUTTI_MAX_GPU_RANKS
               ? &abort_page->slow[pairwise].marks[peer]
               : &abort_page->more->marks[pairwise][peer - TUTTI_MAX_GPU_RANKS];
}

/* False if the two words do not belong together. */
static inline bool abort_page_read_call(const uint64_t words[2], uint64_t *number, uint64_t *hash) {
    uint64_t first = __atomic_load_n(&words[0], __ATOMIC_RELAXED);
    uint64_t second = __atomic_load_n(&words[1], __ATOMIC_RELAXED);
    *number = first >> SLOW_CHECK_BITS;
    *hash = FLAG_HASH(second);
    return first == SLOW_WORD(*number, *hash) && second == FLAG_OF(*hash, *number);
}

struct started_call {
    uint64_t number, hash, has_ended;
    uint64_t fusion; /* that begins with it */
};

/* False if there is none, or if the GPU is just starting the next. */
static inline bool abort_page_started_call(const struct abort_page *abort_page,
                                           struct started_call *call) {
    uint64_t again, hash, fused, fusion;
    bool is_whole = abort_page_read_call(abort_page->started, &call->number, &call->hash);
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    is_whole &= abort_page_read_call(abort_page->fusion, &fused, &fusion) && fused <= call->number;
    is_whole &= abort_page_read_call(abort_page->started, &again, &hash);
    call->fusion = fused == call->number ? fusion : 0;
    call->has_ended = __atomic_load_n(&abort_page->ended, __ATOMIC_RELAXED) >= call->number;
    return is_whole && call->number > 0 && again == call->number && hash == call->hash;
}

/* For a slow wait on the host, which then stores its marks. */
static inline struct slow_wait *abort_page_slow_call(struct abort_page *abort_page, uint64_t number,
                                                     uint64_t hash) {
    struct slow_wait *slow = &abort_page->slow[number == 0];
    __atomic_store_n(&slow->call[0], SLOW_WORD(number, hash), __ATOMIC_RELAXED);
    __atomic_store_n(&slow->call[1], FLAG_OF(hash, number), __ATOMIC_RELAXED);
    return slow;
}

static inline void abort_page_local_wait(struct abort_page *abort_page, uint64_t number,
                                         uint64_t hash, int peer, int64_t waited) {
    abort_page_slow_call(abort_page, number, hash);
    __atomic_store_n(abort_page_mark(abort_page, number == 0, peer), SLOW_MARK(waited, number),
                     __ATOMIC_RELAXED);
}

static inline void abort_page_remote_wait(struct abort_page *abort_page, uint64_t number,
                                          uint64_t hash, int rank, int64_t waited) {
    struct slow_wait *slow = abort_page_slow_call(abort_page, number, hash);
    __atomic_store_n(&slow->remote_rank, rank, __ATOMIC_RELAXED);
    __atomic_store_n(&slow->remote_mark, SLOW_MARK(waited, number), __ATOMIC_RELAXED);
}
#endif

#endif
