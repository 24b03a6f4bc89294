/* Closes descriptors, in forked children too. */
#include "base/descriptors.h"

#include <stdatomic.h>
#include <stdint.h>

#include "base/fork.h"

/* Linux's default for the highest limit that a process may have. */
enum { MAX_DESCRIPTORS = 1 << 20, WORD_BITS = 64 };

static _Atomic uint64_t marked[MAX_DESCRIPTORS / WORD_BITS];
static _Atomic int index_bits; /* of all words that were ever used, so none lies beyond that */

static uint64_t bit_of(int descriptor) {
    return UINT64_C(1) << descriptor % WORD_BITS;
}

static void close_marked(void) {
    for (int word = 0; word <= index_bits; word++)
        for (uint64_t rest = atomic_exchange(&marked[word], 0); rest; rest &= rest - 1)
            close(word * WORD_BITS + __builtin_ctzll(rest));
}
ON_FORK(close_marked)

int descriptor_close_on_fork(int descriptor) {
    if (descriptor >= 0 && descriptor < MAX_DESCRIPTORS) {
        atomic_fetch_or(&index_bits, descriptor / WORD_BITS);
        atomic_fetch_or(&marked[descriptor / WORD_BITS], bit_of(descriptor));
    }
    return descriptor;
}

/* The mark goes first, since the number may be the program's as soon as it is closed. */
void descriptor_close(int *descriptor) {
    int earlier = errno;
    if (*descriptor >= 0 && *descriptor < MAX_DESCRIPTORS)
        atomic_fetch_and(&marked[*descriptor / WORD_BITS], ~bit_of(*descriptor));
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
    errno = earlier;
}
