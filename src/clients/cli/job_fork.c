/* A job of forked processes, which meet in shared memory. */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command.h"
#include "job.h"

enum { SLOT_BYTES = 64 };

static struct {
    pthread_barrier_t barrier;
    char slots[TUTTI_MAX_NODE_RANKS][SLOT_BYTES];
} * room;
static int own_rank, ranks;

static void meet(void) {
    pthread_barrier_wait(&room->barrier);
}

static void gather(const void *mine, void *all, size_t bytes) {
    for (size_t at = 0; at < bytes; at += SLOT_BYTES) {
        size_t piece = bytes - at < SLOT_BYTES ? bytes - at : SLOT_BYTES;
        memcpy(room->slots[own_rank], (const char *)mine + at, piece);
        meet();
        for (int rank = 0; own_rank == 0 && rank < ranks; rank++)
            memcpy((char *)all + rank * bytes + at, room->slots[rank], piece);
        meet();
    }
}

static void broadcast(void *data, size_t bytes) {
    for (size_t at = 0; at < bytes; at += SLOT_BYTES) {
        size_t piece = bytes - at < SLOT_BYTES ? bytes - at : SLOT_BYTES;
        if (own_rank == 0)
            memcpy(room->slots[0], (char *)data + at, piece);
        meet();
        memcpy((char *)data + at, room->slots[0], piece);
        meet();
    }
}

static tutti_status create(int device, tutti_comm **comm) {
    tutti_id id = {0};
    if (own_rank == 0)
        require(tutti_id_create(&id));
    broadcast(&id, sizeof id);
    return tutti_comm_create(&id, own_rank, ranks, device, NULL, comm);
}

static _Noreturn void give_up(const char *what) {
    perror(what);
    exit(EXIT_FAILURE);
}

/* The first failure is the job's. The other ranks then end, since their parent does. */
static int supervise(void) {
    for (int status; wait(&status) > 0;) {
        if (WIFSIGNALED(status))
            fprintf(stderr, "tutti: a rank ended: %s\n", strsignal(WTERMSIG(status)));
        if (status != 0)
            return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

struct job job_fork(int size) {
    pthread_barrierattr_t shared;
    room = mmap(NULL, sizeof *room, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        give_up("tutti: mmap");
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&room->barrier, &shared, (unsigned)size);
    pthread_barrierattr_destroy(&shared);
    signal(SIGCHLD, SIG_DFL); /* inherited as ignored, it would discard the exit statuses */
    const pid_t parent = getpid();
    for (ranks = size; own_rank < ranks; own_rank++) {
        const pid_t child = fork();
        if (child < 0)
            give_up("tutti: fork");
        if (child > 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent)
            _exit(EXIT_FAILURE);
        return (struct job){own_rank, ranks, "--ranks started it", gather, broadcast, create, meet};
    }
    exit(supervise());
}
