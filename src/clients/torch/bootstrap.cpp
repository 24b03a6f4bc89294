/* Makes communicators: by an allgather over a PyTorch store, or by a grow. */
#include "bootstrap.hpp"

#include <algorithm>
#include <cstring>
#include <random>
#include <thread>

#include "clients/common/failure.h"
#include "deadline.hpp"
#include "error.hpp"
#include "gloo_transport.hpp"

namespace tutti {
namespace {

class StoreAllgather {
  public:
    explicit StoreAllgather(const BootstrapArgs &args) : args_(args) {}

    /* The last reader removes the keys, which hold the job's secret. */
    void run(const void *mine, void *all, size_t bytes, std::chrono::milliseconds timeout) {
        c10d::Store &store = *args_.store;
        if (round_ == 0)
            agree_on_session(timeout);
        std::string prefix = c10::str(args_.key_prefix, "/", session_, "/", round_, "/");
        std::vector<std::string> keys = keys_under(prefix);
        store.set(keys[args_.rank], bytes_of(mine, bytes));
        await(
            timeout, [&] { return store.check(keys); },
            [&](int rank) { return store.check({keys[rank]}); });
        if (round_++ == 0)
            store.deleteKey(c10::str(args_.key_prefix, "/hello/", args_.rank));
        auto *next = static_cast<uint8_t *>(all);
        for (const std::vector<uint8_t> &value : store.multiGet(keys)) {
            if (value.size() != bytes)
                raise_error(TUTTI_ERR_MISMATCH, args_.name + ": the ranks' versions differ");
            next = std::copy(value.begin(), value.end(), next);
        }
        keys.push_back(prefix + "readers");
        if (store.add(keys.back(), 1) == args_.size)
            for (const std::string &key : keys)
                store.deleteKey(key);
    }

    tutti_comm *create(const tutti_transport *transport, int device, const tutti_config &config) {
        tutti_bootstrap bootstrap = {sizeof bootstrap, args_.rank, args_.size, this, serve};
        tutti_comm *comm = nullptr;
        tutti_status status =
            tutti_comm_create_with_transport(&bootstrap, transport, device, &config, &comm);
        if (status != TUTTI_OK && error_)
            std::rethrow_exception(error_);
        check(status);
        return comm;
    }

  private:
    struct Hello {
        uint64_t nonce, session;
    };

    static std::vector<uint8_t> bytes_of(const void *data, size_t bytes) {
        const auto *first = static_cast<const uint8_t *>(data);
        return {first, first + bytes};
    }

    std::vector<std::string> keys_under(const std::string &prefix) const {
        std::vector<std::string> keys(args_.size);
        for (int rank = 0; rank < args_.size; rank++)
            keys[rank] = prefix + std::to_string(rank);
        return keys;
    }

    /* A job that crashed may have left keys under the same names. So each rank posts a new random
       number, and the sum of all that it sees. A sum that includes this rank's number is new too.
       Once all ranks post the same one, it names the rounds' keys. */
    void agree_on_session(std::chrono::milliseconds timeout) {
        c10d::Store &store = *args_.store;
        std::vector<std::string> keys = keys_under(args_.key_prefix + "/hello/");
        std::vector<Hello> all;
        std::random_device entropy;
        Hello mine = {std::uniform_int_distribution<uint64_t>()(entropy), 0};
        auto agrees = [&](const Hello &hello) { return hello.session == mine.session; };
        auto all_agree = [&] {
            if (!store.check(keys))
                return false;
            uint64_t sum = 0;
            all.clear();
            for (std::vector<uint8_t> &value : store.multiGet(keys)) {
                value.resize(sizeof(Hello));
                std::memcpy(&all.emplace_back(), value.data(), sizeof(Hello));
                sum += all.back().nonce;
            }
            if (std::exchange(mine.session, sum) != sum)
                store.set(keys[args_.rank], bytes_of(&mine, sizeof mine));
            all[args_.rank] = mine;
            return std::all_of(all.begin(), all.end(), agrees);
        };
        store.set(keys[args_.rank], bytes_of(&mine, sizeof mine));
        await(timeout, all_agree, [&](int rank) {
            return all.empty() ? store.check({keys[rank]}) : agrees(all[rank]);
        });
        session_ = mine.session;
    }

    /* Polls, since the store's own wait would keep other threads from it. */
    void await(std::chrono::milliseconds timeout, const std::function<bool()> &all_have_come,
               const std::function<bool(int)> &has_come) const {
        for (Deadline deadline(timeout); !all_have_come();) {
            args_.check_failure();
            if (deadline.has_passed())
                give_up(has_come, timeout);
            std::this_thread::sleep_for(deadline.pause());
        }
    }

    void give_up(const std::function<bool(int)> &has_come,
                 std::chrono::milliseconds timeout) const {
        std::vector<int> missing;
        for (int rank = 0; rank < args_.size; rank++)
            if (!has_come(rank))
                missing.push_back(rank);
        if (!missing.empty())
            raise_error(TUTTI_ERR_TIMEOUT,
                        c10::str(args_.name, ": rank", missing.size() > 1 ? "s " : " ",
                                 c10::Join(",", missing), " did not come within ", timeout.count(),
                                 " ms to make the communicator"));
    }

    /* The library's timeout may be TUTTI_TIMEOUT_MS, and shorter than the group's. */
    static tutti_status serve(void *context, const void *mine, void *all, size_t bytes, int64_t) {
        auto *self = static_cast<StoreAllgather *>(context);
        try {
            self->run(mine, all, bytes, self->args_.timeout);
            return TUTTI_OK;
        } catch (...) {
            self->error_ = std::current_exception();
            return TUTTI_ERR_BACKEND;
        }
    }

    const BootstrapArgs &args_;
    uint64_t session_ = 0;
    int round_ = 0;
    std::exception_ptr error_;
};

tutti_config config_of(const BootstrapArgs &args) {
    tutti_config config = TUTTI_CONFIG_INIT;
    config.name = args.name.c_str();
    config.timeout_ms = args.timeout.count();
    return config;
}

tutti_config config_of_grow(std::chrono::milliseconds timeout) {
    tutti_config config = TUTTI_CONFIG_INIT;
    config.name = "group 0";
    config.timeout_ms = timeout.count();
    return config;
}

/* The library refuses a bad one on all ranks, where an exception would leave the others waiting. */
tutti_id id_of(const std::string &bytes) {
    tutti_id id = {};
    if (bytes.size() == sizeof id)
        std::memcpy(&id, bytes.data(), sizeof id);
    return id;
}

} // namespace

/* The first allgather also shows that every rank has come. MPI would wait for a missing one without
   a timeout. */
tutti_comm *create_host_comm(const BootstrapArgs &args, const MpiJob &mpi) {
    StoreAllgather allgather(args);
    tutti_config config = config_of(args);
    std::vector<int> world_ranks(args.size);
    allgather.run(&mpi.world_rank, world_ranks.data(), sizeof(int), args.timeout);
    if (std::count(world_ranks.begin(), world_ranks.end(), -1) > 0) {
        tutti_transport transport = gloo_transport();
        return allgather.create(&transport, TUTTI_HOST, config);
    }
    tutti_comm *comm = nullptr;
    check(mpi.connect(world_ranks.data(), args.size, &config, &comm));
    return comm;
}

tutti_comm *create_gpu_comm(const BootstrapArgs &args, int device) {
    StoreAllgather allgather(args);
    tutti_config config = config_of(args);
    config.hold_ms = CLIENT_HOLD_MS;
    return allgather.create(nullptr, device, config);
}

std::string make_id() {
    tutti_id id;
    check(tutti_id_create(&id));
    return {std::begin(id.bytes), std::end(id.bytes)};
}

tutti_comm *grow_host_comm(tutti_comm *parent, const std::string &id, int size,
                           std::chrono::milliseconds timeout) {
    tutti_transport transport = gloo_transport();
    tutti_config config = config_of_grow(timeout);
    tutti_comm *comm = nullptr;
    tutti_id known = id_of(id);
    check(tutti_comm_grow_with_transport(parent, id.empty() ? nullptr : &known, size, &transport,
                                         &config, &comm));
    return comm;
}

tutti_comm *join_host_comm(const std::string &id, int rank, int size,
                           std::chrono::milliseconds timeout) {
    tutti_transport transport = gloo_transport();
    tutti_config config = config_of_grow(timeout);
    tutti_comm *comm = nullptr;
    tutti_id known = id_of(id);
    check(
        tutti_comm_join_with_transport(&known, rank, size, &transport, TUTTI_HOST, &config, &comm));
    return comm;
}

} // namespace tutti
