/* The grid barrier of a launch's blocks (collectives.cuh), before each collective that reads an
   earlier result. */

#define THREADS 3
#define CELLS (2 * THREADS)

#include "memory.pml"

#define result(coll, block) ((coll) % 2 * THREADS + (block))

/* JointCounter, in a byte. */
#define LOW_BITS 6
byte grid_barriers;

mtype = { grid_barrier };

active [THREADS] proctype Block() {
    byte self = OWN_INDEX, coll, seen;
    do
    :: store(result(coll, self), data_of(coll));
        fence(grid_barrier);
        d_step {
            seen = grid_barriers >> LOW_BITS;
            grid_barriers = (grid_barriers + (self == 0 -> (1 << LOW_BITS) - (THREADS - 1) : 1)) % 256
        }
        grid_barriers >> LOW_BITS != seen;
        load(result(coll, (self + 1) % THREADS), data_of(coll));
        coll = after(coll)
    od
}
