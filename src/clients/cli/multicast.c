/* Makes the same calls on multicast and on cuda_ipc, and compares the bits. */
#include "multicast.h"

#include <sys/mman.h>

#include "base/numbers.h"
#include "command.h"
#include "devices.h"

enum { SMALL_BYTES = 40000, MIDDLE_BYTES = 1 << 20, REASON_SIZE = 512 };

enum kind { ALLREDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALLGATHER, KINDS };
static const char *const kind_names[KINDS] = {"allreduce", "reduce", "reduce_scatter", "broadcast",
                                              "allgather"};

/* Each of the switch's instructions, and the averages. */
static const struct reduction {
    tutti_type type;
    tutti_op op;
} reductions[] = {{TUTTI_F32, TUTTI_SUM},  {TUTTI_F16, TUTTI_SUM}, {TUTTI_BF16, TUTTI_SUM},
                  {TUTTI_F64, TUTTI_SUM},  {TUTTI_F32, TUTTI_AVG}, {TUTTI_F16, TUTTI_AVG},
                  {TUTTI_BF16, TUTTI_AVG}, {TUTTI_F64, TUTTI_AVG}, {TUTTI_U32, TUTTI_SUM},
                  {TUTTI_U64, TUTTI_SUM},  {TUTTI_U32, TUTTI_MIN}, {TUTTI_I32, TUTTI_MIN},
                  {TUTTI_U64, TUTTI_MIN},  {TUTTI_I64, TUTTI_MIN}, {TUTTI_U32, TUTTI_MAX},
                  {TUTTI_I32, TUTTI_MAX},  {TUTTI_U64, TUTTI_MAX}, {TUTTI_I64, TUTTI_MAX},
                  {TUTTI_U64, TUTTI_BAND}, {TUTTI_U64, TUTTI_BOR}, {TUTTI_U64, TUTTI_BXOR}};

struct check {
    tutti_device *device;
    tutti_comm *tested, *reference;
    tutti_memory *send, *recv, *expected;
    const char *memory_name;
    unsigned char *host_copies[2];
    uint64_t random;
    int calls;
    char reason[REASON_SIZE]; /* the same on all ranks; empty until one has failed */
};

struct call {
    enum kind kind;
    struct reduction reduction;
    size_t share; /* of the elements, for each rank */
    int root;
};

/* Collective. Gives all ranks the first reason that is not empty, and is true if there is none. */
static bool all_succeeded(char reason[REASON_SIZE]) {
    char(*all)[REASON_SIZE] = allocate((size_t)job.size, sizeof *all);
    job.allgather(reason, all, REASON_SIZE);
    reason[0] = 0;
    for (int rank = 0; rank < job.size && !reason[0]; rank++)
        memcpy(reason, all[rank], REASON_SIZE);
    free(all);
    return !reason[0];
}

static bool succeeds(struct check *check, tutti_status status) {
    if (status != TUTTI_OK)
        snprintf(check->reason, sizeof check->reason, "%s", tutti_last_error());
    return status == TUTTI_OK;
}

bool multicast_is_offered(int gpu) {
    char reason[REASON_SIZE] = "";
    if (tutti_multicast_query(gpu) != TUTTI_OK)
        snprintf(reason, sizeof reason, "%s", tutti_last_error());
    return all_succeeded(reason);
}

/* Floats are 1, 2 or 4, whose sums are exact in any order. No two calls have the same inputs, so a
   result that never arrived shows too. */
static uint64_t next_element(struct check *check, tutti_type type) {
    check->random = check->random * 6364136223846793005U + 1442695040888963407U;
    const uint64_t doublings = (check->random >> 40) % 3;
    switch (type) {
    case TUTTI_F16: return (15 + doublings) << 10;
    case TUTTI_BF16: return (127 + doublings) << 7;
    case TUTTI_F32: return (127 + doublings) << 23;
    case TUTTI_F64: return (1023 + doublings) << 52;
    default: return check->random ^ check->random >> 32;
    }
}

static tutti_status queue_call(const struct check *check, tutti_comm *comm, struct call call,
                               void *recv) {
    const void *send = tutti_memory_pointer(check->send);
    const size_t whole = call.share * (size_t)job.size;
    const tutti_type type = call.reduction.type;
    const tutti_op op = call.reduction.op;
    tutti_stream stream = tutti_device_stream(check->device);
    switch (call.kind) {
    case ALLREDUCE: return tutti_allreduce(comm, send, recv, whole, type, op, stream);
    case REDUCE: return tutti_reduce(comm, send, recv, whole, type, op, call.root, stream);
    case REDUCE_SCATTER:
        return tutti_reduce_scatter(comm, send, recv, call.share, type, op, stream);
    case BROADCAST: return tutti_broadcast(comm, send, recv, whole, type, call.root, stream);
    default: return tutti_allgather(comm, send, recv, call.share, type, stream);
    }
}

static bool run_call(struct check *check, tutti_comm *comm, struct call call, tutti_memory *recv,
                     void *host_copy, size_t bytes) {
    return succeeds(check, queue_call(check, comm, call, tutti_memory_pointer(recv))) &&
           succeeds(check, tutti_comm_wait(comm)) &&
           succeeds(check, tutti_memory_download(host_copy, recv, 0, bytes));
}

/* Collective. An odd share leaves unaligned ends. */
static bool compare(struct check *check, enum kind kind, struct reduction reduction, size_t bytes) {
    const size_t width = tutti_type_size(reduction.type), ranks = (size_t)job.size;
    const struct call call = {kind, reduction, (bytes / width / ranks - 1) | 1,
                              check->calls++ % job.size};
    const size_t whole = call.share * ranks * width;
    const size_t result = kind == REDUCE_SCATTER                    ? call.share * width
                          : kind == REDUCE && job.rank != call.root ? 0
                                                                    : whole;
    for (size_t at = 0; at < whole; at += width)
        memcpy(check->host_copies[0] + at, &(uint64_t){next_element(check, reduction.type)}, width);
    require(tutti_memory_upload(check->send, 0, check->host_copies[0], whole));
    if (run_call(check, check->reference, call, check->expected, check->host_copies[0], result) &&
        run_call(check, check->tested, call, check->recv, check->host_copies[1], result) &&
        memcmp(check->host_copies[0], check->host_copies[1], result) != 0)
        snprintf(check->reason, sizeof check->reason,
                 "rank %d got a wrong result from %s(%zu bytes of %s, %s) on %s memory", job.rank,
                 kind_names[kind], whole, tutti_type_name(reduction.type),
                 tutti_op_name(reduction.op), check->memory_name);
    return all_succeeded(check->reason);
}

static bool compare_all(struct check *check, size_t largest_bytes) {
    const size_t sizes[] = {SMALL_BYTES, MIDDLE_BYTES, largest_bytes};
    bool is_right = true;
    for (size_t i = 0; i < COUNT_OF(reductions) && is_right; i++)
        is_right = compare(check, ALLREDUCE, reductions[i], SMALL_BYTES);
    for (size_t i = 0; i < COUNT_OF(sizes) - (largest_bytes == MIDDLE_BYTES) && is_right; i++) {
        for (enum kind kind = 0; kind < KINDS && is_right; kind++)
            is_right = compare(check, kind, reductions[0], sizes[i]);
        if (job.rank == 0)
            fputc('.', stderr);
    }
    return is_right;
}

static bool compare_on_plain_memory(struct check *check, size_t bytes) {
    check->memory_name = "plain";
    require(tutti_memory_allocate(check->device, bytes, &check->send));
    require(tutti_memory_allocate(check->device, bytes, &check->recv));
    const bool is_right = compare_all(check, bytes);
    /* These fail if the switch has faulted the GPU, and the outcome must still be written. */
    tutti_memory_free(check->send);
    tutti_memory_free(check->recv);
    return is_right;
}

static bool compare_on_owned_memory(struct check *check, size_t bytes) {
    tutti_buffer *send = NULL, *recv = NULL;
    check->memory_name = "owned";
    if (succeeds(check, tutti_buffer_create(check->tested, bytes, TUTTI_U8, &send)))
        succeeds(check, tutti_buffer_create(check->tested, bytes, TUTTI_U8, &recv));
    bool is_right = all_succeeded(check->reason);
    if (is_right) {
        check->send = tutti_buffer_memory(send, job.rank);
        check->recv = tutti_buffer_memory(recv, job.rank);
        is_right = compare_all(check, bytes);
    }
    tutti_buffer_destroy(send);
    tutti_buffer_destroy(recv);
    return is_right;
}

/* `deterministic` would keep the floats from the switch. One that loses flags ends in a timeout. */
static bool create(struct check *check, int gpu, const char *transport, tutti_comm **comm) {
    static const char *const names[] = {"TUTTI_TRANSPORTS", "TUTTI_DETERMINISTIC", "TUTTI_LOG",
                                        "TUTTI_TIMEOUT_MS"};
    const char *timeout = getenv("TUTTI_TIMEOUT_MS");
    char *values[] = {strdup(transport), NULL, strdup("off"), strdup(timeout ? timeout : "60000")};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        values[i] = swap_variable(names[i], values[i]);
    succeeds(check, job.create_comm(gpu, NULL, comm));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        free(swap_variable(names[i], values[i]));
    return all_succeeded(check->reason);
}

static void write_gpu_line(FILE *profile, const tutti_device_info *gpu, bool passed) {
    devices_print_uuid(profile, gpu);
    fprintf(profile, " = %s\n", passed ? "on" : "off");
}

static tutti_device_info identify(int gpu) {
    tutti_device_info info = TUTTI_DEVICE_INFO_INIT;
    require(tutti_device_query(gpu, &info));
    return info;
}

/* A failure is written too, since it must overrule an earlier pass. */
static void report(struct check *check, const tutti_device_info *own, FILE *profile) {
    const bool passed = !check->reason[0];
    tutti_device_info *gpus = allocate((size_t)job.size, sizeof *gpus);
    job.allgather(own, gpus, sizeof *own);
    if (job.rank == 0) {
        const char *outcome = passed ? "passed" : "failed, so it is off: ";
        check->reason[strcspn(check->reason, "\r\n")] = 0;
        fprintf(stderr, " %s%s\n", outcome, check->reason);
        fprintf(profile, "\n[multicast]\n# Tutti %s on %s: the check %s%s\n", tutti_version(),
                own->name, outcome, check->reason);
        for (int rank = 0; rank < job.size; rank++)
            write_gpu_line(profile, &gpus[rank], passed);
        fflush(profile);
    }
    free(gpus);
}

bool multicast_check(int gpu, size_t largest_bytes, FILE *profile) {
    const size_t bytes = largest_bytes > MIDDLE_BYTES ? largest_bytes : MIDDLE_BYTES;
    const tutti_device_info own = identify(gpu);
    struct check check = {.host_copies = {allocate(bytes, 1), allocate(bytes, 1)},
                          .random = (uint64_t)job.rank};
    require(tutti_device_open(gpu, &check.device));
    require(tutti_memory_allocate(check.device, bytes, &check.expected));
    const bool passed = create(&check, gpu, "cuda_ipc", &check.reference) &&
                        create(&check, gpu, "multicast", &check.tested) &&
                        compare_on_plain_memory(&check, bytes) &&
                        compare_on_owned_memory(&check, bytes);
    report(&check, &own, profile);
    tutti_comm_destroy(check.tested);
    tutti_comm_destroy(check.reference);
    require(tutti_memory_free(check.expected));
    tutti_device_close(check.device);
    free(check.host_copies[0]);
    free(check.host_copies[1]);
    return passed;
}

int multicast_enable_temporarily(int gpu) {
    const tutti_device_info own = identify(gpu);
    const int descriptor = memfd_create("profile", MFD_CLOEXEC);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    FILE *profile = fopen(path, "we");
    if (!profile) {
        perror("tutti tune: cannot make a temporary profile");
        exit(EXIT_FAILURE);
    }
    fputs("tutti-profile 1\n[multicast]\n", profile);
    write_gpu_line(profile, &own, true);
    fclose(profile);
    setenv("TUTTI_PROFILE", path, true);
    return descriptor;
}
