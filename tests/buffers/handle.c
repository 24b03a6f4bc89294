/* Makes a scenario's communicator. */
#include "buffers/handle.h"

#include "support/cluster.h"

static void join_locally(struct handle *handle) {
    const tutti_config config = rank_config();
    CHECK_OK(tutti_comm_create_local(handle->devices, handle->size, &config, &handle->comm));
}

static void choose_devices(struct handle *handle, int most_gpus) {
    int gpus = 0;
    if (handle->process->device != TUTTI_HOST)
        CHECK_OK(tutti_device_count(&gpus));
    if (most_gpus > 0 && gpus > most_gpus)
        gpus = most_gpus;
    for (int rank = 0; rank < handle->size; rank++)
        handle->devices[rank] = gpus > 0 ? rank % gpus : TUTTI_HOST;
}

void handle_run(struct rank *process) {
    const struct scenario *scenario = process->data;
    struct handle handle = {process, process->comm, process->size, process->index, .count = 1};
    if (scenario->local_ranks > 0) {
        handle.size = handle.count = scenario->local_ranks;
        choose_devices(&handle, scenario->most_gpus);
        join_locally(&handle);
    }
    scenario->body(&handle);
    if (scenario->local_ranks > 0)
        handle_leave(&handle);
}

struct handle handle_duplicate(struct handle *handle) {
    struct handle duplicate = *handle;
    if (handle->count == handle->size && handle->process->size == 1) {
        join_locally(&duplicate);
    } else if (mpi_launcher) {
        const tutti_config config = rank_config();
        struct rank process = *handle->process;
        CHECK_OK(mpi_launcher->join(&process, &config));
        duplicate.comm = process.comm;
    } else {
        const tutti_config config = rank_config();
        const tutti_id id = rank_new_id(handle->process);
        CHECK_OK(tutti_comm_create(&id, handle->first, handle->size, handle->process->device,
                                   &config, &duplicate.comm));
    }
    return duplicate;
}

void handle_leave(struct handle *handle) {
    tutti_comm_destroy(handle->comm);
    handle->comm = NULL;
}

tutti_device *handle_open_device(const struct handle *handle, int rank) {
    tutti_device *device = NULL;
    CHECK_OK(tutti_device_open(tutti_comm_device(tutti_comm_member(handle->comm, rank)), &device));
    return device;
}

void handle_create_streams(const struct handle *handle, tutti_stream *streams) {
    FOR_OWN_RANKS (rank, handle) {
        tutti_device *device = handle_open_device(handle, rank);
        CHECK_OK(tutti_stream_create(device, &streams[rank - handle->first]));
        tutti_device_close(device);
    }
}

void handle_destroy_streams(const struct handle *handle, const tutti_stream *streams) {
    FOR_OWN_RANKS (rank, handle) {
        tutti_device *device = handle_open_device(handle, rank);
        CHECK_OK(tutti_stream_destroy(device, streams[rank - handle->first]));
        tutti_device_close(device);
    }
}
