/* How long the work that runs on one NCCL communicator has taken. NCCL's kernels wait for ever, and
   time behind the caller's own kernels must not count, so the start and the end of each batch are
   marked on its stream. */
#ifndef NCCL_STOPWATCH_H
#define NCCL_STOPWATCH_H

#include <stdatomic.h>

#include <tutti/transport.h>

#include "device/cuda/driver.h"

enum { STOPWATCH_LAPS = 128, STOPWATCH_WORDS = 128 };

/* A torn one only makes for a poorer message. */
struct shared_mark {
    _Atomic uint64_t words[2];
};

static inline void mark_store(struct shared_mark *to, tutti_mark mark) {
    for (int i = 0; i < 2; i++)
        atomic_store_explicit(&to->words[i], mark.words[i], memory_order_relaxed);
}

static inline tutti_mark mark_load(const struct shared_mark *from) {
    return (tutti_mark){{from->words[0], from->words[1]}};
}

struct stopwatch {
    /* Outside graphs: events, which cost the GPU nothing. Laps before `oldest` have ended. */
    struct lap {
        CUevent start, end;
        struct shared_mark mark; /* of its first batch */
    } laps[STOPWATCH_LAPS];
    _Atomic uint64_t oldest, next;
    CUstream last_stream;
    int64_t stopped_at;
    int batches; /* in the newest lap */
    /* In graphs: a word of host memory that the stream raises and clears. That takes 8 us, so only
       a capture's first batch is sure of one. It is where a rank that never launches is missed. */
    _Atomic uint32_t *words;
    struct shared_mark word_marks[STOPWATCH_WORDS];
    _Atomic uint64_t words_taken;
    cuuint64_t last_capture;

    /* Between start and stop. */
    bool is_captured;
    _Atomic uint32_t *open_word; /* or NULL */
    uint64_t open_lap;

    /* For the reading thread. */
    uint64_t seen_lap; /* from 1 */
    int64_t lap_seen_at, words_seen_at[STOPWATCH_WORDS];
};

/* All of these need the GPU's context. `words` is zeroed memory that the GPU can address. */
tutti_status stopwatch_open(struct stopwatch *stopwatch, _Atomic uint32_t *words);
void stopwatch_close(struct stopwatch *stopwatch);

/* With `in_any_case`, a graph's later batch is timed too. */
tutti_status stopwatch_start(struct stopwatch *stopwatch, CUstream stream, tutti_mark mark,
                             bool in_any_case);
tutti_status stopwatch_stop(struct stopwatch *stopwatch, CUstream stream);

/* The nanoseconds since an earlier reading first saw the work that is still running. One thread
   reads, in the relaxed capture mode, while another starts and stops. */
int64_t stopwatch_read(struct stopwatch *stopwatch, int64_t now, tutti_mark *mark);

/* Whether a batch waits in its stream's queue. For the reading thread. */
bool stopwatch_is_held_up(struct stopwatch *stopwatch);

/* Whether a timed batch of a graph is running. Any thread may ask, with no context. */
bool stopwatch_sees_replay(const struct stopwatch *stopwatch);

#endif
