/* The meeting of a launch's blocks (jobs.cuh), before each job that reads an earlier result. */

#define THREADS 3
#define CELLS (2 * THREADS)

#include "memory.pml"

#define result(job, block) ((job) % 2 * THREADS + (block))

/* JointCounter, in a byte. */
#define LOW_BITS 6
byte meetings;

mtype = { meet_job_blocks };

active [THREADS] proctype Block() {
    byte self = OWN_INDEX, job, seen;
    do
    :: store(result(job, self), data_of(job));
        fence(meet_job_blocks);
        d_step {
            seen = meetings >> LOW_BITS;
            meetings = (meetings + (self == 0 -> (1 << LOW_BITS) - (THREADS - 1) : 1)) % 256
        }
        meetings >> LOW_BITS != seen;
        load(result(job, (self + 1) % THREADS), data_of(job));
        job = after(job)
    od
}
