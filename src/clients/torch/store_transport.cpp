/* Each piece of a move is a key, which its sender sets and its receiver removes. */
#include "store_transport.hpp"

#include <algorithm>
#include <array>
#include <random>

#include <c10/util/Exception.h>

namespace tutti {
namespace {

constexpr size_t piece_bytes = 1 << 20; /* a TCPStore refuses 8 MiB */
constexpr size_t slow_bytes = 256 << 20;

struct StoreTransport {
    const tutti_services *services = nullptr;
    c10::intrusive_ptr<c10d::Store> store;
    std::vector<uint64_t> names; /* random, so that a failed job's keys are never read */
    std::vector<std::array<uint64_t, 2 * TUTTI_CHANNELS>>
        pieces_moved; /* by peer, channel and direction */
    size_t bytes_moved = 0;

    bool move_piece(tutti_move &move) {
        uint64_t &number = pieces_moved[move.peer][2 * move.channel + move.sends];
        int sender = move.sends ? services->rank : move.peer;
        int receiver = move.sends ? move.peer : services->rank;
        std::string key = c10::str(names[sender], "/", receiver, "/", move.channel, "/", number);
        uint8_t *data = static_cast<uint8_t *>(move.data) + move.own.count;
        size_t bytes = std::min(piece_bytes, move.bytes - move.own.count);
        if (move.sends) {
            store->set(key, std::vector<uint8_t>(data, data + bytes));
        } else if (store->check({key})) {
            std::vector<uint8_t> value = store->get(key);
            TORCH_CHECK(value.size() == bytes, "a message has the wrong length");
            std::copy(value.begin(), value.end(), data);
            store->deleteKey(key);
        } else {
            return false;
        }
        number++;
        move.own.count += bytes;
        bytes_moved += bytes;
        return true;
    }
};

tutti_status store_failed(const tutti_services *services, const std::exception &error) {
    const auto *known = dynamic_cast<const c10::Error *>(&error);
    return services->error(TUTTI_ERR_BACKEND, "PyTorch's store failed: %s",
                           known ? known->what_without_backtrace() : error.what());
}

/* With a connection of its own, since other threads may wait on the original one. */
tutti_status open_transport(void *store, const tutti_services *services, void **state) {
    try {
        auto *self = new StoreTransport{services, {}, std::vector<uint64_t>(services->ranks), {}};
        *state = self;
        self->pieces_moved.resize(services->ranks);
        self->store = static_cast<c10d::Store *>(store)->clone();
        std::random_device entropy;
        uint64_t name = std::uniform_int_distribution<uint64_t>()(entropy);
        return services->allgather(services, &name, self->names.data(), sizeof name);
    } catch (const std::exception &error) {
        return store_failed(services, error);
    }
}

tutti_status advance_move(void *state, tutti_move *move) {
    auto *self = static_cast<StoreTransport *>(state);
    try {
        while (move->own.count < move->bytes)
            if (!self->move_piece(*move))
                return TUTTI_IN_PROGRESS;
        if (self->bytes_moved > slow_bytes) {
            TORCH_WARN_ONCE("CPU tensors cross nodes through PyTorch's store, which is slow; "
                            "start the job with mpirun to use MPI");
        }
        return TUTTI_OK;
    } catch (const std::exception &error) {
        return store_failed(self->services, error);
    }
}

} // namespace

tutti_transport transport_through(const c10::intrusive_ptr<c10d::Store> &store) {
    tutti_transport transport = {};
    transport.size = sizeof transport;
    transport.version = TUTTI_TRANSPORT_VERSION;
    transport.name = "store";
    transport.context = store.get();
    transport.open = open_transport;
    transport.close = [](void *state) { delete static_cast<StoreTransport *>(state); };
    transport.advance = advance_move;
    return transport;
}

} // namespace tutti
