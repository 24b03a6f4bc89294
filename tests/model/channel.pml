/* One channel (src/device/cuda/channel.cuh), in an endless program of any calls.

   Each pair of ranks has cells of its own, so the model has two ranks, of one thread each. A packet
   that is not zeroed looks like a fresh one. Its marker, and the packets of a second trip, are used
   as a packet is. Preambles, and results that are passed on, are used as a pipelined piece is. */

#define THREADS 2
#define CELLS 12

#include "memory.pml"

#define flag(sender) (step % 2 * 2 + sender)
#define packet(sender) (4 + flag(sender))
#define staging(sender) (8 + flag(sender))
#define peer (1 - self)

/* A packet that has been read, and not zeroed. */
#define STALE 255

mtype = { barrier, packet_step, kernel_end, zeroing };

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

inline take_packet() {
    d_step {
        settled(packet(peer)) && memory[packet(peer)] != 0;
        assert(memory[packet(peer)] == data_of(step));
        memory[packet(peer)] = STALE
    }
    if
    :: zeroing != WITHOUT -> store(packet(peer), 0)
    :: else
    fi
}

/* Only the threads that post flags wait for the peers', so a packet may be taken before that. */
inline one_shot() {
    !has_stepped || fence(packet_step);
    post_flag();
    if_sends(self, store(packet(self), data_of(step)));
    if_sends(peer, take_packet());
    await_flag();
    step = after(step)
}

/* No barrier follows the last reads, so they may still be in flight in the next call. */
inline pipelined() {
    do
    :: pieces > 0 ->
        if_sends(self, store(staging(self), data_of(step)));
        fence(barrier);
        post_flag();
        await_flag();
        if_sends(peer, load(staging(peer), data_of(step)));
        step = after(step);
        pieces--
    :: else -> break
    od
}

/* Channel::agree. It shares the step's flag, which a refusal then overwrites. */
inline offer() {
    store(flag(self), STEPS + step);
    if
    :: memory[flag(peer)] == STEPS + step -> step = after(step)
    :: await_flag()
    fi
}

active [THREADS] proctype Rank() {
    byte self = OWN_INDEX, step = FIRST_STEP, senders, pieces;
    bool has_stepped;
    do
    :: next_call();
        if
        :: !has_stepped -> offer()
        :: true
        fi;
        if
        :: pieces == 0 -> one_shot()
        :: else -> pipelined()
        fi;
        /* The next call is of the same group, or in a new kernel. */
        if
        :: has_stepped = true
        :: true -> fence(kernel_end); has_stepped = false
        fi
    od
}
