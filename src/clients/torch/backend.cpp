/* A process group's communicators, batches and end. */
#include "backend.hpp"

#include <pybind11/pybind11.h>

#include "error.hpp"

namespace tutti {
namespace {

/* Zero is PyTorch's "no timeout", and timedelta.max overflows to a negative one on its way here. */
std::chrono::milliseconds limit_of(std::chrono::milliseconds timeout) {
    return timeout.count() > 0 ? timeout : std::chrono::milliseconds::max();
}

} // namespace

Backend::Backend(const c10::intrusive_ptr<c10d::Store> &store, int rank, int size,
                 std::chrono::milliseconds timeout, const std::string &name, MpiJob mpi)
    : c10d::Backend(rank, size), meeting_{store, "host", "group " + name,
                                          rank,  size,   limit_of(timeout)},
      mpi_(mpi),
      host_(Channel::open(meet_on_host(meeting_, mpi_), at::kCPU, told_, meeting_.timeout)) {}

/* Closing waits for the callbacks, which may need Python's lock. If one of those has dropped the
   group, its channels stay until the process exits. */
Backend::~Backend() {
    if (Callbacks::is_in_job() || host_->is_inherited())
        return;
    PyThreadState *python =
        Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr;
    for (const auto &channel : channels())
        channel->close(/*can_tell=*/false);
    if (python)
        PyEval_RestoreThread(python);
}

c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
    return c10::make_intrusive<Options>(getBackendName(), meeting_.timeout);
}

/* As for new_group, only the members meet. */
c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store> &store,
                                                 const std::vector<int> &ranks,
                                                 const c10::intrusive_ptr<Options> &options) {
    auto place = std::find(ranks.begin(), ranks.end(), rank_);
    if (place == ranks.end())
        return nullptr;
    return c10::make_intrusive<Backend>(store, static_cast<int>(place - ranks.begin()),
                                        static_cast<int>(ranks.size()), options->timeout,
                                        options->group_name, mpi_);
}

void Backend::eagerConnectSingleDevice(at::Device device) {
    channel_for(device, whole_group);
}

/* A pair that has met alone keeps its communicator, so that its sends stay in order. Both sides
   choose alike, since each creation holds both until it ends. */
std::shared_ptr<Channel> Backend::find_gpu_channel(int peer) {
    std::lock_guard lock(listing_);
    auto found = gpu_channels_.find(gpu_channels_.contains(peer) ? peer : whole_group);
    return found == gpu_channels_.end() ? nullptr : found->second;
}

std::shared_ptr<Channel> Backend::make_gpu_channel(c10::Device device, int peer) {
    host_->raise_failure();
    std::lock_guard lock(making_);
    if (auto made = find_gpu_channel(peer))
        return made;
    Meeting meeting = meeting_;
    meeting.topic = "gpu";
    meeting.name += " (CUDA)";
    meeting.watch = [&] { host_->raise_failure(); };
    if (peer != whole_group) {
        int low = std::min(rank_, peer), high = std::max(rank_, peer);
        meeting.topic = c10::str("gpu-", low, "-", high);
        meeting.name = c10::str("pair of ranks ", low, ",", high, " of ", meeting.name);
        meeting.rank = rank_ == low ? 0 : 1;
        meeting.size = low == high ? 1 : 2;
    }
    /* A group that has been shut down refuses this, and so gets no new communicator. */
    host_->submit(Call(at::kCPU), nullptr);
    auto channel =
        Channel::open(meet_on_gpu(meeting, device.index()), device, told_, meeting_.timeout);
    std::lock_guard listing(listing_);
    return gpu_channels_[peer] = channel;
}

/* A send or a receive cannot wait for the whole group to meet, since only its peer may come. */
std::shared_ptr<Channel> Backend::channel_for(c10::Device device, int peer) {
    if (device.is_cpu())
        return host_;
    TORCH_CHECK_VALUE(device.is_cuda(), "Tutti takes CPU and CUDA tensors, and not ", device);
    std::shared_ptr<Channel> channel = find_gpu_channel(peer);
    if (!channel)
        channel = make_gpu_channel(device, size_ > 2 ? peer : whole_group);
    TORCH_CHECK_VALUE(channel->device == device, "this rank of the group uses ", channel->device,
                      ", but the tensor is on ", device, "; make a group for each GPU");
    return channel;
}

std::vector<std::shared_ptr<Channel>> Backend::channels() {
    std::lock_guard lock(listing_);
    std::vector<std::shared_ptr<Channel>> all = {host_};
    for (const auto &[peer, channel] : gpu_channels_)
        all.push_back(channel);
    return all;
}

Backend::Batch *Backend::open_batch() {
    std::lock_guard lock(listing_);
    auto found = batches_.find(std::this_thread::get_id());
    return found == batches_.end() ? nullptr : &found->second;
}

Backend::Batch Backend::take_batch() {
    std::lock_guard lock(listing_);
    auto node = batches_.extract(std::this_thread::get_id());
    return node ? std::move(node.mapped()) : Batch();
}

void Backend::Batch::add(Call call) {
    if (!transfers)
        transfers.emplace(call.device).lane.kind = Lane::batches;
    TORCH_CHECK_VALUE(call.device == transfers->device, "a batch's tensors must be on one device, ",
                      "but these are on ", transfers->device, " and ", call.device);
    if (call.lane.kind != Lane::collectives) {
        transfers->append(std::move(call));
        return;
    }
    if (collectives.empty() || call.stages_memory_of(collectives.back()))
        collectives.emplace_back(call.device);
    collectives.back().append(std::move(call));
}

/* A barrier on the GPU must also follow the host's queued collectives. */
void Backend::launch(Work &work, Call &&call) {
    std::shared_ptr<Channel> channel = channel_for(call.device, call.lane.peer);
    if (call.blocks_host && channel != host_ && !host_->is_inherited() && !host_->is_idle()) {
        auto on_host = c10::make_intrusive<Work>(rank_, c10d::OpType::BARRIER, nullptr);
        on_host->start(host_, Call(at::kCPU));
        work.follow(std::move(on_host));
    }
    work.start(std::move(channel), std::move(call));
}

Backend::WorkPtr Backend::start(c10d::OpType type, const char *title, Call &&call) {
    started_ += call.lane.kind == Lane::collectives;
    if (Batch *batch = open_batch()) {
        batch->add(std::move(call));
        return batch->work;
    }
    auto work = c10::make_intrusive<Work>(rank_, type, title);
    launch(*work, std::move(call));
    return work;
}

/* A caller that opens a batch itself would not end it after an exception. So a refusal waits for
   the batch's end. */
Backend::WorkPtr Backend::refuse() {
    Batch *batch = open_batch();
    if (!batch)
        throw;
    if (!batch->refusal)
        batch->refusal = std::current_exception();
    return batch->work;
}

void Backend::cancel_batch() {
    if (Batch batch = take_batch(); batch.work)
        batch.work->drop(
            error_of(TUTTI_ERR_USAGE, "this call has not run, since its batch never ended"));
}

void Backend::startCoalescing() {
    Batch *open = open_batch();
    bool drops_calls = open && open->transfers;
    cancel_batch();
    if (drops_calls)
        raise_error(TUTTI_ERR_USAGE,
                    "this thread's last batch never ended, so its calls have not run");
    auto work = c10::make_intrusive<Work>(rank_, c10d::OpType::COALESCED, "tutti:coalesced");
    std::lock_guard lock(listing_);
    batches_[std::this_thread::get_id()].work = std::move(work);
}

/* The batch's work is that of its last group, which follows the others. */
Backend::WorkPtr Backend::endCoalescing() {
    Batch batch = take_batch();
    TORCH_CHECK(batch.work, "this thread has started no batch");
    if (batch.refusal) {
        batch.work->drop(batch.refusal);
        std::rethrow_exception(batch.refusal);
    }
    Call last = std::move(batch.transfers).value_or(Call(at::kCPU));
    for (Call &group : batch.collectives) {
        if (&group == &batch.collectives.back()) {
            last.append(std::move(group));
            break;
        }
        last.results.insert(last.results.end(), group.results.begin(), group.results.end());
        last.blocks_host |= group.blocks_host;
        launch(*c10::make_intrusive<Work>(rank_, c10d::OpType::COALESCED, nullptr),
               std::move(group));
    }
    last.is_async = !last.steps.empty();
    launch(*batch.work, std::move(last));
    return batch.work;
}

c10d::ErrorType Backend::getError() {
    for (const auto &channel : channels())
        if (channel->failure())
            return c10d::ErrorType::COMM_ERROR;
    return c10d::ErrorType::SUCCESS;
}

void Backend::abort() {
    *told_ = true;
    for (const auto &channel : channels())
        channel->abort();
}

void Backend::shutdown() {
    std::string untold;
    for (const auto &channel : channels())
        untold += channel->close();
    if (!untold.empty())
        C10_THROW_ERROR(DistBackendError, untold);
}

} // namespace tutti
