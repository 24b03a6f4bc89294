/* Frames moves as Gloo's messages, and keeps the sender within the receiver's ring. */
#include "gloo_queue.hpp"

#include <cstring>

#include <ATen/ops/from_blob.h>
#include <ATen/record_function.h>

namespace tutti {

/* A receive that stays posted must not be part of a profile, which it may outlast. */
GlooWork GlooConnection::post(Operation operation, int purpose, void *memory, size_t bytes) const {
    at::DisableRecordFunctionGuard unprofiled;
    std::vector<at::Tensor> tensors = {
        at::from_blob(memory, {static_cast<int64_t>(bytes)}, at::kByte)};
    int tag = purpose * interfaces + interface;
    try {
        return operation == send   ? gloo->send(tensors, peer, tag)
               : operation == recv ? gloo->recv(tensors, peer, tag)
                                   : gloo->recvAnysource(tensors, tag);
    } catch (const std::runtime_error &) {
        return nullptr;
    }
}

/* The pages of a ring that is never used stay untouched. */
GlooQueue::GlooQueue(const GlooConnection &connection, int channel, bool sends, uint64_t secret,
                     size_t message_bytes)
    : connection_(connection), channel_(channel), sends_(sends), secret_(secret),
      message_bytes_(message_bytes), ring_(static_cast<char *>(calloc(slots, slot_bytes())), free) {
    if (!ring_)
        throw std::bad_alloc();
    for (uint64_t ack = 0; sends && ack < acks_.size(); ack++)
        post_ack(ack);
    for (uint64_t message = 0; !sends && message < slots; message++)
        post_receive(message);
}

size_t GlooQueue::slot_bytes() const {
    return sizeof(Header) + message_bytes_ + sizeof(Trailer);
}

char *GlooQueue::slot_of(uint64_t message) const {
    return ring_.get() + message % slots * slot_bytes();
}

void GlooQueue::post_receive(uint64_t message) {
    works_[message % slots] = connection_.post(
        GlooConnection::recv, GlooConnection::data + channel_, slot_of(message), slot_bytes());
}

/* At either end. The ack that had its place has arrived, or the sender would not have got here. */
void GlooQueue::post_ack(uint64_t ack) {
    GlooFlag &flag = acks_[ack % acks_.size()];
    flag.work = nullptr;
    flag.byte = !sends_;
    flag.work = connection_.post(sends_ ? GlooConnection::recv : GlooConnection::send,
                                 GlooConnection::acks + channel_, &flag.byte, 1);
}

bool GlooQueue::has_room() {
    if (moved_ < acked_ * acked_slots + slots)
        return true;
    GlooFlag &flag = acks_[acked_ % acks_.size()];
    if (!flag.is_set())
        return false;
    flag.work->wait(gloo_timeout);
    post_ack(acked_++ + acks_.size());
    return true;
}

/* The kernel may be writing the slot. An old or a torn header leads to no valid trailer. */
bool GlooQueue::has_arrived() const {
    const char *slot = slot_of(moved_);
    size_t bytes = reinterpret_cast<const volatile Header *>(slot)->bytes;
    Trailer trailer;
    std::atomic_thread_fence(std::memory_order_acquire);
    std::memcpy(&trailer, slot + sizeof(Header) + std::min(bytes, message_bytes_), sizeof trailer);
    return trailer == secret_ + moved_;
}

bool GlooQueue::send(tutti_move &move) {
    while (move.own.count < move.bytes) {
        if (!has_room())
            return false;
        char *slot = slot_of(moved_);
        size_t rest = move.bytes - move.own.count, bytes = std::min(rest, message_bytes_);
        Header header = {static_cast<uint32_t>(bytes), bytes == rest};
        Trailer trailer = secret_ + moved_;
        std::memcpy(slot, &header, sizeof header);
        std::memcpy(slot + sizeof header, static_cast<char *>(move.data) + move.own.count, bytes);
        std::memcpy(slot + sizeof header + bytes, &trailer, sizeof trailer);
        works_[moved_++ % slots] =
            connection_.post(GlooConnection::send, GlooConnection::data + channel_, slot,
                             sizeof header + bytes + sizeof trailer);
        move.own.count += bytes;
    }
    return true;
}

bool GlooQueue::receive(tutti_move &move) {
    for (Header header = {}; !header.ends_move; move.own.count += header.bytes) {
        if (!has_arrived())
            return false;
        const char *slot = slot_of(moved_);
        works_[moved_ % slots]->wait(gloo_timeout);
        std::memcpy(&header, slot, sizeof header);
        TORCH_CHECK(header.bytes <= std::min(message_bytes_, move.bytes - move.own.count),
                    "a message from rank ", connection_.peer, " is too long");
        std::memcpy(static_cast<char *>(move.data) + move.own.count, slot + sizeof header,
                    header.bytes);
        post_receive(moved_++ + slots);
        if (moved_ % acked_slots == 0)
            post_ack(moved_ / acked_slots - 1);
    }
    return true;
}

bool GlooQueue::advance(tutti_move &move) {
    return sends_ ? send(move) : receive(move);
}

} // namespace tutti
