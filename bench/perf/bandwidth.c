/* Each probe of a link is a backend that broadcasts over that link alone, so it is timed and
   checked like any collective. */
#include "bandwidth.h"

#include <stdlib.h>

#include "buffers.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "rank_info.h"
#include "report.h"
#include "sweep.h"

/* In one call of the latency probe, so that the ranks' uneven start counts for little. */
enum { ROUND_TRIPS = 10 };

struct pair {
    int from, to;
};

typedef void probe(void *comm, const struct call *call);

static struct backend probe_backend;
static struct pair pair;
static void *pinned;
static size_t wrong;

static void send_to(void *comm, const void *data, const struct call *call, int peer) {
    require_tutti(tutti_send(comm, data, call->count, call->type, peer, device.stream));
}

static void receive_from(void *comm, const struct call *call, int peer) {
    require_tutti(tutti_recv(comm, call->recv, call->count, call->type, peer, device.stream));
}

static void one_way(void *comm, const struct call *call) {
    if (job.rank == pair.from)
        send_to(comm, call->send, call, pair.to);
    if (job.rank == pair.to)
        receive_from(comm, call, pair.from);
}

static void ping_pong(void *comm, const struct call *call) {
    for (int trip = 0; trip < ROUND_TRIPS; trip++) {
        one_way(comm, call);
        if (job.rank == pair.to)
            send_to(comm, call->recv, call, pair.from);
        if (job.rank == pair.from)
            receive_from(comm, call, pair.to);
    }
}

static void to_host(void *comm, const struct call *call) {
    if (job.rank == pair.from)
        device.copy(pinned, call->send, call->count);
}

static void to_device(void *comm, const struct call *call) {
    if (job.rank == pair.to)
        device.copy(call->recv, pinned, call->count);
}

static void to_host_and_back(void *comm, const struct call *call) {
    to_host(comm, call);
    to_device(comm, call);
}

static void leave_out_other_ranks(struct call *call) {
    bool sends = job.rank == pair.from;
    if (!sends)
        call->sent.shares = 0;
    if (job.rank != pair.to && !(sends && probe_backend.issue == ping_pong))
        call->received.shares = 0;
}

static struct call transfer(size_t bytes) {
    return (struct call){BROADCAST,
                         TUTTI_U8,
                         NO_OP,
                         .root = pair.from,
                         .count = bytes,
                         .group_size = 1,
                         .send_offset = options.unalign,
                         .recv_offset = options.unalign};
}

static double time_probe(probe *issue, size_t bytes) {
    struct call call = transfer(bytes);
    struct timing median;
    probe_backend.issue = issue;
    sweep_time(&probe_backend, 1, &call, &median);
    return median.calls;
}

static void check_probe(probe *issue, size_t bytes) {
    probe_backend.issue = issue;
    size_t found = measure_wrong(&probe_backend, transfer(bytes)).wrong;
    if (found)
        job_print("# Rank %d to rank %d: %zu wrong bytes in transfers of %zu\n", pair.from, pair.to,
                  found, bytes);
    wrong += found;
}

static double measure_rate(probe *issue) {
    return (double)options.max_bytes / time_probe(issue, options.max_bytes) / 1e9;
}

static double pair_bandwidth(void) {
    check_probe(one_way, options.max_bytes);
    return measure_rate(one_way);
}

static double pair_latency(void) {
    check_probe(ping_pong, LATENCY_BYTES);
    return time_probe(ping_pong, LATENCY_BYTES) / (2 * ROUND_TRIPS) * 1e6;
}

struct matrix {
    const char *title, *unit, *worst;
    double (*measure)(void);
    bool higher_is_worse;
};

static void print_row(const double *values) {
    job_print("%6d", pair.from);
    for (int to = 0; to < job.size; to++)
        if (to == pair.from)
            job_print("  %9s", "-");
        else
            job_print("  %9.2f", values[to]);
    job_print("\n");
}

static void run_matrix(const struct matrix *matrix) {
    job_print("# %s in %s, from the row's rank to the column's\n#%5s", matrix->title, matrix->unit,
              "");
    for (int to = 0; to < job.size; to++)
        job_print("  %9d", to);
    job_print("\n");

    double *values = allocate(job.size, sizeof *values), worst = -1;
    struct pair worst_pair = {0};
    for (pair.from = 0; pair.from < job.size; pair.from++) {
        for (pair.to = 0; pair.to < job.size; pair.to++) {
            if (pair.to == pair.from)
                continue;
            double value = values[pair.to] = matrix->measure();
            if (worst < 0 || (matrix->higher_is_worse ? value > worst : value < worst)) {
                worst = value;
                worst_pair = pair;
            }
        }
        print_row(values);
    }
    free(values);
    job_print("# %s : rank %d on %s to rank %d on %s, %.2f %s\n#\n", matrix->worst, worst_pair.from,
              rank_infos[worst_pair.from].host, worst_pair.to, rank_infos[worst_pair.to].host,
              worst, matrix->unit);
}

static void run_host_links(void) {
    pinned = device.allocate_pinned(options.max_bytes);
    job_print("# Pinned host memory in GB/s\n# %4s  %14s  %14s\n", "rank", "host-to-device",
              "device-to-host");
    for (int rank = 0; rank < job.size; rank++) {
        pair = (struct pair){rank, rank};
        check_probe(to_host_and_back, options.max_bytes);
        double down = measure_rate(to_host), up = measure_rate(to_device);
        job_print("%6d  %14.2f  %14.2f\n", rank, up, down);
    }
    job_print("#\n");
    device.release_pinned(pinned);
}

bool bandwidth_run(const struct setup *setup) {
    probe_backend = setup->backends[0];
    probe_backend.adapt = leave_out_other_ranks;
    struct call call = transfer(options.max_bytes);
    buffers_prime(probe_backend.areas, &call);

    report_title("bandwidth");
    job_print("# %zu bytes a transfer, %d for latency; iters: %d\n", options.max_bytes,
              LATENCY_BYTES, options.iterations);
    report_communicator(setup, "send");
    if (job.size > 1) {
        run_matrix(&(struct matrix){"Bandwidth", "GB/s", "Slowest pair", pair_bandwidth, false});
        run_matrix(&(struct matrix){"Latency", "us", "Highest latency", pair_latency, true});
    }
    if (device.is_gpu)
        run_host_links();
    if (options.checks)
        job_print("# Wrong bytes : %zu %s\n", wrong, wrong ? "FAILED" : "OK");
    return wrong == 0;
}
