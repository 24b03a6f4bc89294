/* One pipe of cuda_ipc (pipes.cuh): two slots, their flags and the credits, used without end.

   The counts live in the scratch, so a kernel's end only adds a fence, and is left out. */

#define THREADS 2
#define CELLS 5

#include "memory.pml"

#define slot(count) ((count) % 2)
#define flag(count) (2 + (count) % 2)
#define PEER_CONSUMED 4

#define step(count) ((FIRST_STEP + (count)) % STEPS)

mtype = { advance, loads_are_over, credit };

active proctype Sender() {
    byte self = OWN_INDEX, count;
    do
    :: credit == WITHOUT || (count + STEPS - memory[PEER_CONSUMED]) % STEPS < 2;
        store(slot(count), data_of(count));
        fence(advance);
        store(flag(count), step(count));
        count = after(count)
    od
}

active proctype Receiver() {
    byte self = OWN_INDEX, count;
    do
    :: memory[flag(count)] == step(count);
        load(slot(count), data_of(count));
        /* The kernel has no fence here: it has stored what it loaded, and passed a barrier. */
        loads_are_over == WITHOUT || settled(slot(count));
        store(PEER_CONSUMED, after(count));
        count = after(count)
    od
}
