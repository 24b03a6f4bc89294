/* Opens, watches and closes a communicator's connections on Gloo. */
#include "gloo_transport.hpp"

#include <future>
#include <thread>

#include <pybind11/pybind11.h>

#include "deadline.hpp"
#include "error.hpp"
#include "gloo_queue.hpp"

namespace tutti {
namespace {

namespace py = pybind11;

/* With many ranks the messages are shorter, which bounds the rings' memory. */
constexpr size_t longest_message = 1 << 20, shortest_message = 16 << 10, message_budget = 4 << 20;

/* The library names a rank that has died, and so gets this long to do that first. */
constexpr std::chrono::seconds broken_grace{10};
constexpr std::chrono::milliseconds probe_period{50};

/* A failure that the library has already described. */
struct Described : std::exception {
    explicit Described(tutti_status status) : status(status) {}
    tutti_status status;
};

void pass_on(tutti_status status) {
    if (status != TUTTI_OK)
        throw Described(status);
}

/* In a handler. */
tutti_status describe_failure(const tutti_services *services) {
    try {
        throw;
    } catch (const Described &described) {
        return described.status;
    } catch (const c10::Error &error) {
        return services->error(TUTTI_ERR_BACKEND, "Gloo: %s", error.what_without_backtrace());
    } catch (const std::exception &error) {
        return services->error(TUTTI_ERR_BACKEND, "Gloo: %s", error.what());
    }
}

/* Every rank's `mine`, whatever their lengths. */
std::vector<std::string> allgather_text(const tutti_services *services, std::string mine) {
    uint64_t length = mine.size();
    std::vector<uint64_t> lengths(services->ranks);
    pass_on(services->allgather(services, &length, lengths.data(), sizeof length));
    mine.resize(std::ranges::max(lengths));
    std::string padded(mine.size() * lengths.size(), '\0');
    pass_on(services->allgather(services, mine.data(), padded.data(), mine.size()));
    std::vector<std::string> all;
    for (uint64_t each : lengths)
        all.push_back(padded.substr(all.size() * mine.size(), each));
    return all;
}

class GlooTransport {
  public:
    explicit GlooTransport(const tutti_services *services) : services(services) {}

    void open() {
        post_receives(connect());
        greet();
        is_open_ = true;
    }

    bool advance(tutti_move &move) {
        return peers_[move.peer].queues[move.channel][move.sends]->advance(move);
    }

    /* A connection that closes without a goodbye has broken, or its rank has died. */
    void poll() {
        auto now = std::chrono::steady_clock::now();
        if (now - probed_at_ < probe_period)
            return;
        probed_at_ = now;
        for (Peer &peer : peers_) {
            if (!peer.broken && peer.probe.work && !is_connected(peer))
                peer.broken.emplace(broken_grace);
            TORCH_CHECK(!peer.broken || peer.goodbye.is_set() || !peer.broken->has_passed(),
                        "the connection from rank ", services->rank, " to rank ",
                        peer.connection.peer, " has broken");
        }
    }

    /* If a peer posts a receive after this rank has closed, TCP drops what it has yet to deliver.
       So each peer gets a goodbye first. Gloo's thread there accepts it, whatever the program does,
       once it has read all that came before. A peer that has said goodbye itself needs nothing
       more. */
    void say_goodbye() {
        if (!is_open_ || services->status(services) != TUTTI_OK)
            return;
        std::vector<GlooWork> sent(peers_.size());
        for (size_t rank = 0; rank < peers_.size(); rank++)
            if (peers_[rank].goodbye.work && !peers_[rank].goodbye.is_set())
                sent[rank] = peers_[rank].connection.post(
                    GlooConnection::send, GlooConnection::goodbyes + services->rank, &one_, 1);
        std::future<void> accepted = std::async(std::launch::async, [&] {
            for (const GlooWork &work : sent)
                if (work)
                    ends_without_error(*work);
        });
        for (Deadline deadline(timeout());
             accepted.wait_for(deadline.pause()) != std::future_status::ready;) {
            bool gives_up = deadline.has_passed() || services->status(services) != TUTTI_OK;
            for (size_t rank = 0; rank < peers_.size(); rank++)
                if (sent[rank] && (gives_up || peers_[rank].goodbye.is_set()))
                    sent[rank]->abort();
        }
    }

    const tutti_services *const services;

  private:
    struct Peer {
        GlooConnection connection = {};
        std::optional<GlooQueue> queues[TUTTI_CHANNELS][2];
        GlooFlag goodbye, probe; /* the second is never sent */
        std::optional<Deadline> broken;
    };

    std::chrono::milliseconds timeout() const {
        return std::chrono::milliseconds(services->timeout_ms);
    }

    static bool ends_without_error(c10d::Work &work) try {
        work.wait(gloo_timeout);
        return true;
    } catch (const std::exception &) {
        return false;
    }

    /* An aborted wait returns at once, but still throws the connection's error. */
    static bool is_connected(Peer &peer) {
        peer.probe.work->abort();
        return ends_without_error(*peer.probe.work);
    }

    /* Returns the secrets of what each rank sends to this one, and receives from it. */
    std::vector<uint64_t> connect() {
        py::gil_scoped_acquire locked;
        std::optional<Described> failure;
        py::cpp_function allgather = [&](const std::string &mine) {
            std::vector<std::string> all;
            try {
                py::gil_scoped_release unlocked;
                all = allgather_text(services, mine);
            } catch (const Described &described) {
                throw failure.emplace(described);
            }
            py::list list;
            for (const std::string &each : all)
                list.append(each);
            return list;
        };
        py::list nodes;
        for (int rank = 0; rank < services->ranks; rank++)
            nodes.append(services->node_of[rank]);
        try {
            py::tuple made =
                py::module_::import("tutti_torch._gloo")
                    .attr("connect")(services->rank, nodes, services->timeout_ms / 1e3, allgather);
            gloo_ =
                c10::intrusive_ptr<c10d::Backend>::reclaim_copy(made[0].cast<c10d::Backend *>());
            interfaces_ = made[1].cast<int>();
            std::vector<uint64_t> secrets;
            for (py::handle secret : made[2])
                secrets.push_back(secret.cast<uint64_t>());
            return secrets;
        } catch (const py::error_already_set &error) {
            if (failure)
                throw *failure;
            throw std::runtime_error(std::string(py::str(error.value())));
        }
    }

    void post_receives(const std::vector<uint64_t> &secrets) {
        size_t ranks = services->ranks;
        size_t message_bytes =
            std::clamp(std::bit_floor(message_budget / ranks), shortest_message, longest_message);
        peers_ = std::vector<Peer>(ranks);
        for (int rank = 0; rank < services->ranks; rank++) {
            if (rank == services->rank)
                continue;
            Peer &peer = peers_[rank];
            peer.connection = {gloo_.get(), rank, std::min(rank, services->rank) % interfaces_,
                               interfaces_};
            for (int channel = 0; channel < TUTTI_CHANNELS; channel++)
                for (bool sends : {false, true})
                    peer.queues[channel][sends].emplace(peer.connection, channel, sends,
                                                        secrets[2 * rank + sends], message_bytes);
            peer.probe.work = peer.connection.post(GlooConnection::recv, GlooConnection::probe,
                                                   &peer.probe.byte, 1);
            peer.goodbye.work =
                peer.connection.post(GlooConnection::recv_from_any, GlooConnection::goodbyes + rank,
                                     &peer.goodbye.byte, 1);
        }
    }

    /* Gloo admits anyone who connects first, so a first message must show the secret. It also
       follows the news of the peer's receives, so that no later send is held back for one. */
    void greet() {
        Deadline deadline(timeout());
        for (bool sends : {true, false})
            for (int rank = 0; rank < services->ranks; rank++) {
                char byte = 0;
                tutti_move move = {sizeof move, &byte, 1, rank, 0, sends, {}, false};
                while (rank != services->rank && !advance(move)) {
                    pass_on(services->status(services));
                    TORCH_CHECK(!deadline.has_passed() && peers_[rank].probe.work &&
                                    is_connected(peers_[rank]),
                                "rank ", services->rank, " has heard nothing from rank ", rank);
                    std::this_thread::sleep_for(deadline.pause());
                }
            }
    }

    c10::intrusive_ptr<c10d::Backend> gloo_;
    int interfaces_ = 1;
    char one_ = 1;
    std::vector<Peer> peers_;
    bool is_open_ = false;
    std::chrono::steady_clock::time_point probed_at_;
};

/* No exception may reach the library. */
template <class Function> tutti_status guarded(void *state, Function function) {
    auto *self = static_cast<GlooTransport *>(state);
    try {
        return function(*self);
    } catch (...) {
        return describe_failure(self->services);
    }
}

} // namespace

tutti_transport gloo_transport() {
    tutti_transport transport = {};
    transport.size = sizeof transport;
    transport.version = TUTTI_TRANSPORT_VERSION;
    transport.flags = TUTTI_TRANSPORT_SHORT_SENDS;
    transport.name = "gloo";
    transport.piece_bytes = longest_message;
    transport.open = [](void *, const tutti_services *services, void **state) {
        if (!(*state = new (std::nothrow) GlooTransport(services)))
            return services->error(TUTTI_ERR_NO_MEMORY, "could not allocate the transport gloo");
        return guarded(*state, [](GlooTransport &self) { return self.open(), TUTTI_OK; });
    };
    transport.advance = [](void *state, tutti_move *move) {
        return guarded(state, [=](GlooTransport &self) {
            return self.advance(*move) ? TUTTI_OK : TUTTI_IN_PROGRESS;
        });
    };
    transport.poll = [](void *state) {
        return guarded(state, [](GlooTransport &self) { return self.poll(), TUTTI_OK; });
    };
    transport.close = [](void *state) {
        guarded(state, [](GlooTransport &self) { return self.say_goodbye(), TUTTI_OK; });
        delete static_cast<GlooTransport *>(state);
    };
    return transport;
}

} // namespace tutti
