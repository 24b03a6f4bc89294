/* On each simulated machine: the route of a large allreduce among 8 GPUs, and the bytes on the
   slowest link, beside those of a ring in the order of the GPUs. */
#include <stdio.h>
#include <string.h>

#include "support/batch.h"
#include "support/cusim.h"
#include "traffic/machines.h"

enum { GPUS = CUSIM_MOST_GPUS, BYTES = 2 << 20 };

struct machine {
    const char *name, *route, *slowest_link;
    int behind_link; /* the GPUs that share one such link */
    int joined;      /* the GPUs that reach each other without it */
    double buffers;  /* that the route should put on it */
};

/* In the busier direction of the busiest one. */
static double load_of(const struct machine *machine, const struct cusim_traffic *traffic) {
    unsigned long most = 0;
    for (int first = 0; first < GPUS; first += machine->behind_link) {
        unsigned long out = 0, in = 0;
        for (int gpu = first; gpu < first + machine->behind_link; gpu++) {
            out += traffic->to_host[gpu];
            in += traffic->from_host[gpu];
            for (int peer = 0; peer < GPUS; peer++)
                if (gpu / machine->joined != peer / machine->joined) {
                    out += traffic->between[gpu][peer];
                    in += traffic->between[peer][gpu];
                }
        }
        most = out > most ? out : most;
        most = in > most ? in : most;
    }
    return (double)most / BYTES;
}

static struct cusim_traffic traffic_of_allreduce(struct rank *rank) {
    struct cusim_traffic all[GPUS], sum = {0};
    const struct call call = {ALLREDUCE, BYTES / sizeof(float), .type = TUTTI_F32};
    struct batch *batch = batch_create(rank, memory_plain(rank->device), &call, 1);
    CUSIM(cusim_traffic_start)();
    batch_issue_all(batch, rank->stream);
    CHECK_OK(tutti_comm_wait(rank->comm));
    const struct cusim_traffic mine = CUSIM(cusim_traffic_stop)();
    batch_verify(batch);
    batch_destroy(batch);
    rank_allgather(rank, &mine, all, sizeof mine);
    for (const struct cusim_traffic *one = all; one < all + GPUS; one++)
        for (int gpu = 0; gpu < GPUS; gpu++) {
            sum.to_host[gpu] += one->to_host[gpu];
            sum.from_host[gpu] += one->from_host[gpu];
            for (int peer = 0; peer < GPUS; peer++)
                sum.between[gpu][peer] += one->between[gpu][peer];
        }
    return sum;
}

static void on_machine(struct rank *rank) {
    const struct machine *machine = rank->data;
    char text[8192], opened[64];
    tutti_comm_describe(rank->comm, text, sizeof text);
    snprintf(opened, sizeof opened, "transport %s: open", machine->route);
    CHECK_THAT(strstr(text, opened), "the route is not %s: %s", machine->route, text);

    struct cusim_traffic ring = {0};
    for (int gpu = 0; gpu < GPUS; gpu++)
        ring.between[gpu][(gpu + 1) % GPUS] = 2UL * (GPUS - 1) * BYTES / GPUS;
    const struct cusim_traffic traffic = traffic_of_allreduce(rank);
    const double load = load_of(machine, &traffic);
    if (rank->index == 0)
        printf("%s: %s puts %.3f buffers on %s, and a ring %.3f\n", machine->name, machine->route,
               load, machine->slowest_link, load_of(machine, &ring));
    CHECK_THAT(load >= machine->buffers && load <= 1.05 * machine->buffers,
               "%.3f buffers crossed %s, and not %.3f", load, machine->slowest_link,
               machine->buffers);
}

/* The limit makes the call count as a large one. */
#define MACHINE(name, ...)                                                                         \
    {                                                                                              \
        "the machine " name, on_machine, GPUS, SIM_ONLY | OWN_PROCESSES,                           \
            "CUSIM_DELAY_US=0 TUTTI_COPY_ENGINE_LIMIT=1M CUSIM_MACHINE=" name,                     \
            .data = &(const struct machine) {                                                      \
            name, __VA_ARGS__                                                                      \
        }                                                                                          \
    }

const struct test machine_tests[] = {
    MACHINE("nvlink", "cuda_ipc", "a GPU's NVLinks", 1, 1, 1.75),
    MACHINE("pairs", "cuda_host", "a GPU's PCIe link", 1, 2, 1),
    MACHINE("sockets", "cuda_host", "the link from a switch to its socket", 4, 4, 4),
    MACHINE("no-peers", "cuda_host", "a GPU's PCIe link", 1, 1, 1),
    {0},
};
