/* What teams have in common, however they were started. */
#include "team.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "quit.h"

_Thread_local struct team team = {.rank = 0, .size = 1};

bool team_has_launcher(void) {
    return getenv("OMPI_COMM_WORLD_RANK") || getenv("PMIX_RANK") || getenv("PMI_RANK") ||
           getenv("MV2_COMM_WORLD_RANK");
}

tutti_status team_create_from_id(int device, const tutti_config *config, tutti_comm **comm) {
    tutti_id id = {0};
    if (team.rank == 0 && tutti_id_create(&id) != TUTTI_OK)
        fail("%s", tutti_last_error());
    team_share(&id, sizeof id);
    return tutti_comm_create(&id, team.rank, team.size, device, config, comm);
}

void team_leave(void) {
    if (!team.leave)
        return;
    team.barrier();
    team.leave();
}

/* Ranks leave a barrier far apart if some fell asleep in it, and close together the next time. */
int64_t team_start_together(void) {
    team.barrier();
    team.barrier();
    return clock_ns();
}

double team_combine(double value, enum combination how) {
    double *values = allocate(team.size, sizeof value);
    team.allgather(&value, values, sizeof value);
    double result = values[0];
    for (int rank = 1; rank < team.size; rank++) {
        switch (how) {
        case OF_RANK_0: break;
        case LEAST: result = fmin(result, values[rank]); break;
        case GREATEST: result = fmax(result, values[rank]); break;
        case MEAN:
        case TOTAL: result += values[rank]; break;
        }
    }
    free(values);
    return how == MEAN ? result / team.size : result;
}

void team_share(void *message, size_t bytes) {
    void *all = allocate(team.size, bytes);
    team.allgather(message, all, bytes);
    memcpy(message, all, bytes);
    free(all);
}
