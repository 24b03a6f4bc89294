/* tutti-perf: times and checks a collective, alone or against MPI or NCCL. */
#include <stdio.h>
#include <stdlib.h>

#include "allocation.h"
#include "bandwidth.h"
#include "cases.h"
#include "communicators.h"
#include "quit.h"
#include "record.h"
#include "sweep.h"
#include "team.h"

static void refuse_if(const char *obstacle) {
    if (!obstacle)
        return;
    lineup_close();
    refuse("%s", obstacle);
}

static bool run_collective(const struct lineup *lineup) {
    refuse_if(sweep_peer_obstacle(lineup));
    refuse_if(record_open(lineup));
    report_header(lineup);
    sweep_run(lineup);
    bool recorded = record_close(), tutti_passed = report_footer(), peer_passed = ratios_footer();
    return recorded && tutti_passed && peer_passed;
}

static bool run_bandwidth(const struct lineup *lineup) {
    if (team.size == 1 && !device.is_gpu)
        refuse_if("one rank on host memory has no link to measure: use mpirun or --ranks");
    return bandwidth_run(lineup);
}

static bool run_case(void) {
    if (options.subject == COMMUNICATORS_COST) {
        lineup_open_device();
        communicators_run();
        return true;
    }
    if (collectives[options.collective].has_root && options.root >= team.size) {
        lineup_close();
        refuse("--root is %d, but the last rank is %d", options.root, team.size - 1);
    }
    const struct lineup *lineup = lineup_begin_case();
    bool passed = true;
    if (options.subject == ALLOCATION)
        allocation_run(lineup);
    else
        passed = options.subject == BANDWIDTH ? run_bandwidth(lineup) : run_collective(lineup);
    lineup_end_case();
    return passed;
}

static bool run(void) {
    bool passed = run_case();
    while (cases_advance())
        passed &= run_case();
    lineup_close();
    return passed;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    /* MPI starts first, so that only rank 0 answers a bad command line. */
    bool launched = team_has_launcher();
    if (launched)
        team_join_mpi();

    bool passed = true;
    if (cases_parse(argc, argv)) {
        if (!launched && cases_need_mpi())
            team_join_mpi();
        else if (!launched)
            team_fork(options.ranks ? options.ranks : 1);
        team_add_threads(run);
        passed = run();
    }
    if (fflush(stdout) || ferror(stdout))
        fail("cannot write the results");
    team_leave();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
