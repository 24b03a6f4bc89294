/* tutti-perf: times and checks a collective, alone or against MPI or NCCL. */
#include <stdio.h>
#include <stdlib.h>

#include "buffers.h"
#include "quit.h"
#include "report.h"
#include "sweep.h"
#include "team.h"

static struct lineup lineup;

/* All ranks must choose alike, so the default is the GPU only if each has one. */
static bool choose_gpu(void) {
    if (options.memory == HOST_MEMORY)
        return false;
    const char *obstacle = device_probe_cuda();
    bool all_have_one = team_combine(obstacle != NULL, TOTAL) == 0;
    if (!all_have_one && options.memory == CUDA_MEMORY)
        refuse("cannot use a GPU: %s", obstacle ? obstacle : "another rank has none");
    return all_have_one;
}

static tutti_comm *open_tutti(void) {
    bool on_gpu = choose_gpu();
    tutti_comm *comm;
    tutti_status status = team.create_comm(on_gpu ? TUTTI_ANY_GPU : TUTTI_HOST, &comm);
    if (status != TUTTI_OK)
        fail("%s: %s", tutti_status_name(status), tutti_last_error());
    if (on_gpu)
        device_open_cuda(tutti_comm_device(comm));
    else
        device_open_host();
    lineup.backends[lineup.count++] = backend_open_tutti(comm);
    return comm;
}

static void add_peer(struct backend peer) {
    lineup.backends[lineup.count++] = peer;
}

static void open_peers(void) {
    if (options.peer == PEER_MPI)
        add_peer(backend_open_mpi());
    if (options.peer == PEER_NCCL && options.nccl_ctas.count == 0)
        add_peer(backend_open_nccl(0));
    for (int i = 0; i < options.nccl_ctas.count; i++)
        add_peer(backend_open_nccl(options.nccl_ctas.values[i]));
}

/* A process that exits while its kernels spin can wedge the MPS server that the others use. */
static void abort_backends(void) {
    for (int i = 0; i < lineup.count; i++)
        if (lineup.backends[i].abort)
            lineup.backends[i].abort(lineup.backends[i].comm);
}

static void close_all(void) {
    for (int i = lineup.count - 1; i >= 0; i--) {
        team.barrier();
        if (lineup.backends[i].close)
            lineup.backends[i].close(lineup.backends[i].comm);
    }
    device.close();
}

static bool run(void) {
    if (collectives[options.collective].has_root && options.root >= team.size)
        refuse("--root is %d, but the last rank is %d", options.root, team.size - 1);
    tutti_comm *comm = open_tutti();
    open_peers();
    const char *obstacle = sweep_peer_obstacle(&lineup);
    if (obstacle) {
        close_all();
        refuse("%s", obstacle);
    }
    buffers_allocate();

    report_header(comm, &lineup.backends[1], lineup.count - 1);
    on_failure(abort_backends);
    sweep_run(&lineup);
    on_failure(NULL);
    bool tutti_passed = report_footer(), peer_passed = ratios_footer();

    buffers_release();
    close_all();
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
