/* nccl-tests' JSON layout. docs/benchmark.md describes it. */
#include "json_report.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "clients/common/job.h"
#include "json.h"
#include "rank_info.h"
#include "touch.h"

/* Ours rises when a key goes or changes its meaning. */
enum { NCCL_TESTS_FORMAT = 3, TUTTI_FORMAT = 1 };

static _Thread_local char path[PATH_MAX + 16];
static _Thread_local bool recording;

/* nccl-tests writes these as strings. */
static void put_truth(const char *key, bool value) {
    json_string(key, value ? "true" : "false");
}

static void put_time(const char *key) {
    char text[32] = "";
    time_t now = time(NULL);
    struct tm local;
    if (localtime_r(&now, &local))
        strftime(text, sizeof text, "%F %T", &local);
    json_string(key, text);
}

/* The rest of an environment may hold secrets. */
static bool is_recorded(const char *variable) {
    static const char *const prefixes[] = {"TUTTI_", "NCCL_", "CUDA_"};
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (strncmp(variable, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static void put_invocation(void) {
    json_open_list("args");
    for (char **argument = options.arguments; *argument; argument++)
        json_string(NULL, *argument);
    json_close();
    json_open_list("env");
    for (char **variable = environ; *variable; variable++)
        if (is_recorded(*variable))
            json_string(NULL, *variable);
    json_close();
}

static void put_devices(void) {
    json_open_list("devices");
    for (int rank = 0; rank < job_world()->size; rank++) {
        json_open_object(NULL);
        json_integer("rank", rank);
        json_integer("group", job_color_of(rank));
        json_integer("pid", rank_infos[rank].pid);
        json_string("hostname", rank_infos[rank].host);
        json_integer("device", rank_infos[rank].device.ordinal);
        json_string("device_hex", rank_infos[rank].device.bus_id);
        json_string("device_info", rank_infos[rank].device.name);
        json_close();
    }
    json_close();
}

static void put_config(void) {
    json_open_object("config");
    json_integer("nthreads", options.threads);
    json_integer("ngpus", options.ranks_per_thread);
    json_integer("local_register", options.sharing);
    put_truth("buffer_calls", options.buffer_calls);
    put_truth("kernel_between", options.kernel_between);
    put_truth("touch", touch_is_on());
    put_truth("queued", options.queued);
    json_integer("average", measure_average());
    json_integer("matmul", options.matmul_side);
    json_integer("blocks", options.blocks);
    json_integer("minimum_bytes", (int64_t)options.min_bytes);
    json_integer("maximum_bytes", (int64_t)options.max_bytes);
    if (options.step_factor > 1)
        json_integer("step_factor", options.step_factor);
    else
        json_integer("step_bytes", (int64_t)options.step_bytes);
    json_integer("warmup_iters", options.warmup_iterations);
    json_integer("iterations", options.iterations);
    json_integer("aggregated_iterations", options.calls_per_iteration);
    json_integer("validation", options.checks);
    json_integer("graph", options.graph_launches);
    put_truth("blocking_collectives", options.blocking != NOT_BLOCKING);
    put_truth("per_iter_timing", false);
    json_integer("per_iter_skip", 0);
    put_truth("parallel_init", false);
    put_devices();
    json_close();
}

static void put_libraries(const struct setup *setup) {
    const struct backend *peer = &setup->backends[1];
    json_integer("nccl_version", peer->nccl_version);
    json_open_object("tutti");
    json_string("version", tutti_version());
    json_string("collective",
                options.mode == RANDOM ? "random" : collectives[options.collective].name);
    json_integer("gpu_bytes", (int64_t)setup->gpu_bytes);
    json_integer("host_bytes", (int64_t)setup->host_bytes);
    put_truth("staged", options.sharing == PLAIN || setup->backends[0].is_staged);
    json_real("startup_time", setup->backends[0].startup_seconds * 1e6);
    json_close();
    if (setup->count == 1)
        return;
    json_open_object("peer");
    json_string("name", peer->name);
    json_string("version", peer->version);
    json_real("startup_time", peer->startup_seconds > 0 ? peer->startup_seconds * 1e6 : NAN);
    json_close();
}

static bool is_standard_output(const struct stat *file) {
    struct stat output;
    return !S_ISCHR(file->st_mode) && fstat(STDOUT_FILENO, &output) == 0 &&
           output.st_dev == file->st_dev && output.st_ino == file->st_ino;
}

/* As in nccl-tests, a file that exists stays, and the first free one of FILE.0, FILE.1 and so on is
   used. A pipe or a device has nothing to lose. */
static int create_numbered(bool is_special) {
    const int flags = O_WRONLY | O_CLOEXEC | (is_special ? 0 : O_CREAT | O_EXCL);
    snprintf(path, sizeof path, "%s", options.output_file);
    int file = open(path, flags, 0666);
    for (int number = 0; file < 0 && errno == EEXIST; number++) {
        snprintf(path, sizeof path, "%s.%d", options.output_file, number);
        file = open(path, flags, 0666);
    }
    return file;
}

static const char *start_file(const struct setup *setup) {
    struct stat existing;
    bool exists = stat(options.output_file, &existing) == 0;
    if (exists && is_standard_output(&existing))
        return "the table goes there";
    const bool is_special = exists && !S_ISREG(existing.st_mode);
    const int file = create_numbered(is_special);
    if (file < 0)
        return strerror(errno);
    json_start(file, !is_special);
    json_open_object(NULL);
    json_integer("version", NCCL_TESTS_FORMAT);
    json_integer("tutti_format", TUTTI_FORMAT);
    put_time("start_time");
    put_invocation();
    put_libraries(setup);
    put_config();
    json_open_list("results");
    int error = json_checkpoint();
    recording = !error;
    if (recording)
        return NULL;
    json_finish();
    if (!is_special)
        unlink(path);
    return strerror(error);
}

const char *json_report_open(const struct setup *setup) {
    static _Thread_local char reason[sizeof path + 256];
    if (!options.output_file)
        return NULL;
    *path = 0;
    const char *obstacle = job_world()->rank == 0 ? start_file(setup) : "";
    if (job_reduce(obstacle != NULL, JOB_RANK_0) != 0) {
        snprintf(reason, sizeof reason, "cannot write '%s': %s", *path ? path : options.output_file,
                 obstacle ? obstacle : "");
        return reason;
    }
    /* A name may hold a newline, and every line outside the table must start with '#'. */
    job_print("# JSON goes to %.*s\n", (int)strcspn(path, "\n"), path);
    return NULL;
}

static void put_results(const struct call *call, const struct result *results) {
    for (int placement = 0; placement < PLACEMENTS; placement++) {
        const struct result *result = &results[placement];
        json_open_object(placement == IN_PLACE ? "in_place" : "out_of_place");
        json_real("time", result->backend ? result->seconds * 1e6 : NAN);
        json_real("alg_bw", result->backend ? result_algbw(call, result) : NAN);
        json_real("bus_bw", result->backend ? result_busbw(call, result) : NAN);
        json_real("nwrong", result->check.done ? (double)result->check.wrong : NAN);
        if (result->backend && options.matmul_side)
            json_real("matmul_time", result->matmul_seconds * 1e6);
        if (result->backend && *result->backend->setting)
            json_string("setting", result->backend->setting);
        json_close();
    }
}

static void put_drawn(const struct call *call) {
    json_string("collective", collectives[call->collective].name);
    json_integer("aggregated_iterations", call->group_size);
    json_integer("send_offset", call->send_offset);
    json_integer("recv_offset", call->recv_offset);
}

void json_report_row(const struct row *row) {
    if (!options.output_file)
        return;
    double bytes_in_use = job_reduce((double)device.bytes_in_use(), JOB_MAX);
    if (!recording)
        return;
    char root[16];
    snprintf(root, sizeof root, "%6d", row->call.root);
    json_open_object(NULL);
    json_integer("size", (int64_t)call_bytes(&row->call));
    json_integer("count", (int64_t)row->call.count);
    json_string("type", types[row->call.type].name);
    json_string("redop", op_name(row->call.op));
    json_string("root", root);
    if (options.mode == RANDOM)
        put_drawn(&row->call);
    put_results(&row->call, row->tutti);
    if (row->peer[row->call.in_place].backend) {
        json_open_object("peer");
        put_results(&row->call, row->peer);
        json_close();
    }
    json_integer("actual_iterations", row->tutti[row->call.in_place].iterations);
    json_integer("bytes_in_use", (int64_t)bytes_in_use);
    json_string("experiment_name", "");
    json_close();
    json_checkpoint();
}

static void put_summary(struct summary summary) {
    json_open_object("out_of_bounds");
    json_integer("count", (int64_t)summary.wrong);
    put_truth("okay", summary.wrong == 0);
    json_close();
    json_open_object("average_bus_bandwidth");
    json_real("bandwidth", summary.busbw);
    if (options.min_busbw > 0)
        put_truth("okay", summary.fast_enough);
    else
        json_string("okay", "unchecked");
    json_close();
}

bool json_report_close(void) {
    if (!recording)
        return true;
    recording = false;
    json_close();
    put_summary(report_summary());
    json_open_list("errors");
    json_close();
    put_time("end_time");
    json_close();
    int error = json_finish();
    if (error)
        fprintf(stderr, "tutti-perf: cannot write '%s': %s\n", path, strerror(error));
    return !error;
}
