/* A communicator's failure as data, and its successors. _shrink.py makes a group of one. */
#include <tutti/collectives.h>
#include <tutti/failure.h>

#include "backend.hpp"
#include "error.hpp"

namespace tutti {

std::optional<Blame> Communicator::blame() {
    std::lock_guard lock(status_mutex_);
    tutti_failure failure = TUTTI_FAILURE_INIT;
    if (!comm_ || tutti_comm_failure(comm_, &failure) != TUTTI_OK || failure.status == TUTTI_OK)
        return std::nullopt;
    std::vector<uint64_t> ranks;
    for (int i = 0; i < failure.rank_count && !global_ranks_.empty(); i++)
        ranks.push_back(global_ranks_[failure.ranks[i]]);
    std::ranges::sort(ranks);
    return Blame{failure.reason, ranks};
}

void Communicator::set_global_ranks(std::vector<uint64_t> ranks) {
    std::lock_guard lock(status_mutex_);
    global_ranks_ = std::move(ranks);
}

std::shared_ptr<Communicator> Communicator::shrink(const std::vector<int> &exclude) {
    if (is_inherited())
        raise_failure();
    std::lock_guard lock(submit_mutex_);
    check_open();
    tutti_comm *successor = nullptr;
    check(tutti_comm_shrink(comm_, exclude.data(), static_cast<int>(exclude.size()), nullptr,
                            &successor));
    TORCH_CHECK(successor, "a rank that is excluded must not take part in the shrink");
    return open(successor, device, std::make_shared<std::atomic<bool>>(false), timeout());
}

std::shared_ptr<Communicator> Communicator::grow(const std::string &id, int size,
                                                 std::chrono::milliseconds wait) {
    if (is_inherited())
        raise_failure();
    std::lock_guard lock(submit_mutex_);
    check_open();
    return open(grow_host_comm(comm_, id, size, wait), device,
                std::make_shared<std::atomic<bool>>(false), timeout());
}

std::shared_ptr<Communicator> Communicator::join(const std::string &id, int rank, int size,
                                                 std::chrono::milliseconds wait,
                                                 std::chrono::milliseconds timeout) {
    return open(join_host_comm(id, rank, size, wait), at::kCPU,
                std::make_shared<std::atomic<bool>>(false), group_timeout(timeout));
}

std::vector<std::string> Communicator::allgather(const std::string &mine) {
    std::lock_guard lock(submit_mutex_);
    check_open();
    std::vector<size_t> lengths(tutti_comm_size(comm_));
    size_t length = mine.size();
    check_submitted(
        tutti_allgather(comm_, &length, lengths.data(), sizeof length, TUTTI_U8, nullptr));
    std::string joined(std::reduce(lengths.begin(), lengths.end()), '\0');
    check_submitted(tutti_allgatherv(comm_, mine.data(), joined.data(), lengths.data(), nullptr,
                                     TUTTI_U8, nullptr));
    std::vector<std::string> all;
    for (size_t rank = 0, start = 0; rank < lengths.size(); start += lengths[rank++])
        all.push_back(joined.substr(start, lengths[rank]));
    return all;
}

} // namespace tutti
