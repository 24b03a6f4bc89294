/* tutti-perf: times and checks a collective, alone or against MPI or NCCL. */
#include <stdio.h>
#include <stdlib.h>

#include "allocation.h"
#include "bandwidth.h"
#include "cases.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "communicators.h"
#include "json_report.h"
#include "random.h"
#include "split.h"
#include "sweep.h"

const char tool_name[] = "tutti-perf";

static void refuse_if(const char *obstacle) {
    if (!obstacle)
        return;
    setup_close();
    refuse("%s", obstacle);
}

static bool run_collective(const struct setup *setup) {
    refuse_if(sweep_peer_obstacle(setup));
    refuse_if(json_report_open(setup));
    report_header(setup);
    sweep_run(setup);
    bool recorded = json_report_close(), tutti_passed = report_footer(),
         peer_passed = ratios_footer();
    return recorded && tutti_passed && peer_passed;
}

static bool run_random(const struct setup *setup) {
    refuse_if(random_obstacle(setup));
    refuse_if(json_report_open(setup));
    bool peer_passed = random_run(setup), recorded = json_report_close();
    return report_footer() && recorded && peer_passed;
}

static bool run_bandwidth(const struct setup *setup) {
    if (job.size == 1 && !device.is_gpu)
        refuse_if("one rank on host memory has no link to measure: use mpirun or --ranks");
    return bandwidth_run(setup);
}

static bool run_case(void) {
    if (options.mode != COLLECTIVE && split_variable()) {
        setup_close();
        refuse("only a collective can run in groups: unset %s", split_variable());
    }
    if (options.mode == COMMUNICATORS) {
        setup_open_device();
        communicators_run();
        return true;
    }
    if ((options.mode == RANDOM || collectives[options.collective].has_root) &&
        options.root >= split_smallest_group()) {
        setup_close();
        refuse("--root is %d, but the last rank is %d", options.root, split_smallest_group() - 1);
    }
    const struct setup *setup = setup_begin_case();
    bool passed = true;
    if (options.mode == ALLOCATION)
        allocation_run(setup);
    else if (options.mode == RANDOM)
        passed = run_random(setup);
    else
        passed = options.mode == BANDWIDTH ? run_bandwidth(setup) : run_collective(setup);
    setup_end_case();
    return passed;
}

static bool run(void) {
    split_apply();
    bool passed = run_case();
    while (cases_advance())
        passed &= run_case();
    setup_close();
    return passed;
}

static void require_mpi(bool has_joined) {
    if (!has_joined)
        refuse("this build has no MPI: start it without mpirun and --against mpi, as tutti-perf "
               "--ranks N, or install MPI and build again");
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    /* MPI starts first, so that only rank 0 answers a bad command line. */
    bool launched = job_has_launcher();
    if (launched)
        require_mpi(job_join_launcher());

    bool passed = true;
    if (cases_parse(argc, argv)) {
        if (!launched && !options.ranks)
            job_require_alone();
        if (!launched && cases_need_mpi())
            require_mpi(job_join_mpi());
        else if (!launched)
            job_fork(options.ranks ? options.ranks : 1, options.threads * options.ranks_per_thread);
        job_add_threads(options.threads, options.ranks_per_thread, run);
        passed = run();
    }
    if (fflush(stdout) || ferror(stdout))
        fail("cannot write the results");
    job_finish();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
