/* One lane of cuda_ipc (lane.cuh, one_shot.cuh, pipelined.cuh), in an endless program of any calls.

   Each pair of ranks has cells of its own, so the model has two ranks, of one thread each. All
   calls have the same hash, so a stale mark looks like a fresh one. A swap of notes, and a turn
   that passes on results, use their cells as a pipelined piece does. */

#define THREADS 2
#define CELLS 12

#include "memory.pml"

#define flag(sender) (step % 2 * 2 + sender)
#define line(sender) (4 + flag(sender))
#define stage(sender) (8 + flag(sender))
#define peer (1 - self)

/* A line that has been read, and still has its mark. */
#define STALE 255

mtype = { exchange, owes_fence, kernel_end, zeroing };

/* A call is a bit for each rank that sends, and its pieces, of which one shot has none. */
chan calls[THREADS] = [2] of { byte, byte };

#define if_sends(rank, action) if :: senders >> rank & 1 -> action :: else fi

/* The first rank to need a call chooses it for both. */
inline next_call() {
    atomic {
        if
        :: empty(calls[self]) ->
            select(senders : 0 .. 3);
            select(pieces : 0 .. 2);
            calls[peer] ! senders, pieces
        :: calls[self] ? senders, pieces
        fi
    }
}

#define post_flag() store(flag(self), step)
#define await_flag() memory[flag(peer)] == step

inline take_line() {
    d_step {
        settled(line(peer)) && memory[line(peer)] != 0;
        assert(memory[line(peer)] == data_of(step));
        memory[line(peer)] = STALE
    }
    if
    :: zeroing != WITHOUT -> store(line(peer), 0)
    :: else
    fi
}

/* Only the threads that post flags wait for the peers', so a line may be taken before that. */
inline one_shot() {
    !lane_is_used || fence(owes_fence);
    post_flag();
    if_sends(self, store(line(self), data_of(step)));
    if_sends(peer, take_line());
    await_flag();
    step = after(step)
}

/* No exchange follows the last reads, so they may still be in flight in the next call. */
inline pipelined() {
    do
    :: pieces > 0 ->
        if_sends(self, store(stage(self), data_of(step)));
        fence(exchange);
        post_flag();
        await_flag();
        if_sends(peer, load(stage(peer), data_of(step)));
        step = after(step);
        pieces--
    :: else -> break
    od
}

active [THREADS] proctype Rank() {
    byte self = OWN_INDEX, step = FIRST_STEP, senders, pieces;
    bool lane_is_used;
    do
    :: next_call();
        if
        :: pieces == 0 -> one_shot()
        :: else -> pipelined()
        fi;
        /* The next call is of the same group, or in a new kernel. */
        if
        :: lane_is_used = true
        :: true -> fence(kernel_end); lane_is_used = false
        fi
    od
}
