/* Makes a scenario's communicator. */
#include "buffers/world.h"

#include "support/cluster.h"

static void join_locally(struct world *world) {
    const tutti_config config = rank_config();
    CHECK_OK(tutti_comm_create_local(world->devices, world->size, &config, &world->comm));
}

static void choose_devices(struct world *world, int most_gpus) {
    int gpus = 0;
    if (world->process->device != TUTTI_HOST)
        CHECK_OK(tutti_device_count(&gpus));
    if (most_gpus > 0 && gpus > most_gpus)
        gpus = most_gpus;
    for (int rank = 0; rank < world->size; rank++)
        world->devices[rank] = gpus > 0 ? rank % gpus : TUTTI_HOST;
}

void world_run(struct rank *process) {
    const struct scenario *scenario = process->data;
    struct world world = {process, process->comm, process->size, process->index, .count = 1};
    if (scenario->local_ranks > 0) {
        world.size = world.count = scenario->local_ranks;
        choose_devices(&world, scenario->most_gpus);
        join_locally(&world);
    }
    scenario->body(&world);
    if (scenario->local_ranks > 0)
        world_leave(&world);
}

struct world world_duplicate(struct world *world) {
    struct world duplicate = *world;
    if (world->count == world->size && world->process->size == 1) {
        join_locally(&duplicate);
    } else if (mpi_launcher) {
        const tutti_config config = rank_config();
        struct rank process = *world->process;
        CHECK_OK(mpi_launcher->join(&process, &config));
        duplicate.comm = process.comm;
    } else {
        const tutti_config config = rank_config();
        const tutti_id id = rank_new_id(world->process);
        CHECK_OK(tutti_comm_create(&id, world->first, world->size, world->process->device, &config,
                                   &duplicate.comm));
    }
    return duplicate;
}

void world_leave(struct world *world) {
    tutti_comm_destroy(world->comm);
    world->comm = NULL;
}

tutti_device *world_open_device(const struct world *world, int rank) {
    tutti_device *device = NULL;
    CHECK_OK(tutti_device_open(tutti_comm_device(tutti_comm_member(world->comm, rank)), &device));
    return device;
}

void world_create_streams(const struct world *world, tutti_stream *streams) {
    FOR_OWN_RANKS (rank, world) {
        tutti_device *device = world_open_device(world, rank);
        CHECK_OK(tutti_stream_create(device, &streams[rank - world->first]));
        tutti_device_close(device);
    }
}

void world_destroy_streams(const struct world *world, const tutti_stream *streams) {
    FOR_OWN_RANKS (rank, world) {
        tutti_device *device = world_open_device(world, rank);
        CHECK_OK(tutti_stream_destroy(device, streams[rank - world->first]));
        tutti_device_close(device);
    }
}
