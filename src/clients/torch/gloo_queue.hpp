/* A queue of moves between two ranks, over Gloo's send and recv.

   Gloo's work can be waited for, but not polled, and a send waits until its receive is posted. So a
   receiver always has a ring of receives posted, and finds a message by its trailer, which arrives
   last. Only then does it wait for the work. A sender copies into a ring of its own, and reuses
   a part of that whenever the receiver acknowledges as much. Gloo never sees the caller's memory.
 */
#pragma once

#include <array>
#include <cstdlib>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <tutti/transport.h>

namespace tutti {

using GlooWork = c10::intrusive_ptr<c10d::Work>;

/* Long enough never to pass: Gloo's timeout would close all connections. */
constexpr std::chrono::years gloo_timeout{100};

/* The connection to one peer. Once that has closed, these give null. */
struct GlooConnection {
    enum Purpose { data = 0, acks = TUTTI_CHANNELS, probe = 2 * TUTTI_CHANNELS, goodbyes };
    enum Operation { send, recv, recv_from_any };

    c10d::Backend *gloo;
    int peer;
    int interface, interfaces; /* Gloo chooses one by the tag's remainder */

    GlooWork post(Operation operation, int purpose, void *memory, size_t bytes) const;
};

/* A byte that Gloo's thread sets. */
struct GlooFlag {
    char byte = 0;
    GlooWork work;

    bool is_set() {
        return std::atomic_ref(byte).load(std::memory_order_acquire);
    }
};

class GlooQueue {
  public:
    /* Both ends give the same `secret` and `message_bytes`. Gloo keeps pointers into it. */
    GlooQueue(const GlooConnection &connection, int channel, bool sends, uint64_t secret,
              size_t message_bytes);
    GlooQueue(const GlooQueue &) = delete;

    /* It never waits. True if the move has ended. */
    bool advance(tutti_move &move);

  private:
    /* At least 8 are free when all has been received, as on one node. */
    enum { slots = 12, acked_slots = 4 };

    struct Header {
        uint32_t bytes, ends_move;
    };
    using Trailer = uint64_t; /* the secret plus the message's number */

    size_t slot_bytes() const;
    char *slot_of(uint64_t message) const;
    void post_receive(uint64_t message);
    void post_ack(uint64_t ack);
    bool has_room();
    bool has_arrived() const;
    bool send(tutti_move &move);
    bool receive(tutti_move &move);

    const GlooConnection connection_;
    const int channel_;
    const bool sends_;
    const uint64_t secret_;
    const size_t message_bytes_;
    const std::unique_ptr<char, decltype(&free)> ring_; /* it outlasts the works */
    std::array<GlooWork, slots> works_;
    std::array<GlooFlag, slots / acked_slots> acks_;
    uint64_t moved_ = 0, acked_ = 0; /* messages, and acks that the sender has seen */
};

} // namespace tutti
