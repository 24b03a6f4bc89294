/* Rank processes that mpirun starts in the cluster. They run this same program, and call their
   parent back on a socket that has a path, which reaches across network namespaces. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <tutti/mpi.h>

#include "support/cluster.h"
#include "support/worker.h"

#define SOCKET_VARIABLE "MPI_LAUNCHER_SOCKET"
#define SYNC_AREA_VARIABLE "MPI_LAUNCHER_SYNC_AREA"

static int world_rank;

static int open_socket(struct sockaddr_un *name) {
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(name->sun_path, sizeof name->sun_path, "%s", getenv(SOCKET_VARIABLE));
    const int opened = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    CHECK(opened >= 0);
    return opened;
}

static void finalize(void) {
    MPI_Finalize();
}

static void serve(void) {
    const char *sync_area_path = getenv(SYNC_AREA_VARIABLE);
    struct sockaddr_un name;
    int level;
    if (!sync_area_path)
        return;
    MPI_Init_thread(NULL, NULL,
                    getenv("MPI_LAUNCHER_FUNNELED") ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE,
                    &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    CHECK(atexit(finalize) == 0);
    const int parent = open_socket(&name);
    CHECK(connect(parent, (struct sockaddr *)&name, sizeof name) == 0);
    CHECK(send(parent, &world_rank, sizeof world_rank, MSG_NOSIGNAL) == sizeof world_rank);
    worker_main(world_rank, parent, sync_area_map(open(sync_area_path, O_RDWR | O_CLOEXEC)));
}

static _Noreturn void become_mpirun(int ranks, int sync_area_file) {
    char nodes[4 * TUTTI_MAX_NODE_RANKS + 1] = "";
    for (int rank = 0; rank < ranks; rank++)
        snprintf(nodes + strlen(nodes), 5, "%d ", cluster_node_of(rank));
    CHECK(setenv("CLUSTER_RANK_NODES", nodes, 1) == 0);

    char launcher[4096], program[4096] = "", sync_area[48];
    char *arguments[64] = {launcher, program};
    snprintf(launcher, sizeof launcher, "%s/launch", getenv("CLUSTER_TOOLS"));
    snprintf(sync_area, sizeof sync_area, "/proc/%d/fd/%d", getppid(), sync_area_file);
    CHECK(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    for (size_t i = 1; options.words[i] && i + 2 < LENGTH(arguments); i++)
        arguments[i + 1] = options.words[i];
    CHECK(setenv(SYNC_AREA_VARIABLE, sync_area, 1) == 0 && freopen("/dev/null", "r", stdin));
    execv(launcher, arguments);
    FAIL("cannot run %s: %m", launcher);
}

static pid_t launch(int ranks, int sync_area_file, int *sockets) {
    struct sockaddr_un name;
    char path[48];
    snprintf(path, sizeof path, "/run/tmp/launcher-%d", getpid());
    CHECK(setenv(SOCKET_VARIABLE, path, 1) == 0);
    const int listener = open_socket(&name);
    CHECK(bind(listener, (struct sockaddr *)&name, sizeof name) == 0);
    CHECK(listen(listener, ranks) == 0);
    fflush(NULL);
    const pid_t mpirun = fork();
    CHECK(mpirun >= 0);
    if (mpirun == 0)
        become_mpirun(ranks, sync_area_file);
    for (int i = 0, rank; i < ranks; i++) {
        CHECK_THAT(poll(&(struct pollfd){listener, POLLIN, 0}, 1, options.timeout_s * 1000) == 1,
                   "mpirun started only %d ranks", i);
        const int accepted = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        CHECK(accepted >= 0 && recv(accepted, &rank, sizeof rank, 0) == sizeof rank);
        sockets[rank] = accepted;
    }
    close(listener);
    unlink(path);
    return mpirun;
}

static tutti_status join(struct rank *rank, const tutti_config *config) {
    int members[TUTTI_MAX_NODE_RANKS];
    MPI_Group world, group;
    MPI_Comm ranks;
    rank_allgather(rank, &world_rank, members, sizeof world_rank);
    /* Ranks that are threads of one process have no MPI communicator. */
    if (rank->size > 1 && members[0] == members[1]) {
        const tutti_id id = rank_new_id(rank);
        return tutti_comm_create(&id, rank->index, rank->size, rank->device, config, &rank->comm);
    }
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, rank->size, members, &group);
    MPI_Comm_create_group(MPI_COMM_WORLD, group, 0, &ranks);
    const tutti_status status = tutti_comm_create_mpi(ranks, rank->device, config, &rank->comm);
    MPI_Comm_free(&ranks);
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    return status;
}

__attribute__((constructor)) static void register_launcher(void) {
    static const struct mpi_launcher launcher = {serve, launch, join};
    mpi_launcher = &launcher;
}
