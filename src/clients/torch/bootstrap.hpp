/* Makes communicators among the ranks that share a PyTorch store, or an id. */
#pragma once

#include <functional>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <tutti/comm.h>

namespace tutti {

/* This process's part in an MPI job, from mpi.c. */
struct MpiJob {
    using Connect = tutti_status (*)(const int *world_ranks, int count, const tutti_config *config,
                                     tutti_comm **comm);
    Connect connect = nullptr;
    int world_rank = -1;
};

struct BootstrapArgs {
    c10::intrusive_ptr<c10d::Store> store;
    std::string key_prefix; /* keeps the store's keys apart from those of other communicators */
    std::string name;
    int rank, size;
    std::chrono::milliseconds timeout;
    std::function<void()> check_failure = [] {}; /* runs while ranks are missing, and may throw */
};

/* Across nodes its data goes through MPI if every rank has that, and else through Gloo. */
tutti_comm *create_host_comm(const BootstrapArgs &args, const MpiJob &mpi);

tutti_comm *create_gpu_comm(const BootstrapArgs &args, int device);

/* The bytes of a new tutti_id. */
std::string make_id();

/* The two sides of a grow on the host. New ranks are outside any MPI job, so Gloo carries the data
   across nodes. `id` may be empty on all but one of the parent's ranks. */
tutti_comm *grow_host_comm(tutti_comm *parent, const std::string &id, int size,
                           std::chrono::milliseconds timeout);
tutti_comm *join_host_comm(const std::string &id, int rank, int size,
                           std::chrono::milliseconds timeout);

} // namespace tutti
