/* A channel whose kernel pauses where it would spin (channel.cuh, time_slice.c). A wake-up that is
   lost shows as a deadlock. A stream has as many attempts here as it needs, and the watchdog rings
   nothing. */

#define THREADS 2
#define CELLS 4

#include "memory.pml"

#define flag(sender) (step % 2 * 2 + sender)
#define peer (1 - self)

mtype = { before_looking, ring };

bool rung[THREADS];

active [THREADS] proctype Rank() {
    byte self = OWN_INDEX, step = FIRST_STEP;
    bool resumed;
    do
    :: if
        :: !resumed -> store(flag(self), step)
        :: else
        fi;
        fence(before_looking);
        if
        :: memory[flag(peer)] == step ->
            if
            :: !resumed && ring != WITHOUT -> rung[peer] = true
            :: else
            fi;
            resumed = false;
            step = after(step);
            /* The call may end here, and the next starts by clearing the doorbell. */
            if
            :: rung[self] = false
            :: true
            fi
        :: else ->
            rung[self];
            rung[self] = false;
            resumed = true
        fi
    od
}
