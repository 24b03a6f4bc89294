/* tutti-perf: times and checks a collective, alone or against MPI or NCCL. */
#include <stdio.h>
#include <stdlib.h>

#include "quit.h"
#include "report.h"
#include "sweep.h"
#include "team.h"

static bool run(void) {
    if (collectives[options.collective].has_root && options.root >= team.size)
        refuse("--root is %d, but the last rank is %d", options.root, team.size - 1);
    const struct lineup *lineup = lineup_open();
    const char *obstacle = sweep_peer_obstacle(lineup);
    if (obstacle) {
        lineup_close();
        refuse("%s", obstacle);
    }
    report_header(lineup);
    sweep_run(lineup);
    bool tutti_passed = report_footer(), peer_passed = ratios_footer();
    lineup_close();
    return tutti_passed && peer_passed;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    /* MPI starts first, so that only rank 0 answers a bad command line. */
    bool launched = team_has_launcher();
    if (launched)
        team_join_mpi();

    bool passed = true;
    if (options_parse(argc, argv)) {
        if (!launched && options.peer == PEER_MPI)
            team_join_mpi();
        else if (!launched)
            team_fork(options.ranks ? options.ranks : 1);
        passed = run();
    }
    if (fflush(stdout) || ferror(stdout))
        fail("cannot write the results");
    team_leave();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
