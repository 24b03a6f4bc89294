/* What a launcher tells the processes that it starts. */
#include <limits.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "clients/common/argument.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"

#define SLURM_TASKS "SLURM_STEP_NUM_TASKS" /* unlike SLURM_NTASKS, a batch script lacks it */

/* The first that is set counts, since an mpirun may itself run in a step of Slurm. */
static const struct launcher {
    const char *rank, *size;
} launchers[] = {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                 {"PMI_RANK", "PMI_SIZE"},
                 {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
                 {"PMIX_RANK", SLURM_TASKS}};

static const struct launcher *find_launcher(void) {
    for (size_t i = 0; i < COUNT_OF(launchers); i++)
        if (getenv(launchers[i].rank))
            return &launchers[i];
    return NULL;
}

static int number_in(const char *variable) {
    const char *text = getenv(variable);
    int number = 0;
    if (text)
        argument_integer(text, 0, INT_MAX, &number);
    return number;
}

bool job_has_launcher(void) {
    return find_launcher();
}

/* What a user types in the shell of srun --pty runs once, whatever the step's count of tasks. */
bool job_has_siblings(void) {
    const struct launcher *launcher = find_launcher();
    if (launcher)
        return number_in(launcher->size) > 1 || number_in(launcher->rank) > 0;
    return number_in(SLURM_TASKS) > 1 && !getenv("SLURM_PTY_PORT");
}

bool job_join_launcher(void) {
    if (!job_has_launcher())
        return false;
    const bool has_siblings = job_has_siblings(); /* before MPI sets variables of its own */
    const bool has_mpi = job_join_mpi();
    if (has_siblings && !has_mpi)
        refuse("this build has no MPI, so the launcher's processes cannot find each other; install "
               "MPI and build again");
    if (has_siblings && job.size == 1)
        refuse("the launcher started several processes, but each is alone in this build's MPI, %s; "
               "use that MPI's mpirun, or give srun the --mpi that suits it",
               job_mpi_name());
    return has_mpi;
}

void job_require_alone(void) {
    if (job_has_siblings())
        refuse("srun started several tasks without MPI, so each would run alone; give srun the "
               "--mpi that suits this build, such as pmix or pmi2");
}
