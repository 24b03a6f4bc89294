/* Collects the ranks' hosts and devices. */
#include "rank_info.h"

#include <string.h>
#include <unistd.h>

#include "clients/common/fail.h"
#include "clients/common/job.h"

_Thread_local struct rank_info *rank_infos;

void rank_info_gather(void) {
    struct rank_info self = {.pid = getpid(), .device = device.identity};
    gethostname(self.host, sizeof self.host - 1);
    if (!rank_infos)
        rank_infos = allocate(job_world()->size, sizeof *rank_infos);
    job_world()->allgather(&self, rank_infos, sizeof self);
}

int rank_info_local_rank(void) {
    int local_rank = 0;
    for (int rank = 0; rank < job_world()->rank; rank++)
        local_rank += strcmp(rank_infos[rank].host, rank_infos[job_world()->rank].host) == 0;
    return local_rank;
}
