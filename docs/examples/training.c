/* A training loop that survives the loss of a rank.

       ./training 4                                 forks 4 ranks, which meet through an id
       mpirun --enable-recovery -np 4 ./training    Open MPI 5; see docs/failures.md

   It fits a line by gradient descent. Rank 0 kills itself halfway. The others shrink, share its
   samples among them, and end with the same bits as a run without the loss. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <tutti/mpi.h>
#include <unistd.h>

enum { SAMPLES = 64, STEPS = 200, FATAL_STEP = 100 };

struct model {
    double step, slope, offset;
};

static void check(tutti_status status) {
    if (status != TUTTI_OK) {
        fprintf(stderr, "%s\n", tutti_last_error());
        exit(EXIT_FAILURE);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* In fixed point, so that the sum does not depend on how the samples are shared. */
static void find_gradient(const struct model *model, int rank, int ranks, int64_t gradient[2]) {
    gradient[0] = gradient[1] = 0;
    for (int sample = rank; sample < SAMPLES; sample += ranks) {
        double x = 2.0 * sample / SAMPLES - 1,
               error = model->slope * x + model->offset - (3 * x + 2);
        gradient[0] += (int64_t)(error * x * 0x1p40);
        gradient[1] += (int64_t)(error * 0x1p40);
    }
}

static void descend(struct model *model, const int64_t gradient[2]) {
    model->slope -= (double)gradient[0] * 0x1p-43 / SAMPLES;
    model->offset -= (double)gradient[1] * 0x1p-43 / SAMPLES;
    model->step++;
}

/* A step that failed on one rank may have succeeded on another, so all take the model of the first.
   That is also why a step changes the model only after its allreduce has succeeded. */
static void recover(tutti_comm **comm, struct model *model) {
    struct model first;
    do {
        tutti_comm *survivors;
        check(tutti_comm_shrink(*comm, NULL, 0, NULL, &survivors));
        tutti_comm_destroy(*comm);
        *comm = survivors;
    } while (tutti_broadcast(*comm, model, &first, sizeof first, TUTTI_U8, 0, NULL) != TUTTI_OK);
    *model = first;
}

static int train(tutti_comm *comm) {
    const int first_rank = tutti_comm_rank(comm), first_size = tutti_comm_size(comm);
    struct model model = {0}, alone = {0};
    int64_t gradient[2];
    double last_good = now(), gap = 0;
    while (model.step < STEPS) {
        if (first_rank == 0 && first_size > 1 && model.step == FATAL_STEP)
            raise(SIGKILL);
        find_gradient(&model, tutti_comm_rank(comm), tutti_comm_size(comm), gradient);
        if (tutti_allreduce(comm, gradient, gradient, 2, TUTTI_I64, TUTTI_SUM, NULL) != TUTTI_OK) {
            recover(&comm, &model);
            continue;
        }
        descend(&model, gradient);
        if (tutti_comm_size(comm) < first_size && gap == 0)
            gap = now() - last_good;
        last_good = now();
    }
    while (alone.step < STEPS) {
        find_gradient(&alone, 0, 1, gradient);
        descend(&alone, gradient);
    }
    bool is_right = model.slope == alone.slope && model.offset == alone.offset;
    if (tutti_comm_rank(comm) == 0)
        printf("%d of %d ranks found y = %.2f x + %.2f, %s one rank alone\n"
               "from the last allreduce before the kill to the next good one: %.3f s\n",
               tutti_comm_size(comm), first_size, model.slope, model.offset,
               is_right ? "the same as" : "UNLIKE", gap);
    tutti_comm_destroy(comm);
    return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int fork_ranks(int ranks) {
    tutti_id id;
    int status, failures = 0;
    if (ranks < 1) {
        fprintf(stderr, "usage: training [RANKS]\n");
        return EXIT_FAILURE;
    }
    check(tutti_id_create(&id));
    for (int rank = 0; rank < ranks; rank++) {
        tutti_comm *comm;
        if (fork() != 0)
            continue;
        check(tutti_comm_create(&id, rank, ranks, TUTTI_HOST, NULL, &comm));
        return train(comm);
    }
    while (wait(&status) > 0)
        failures += status != 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    tutti_comm *comm;
    if (argc > 1)
        return fork_ranks((int)strtol(argv[1], NULL, 10));
    MPI_Init(NULL, NULL);
    check(tutti_comm_create_mpi(MPI_COMM_WORLD, TUTTI_HOST, NULL, &comm));
    /* No MPI_Finalize: after a loss it may wait for the dead rank for ever. */
    return train(comm);
}
