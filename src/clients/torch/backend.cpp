/* A process group's communicators, batches and end. */
#include "backend.hpp"

#include <pybind11/pybind11.h>

#include "error.hpp"

namespace tutti {

Backend::Backend(const c10::intrusive_ptr<c10d::Store> &store, int rank,
                 std::vector<uint64_t> global_ranks, std::chrono::milliseconds timeout,
                 const std::string &name, MpiJob mpi, const std::string &description,
                 std::shared_ptr<Communicator> host)
    : c10d::Backend(rank, static_cast<int>(global_ranks.size())),
      args_{store, "host", "group " + name + (description.empty() ? "" : ", " + description),
            rank,  size_,  group_timeout(timeout)},
      name_(name), global_ranks_(std::move(global_ranks)), mpi_(mpi),
      reported_(host ? host->reported() : std::make_shared<std::atomic<bool>>(false)),
      host_(host ? std::move(host)
                 : Communicator::open(create_host_comm(args_, mpi_), at::kCPU, reported_,
                                      args_.timeout)) {
    host_->set_global_ranks(global_ranks_);
}

/* Closing waits for the callbacks, which may need Python's lock. If one of those has dropped the
   group, its communicators stay until the process exits. */
Backend::~Backend() {
    if (Callbacks::is_in_job() || host_->is_inherited())
        return;
    PyThreadState *python =
        Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr;
    for (const auto &communicator : communicators())
        communicator->close(/*can_report=*/false);
    if (python)
        PyEval_RestoreThread(python);
}

c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
    auto options = c10::make_intrusive<GroupOptions>();
    options->timeout = host_->timeout();
    options->group_name = name_;
    options->global_ranks_in_group = global_ranks_;
    return options;
}

void Backend::setTimeout(std::chrono::milliseconds timeout) {
    timeout = group_timeout(timeout);
    for (const auto &communicator : communicators())
        communicator->set_timeout(timeout);
}

void Backend::addEphemeralTimeout(const std::chrono::milliseconds &extra) {
    ephemeral_ms_ += std::clamp<int64_t>(extra.count(), 0, no_limit.count());
}

/* As for new_group, only the members take part. */
c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store> &store,
                                                 const std::vector<int> &ranks,
                                                 const c10::intrusive_ptr<Options> &options) {
    auto place = std::find(ranks.begin(), ranks.end(), rank_);
    if (place == ranks.end())
        return nullptr;
    std::vector<uint64_t> global_ranks;
    for (int rank : ranks)
        global_ranks.push_back(global_ranks_.at(rank));
    return c10::make_intrusive<Backend>(store, static_cast<int>(place - ranks.begin()),
                                        std::move(global_ranks), options->timeout,
                                        options->group_name, mpi_);
}

void Backend::eagerConnectSingleDevice(at::Device device) {
    communicator_for(device, whole_group);
}

/* A pair that has made its own communicator keeps it, so that its sends stay in order. Both sides
   choose alike, since a creation blocks both until it ends. */
std::shared_ptr<Communicator> Backend::find_gpu_communicator(int peer) {
    std::lock_guard lock(list_mutex_);
    auto found = gpu_communicators_.find(gpu_communicators_.contains(peer) ? peer : whole_group);
    return found == gpu_communicators_.end() ? nullptr : found->second;
}

std::shared_ptr<Communicator> Backend::make_gpu_communicator(c10::Device device, int peer) {
    host_->raise_failure();
    std::lock_guard lock(create_mutex_);
    if (auto made = find_gpu_communicator(peer))
        return made;
    BootstrapArgs args = args_;
    args.key_prefix = "gpu";
    args.timeout = host_->timeout();
    args.name += " (CUDA)";
    std::vector<uint64_t> global_ranks = global_ranks_;
    args.check_failure = [&] { host_->raise_failure(); };
    if (peer != whole_group) {
        int low = std::min(rank_, peer), high = std::max(rank_, peer);
        args.key_prefix = c10::str("gpu-", low, "-", high);
        args.name = c10::str("pair of ranks ", low, ",", high, " of ", args.name);
        args.rank = rank_ == low ? 0 : 1;
        global_ranks = {global_ranks_[low], global_ranks_[high]};
        args.size = low == high ? 1 : 2;
    }
    /* A group that has been shut down refuses this, and so gets no new communicator. */
    host_->submit(Call(at::kCPU), nullptr);
    auto communicator =
        Communicator::open(create_gpu_comm(args, device.index()), device, reported_, args.timeout);
    communicator->set_global_ranks(std::move(global_ranks));
    std::lock_guard list_lock(list_mutex_);
    return gpu_communicators_[peer] = communicator;
}

/* A send or a receive cannot wait for the whole group to create a communicator, since only its peer
   may call. */
std::shared_ptr<Communicator> Backend::communicator_for(c10::Device device, int peer) {
    if (device.is_cpu())
        return host_;
    TORCH_CHECK_VALUE(device.is_cuda(), "Tutti takes CPU and CUDA tensors, and not ", device);
    std::shared_ptr<Communicator> communicator = find_gpu_communicator(peer);
    if (!communicator)
        communicator = make_gpu_communicator(device, size_ > 2 ? peer : whole_group);
    TORCH_CHECK_VALUE(communicator->device == device, "this rank of the group uses ",
                      communicator->device, ", but the tensor is on ", device,
                      "; make a group for each GPU");
    return communicator;
}

std::vector<std::shared_ptr<Communicator>> Backend::communicators() {
    std::lock_guard lock(list_mutex_);
    std::vector<std::shared_ptr<Communicator>> all = {host_};
    for (const auto &[peer, communicator] : gpu_communicators_)
        all.push_back(communicator);
    return all;
}

Backend::Batch *Backend::open_batch() {
    if (open_batches_ == 0)
        return nullptr;
    std::lock_guard lock(list_mutex_);
    auto found = batches_.find(std::this_thread::get_id());
    return found == batches_.end() ? nullptr : &found->second;
}

Backend::Batch Backend::take_batch() {
    std::lock_guard lock(list_mutex_);
    auto node = batches_.extract(std::this_thread::get_id());
    open_batches_ = batches_.size();
    return node ? std::move(node.mapped()) : Batch();
}

void Backend::Batch::add(Call call) {
    if (!transfers)
        transfers.emplace(call.device).queue.kind = Queue::batches;
    TORCH_CHECK_VALUE(call.device == transfers->device, "a batch's tensors must be on one device, ",
                      "but these are on ", transfers->device, " and ", call.device);
    if (call.queue.kind != Queue::collectives) {
        transfers->append(std::move(call));
        return;
    }
    if (collectives.empty() || call.stages_memory_of(collectives.back()))
        collectives.emplace_back(call.device);
    collectives.back().append(std::move(call));
}

/* A barrier on the GPU must also follow the host's queued collectives. */
void Backend::launch(Work &work, Call &&call) {
    std::shared_ptr<Communicator> communicator = communicator_for(call.device, call.queue.peer);
    if (call.blocks_host && communicator != host_ && !host_->is_inherited() && !host_->is_idle()) {
        auto on_host = c10::make_intrusive<Work>(rank_, c10d::OpType::BARRIER, nullptr);
        on_host->start(host_, Call(at::kCPU));
        work.follow(std::move(on_host));
    }
    work.start(std::move(communicator), std::move(call));
}

std::shared_ptr<FlightEntry> Backend::record(const char *title, const Call &call) const {
    auto entry = std::make_shared<FlightEntry>();
    entry->is_transfer = call.queue.kind != Queue::collectives;
    entry->title = !entry->is_transfer || call.queue.peer < 0
                       ? title
                       : c10::str(title, " ", rank_, call.queue.kind == Queue::sends ? "->" : "<-",
                                  call.queue.peer);
    entry->group = name_;
    entry->description = getGroupDesc();
    entry->ranks = global_ranks_;
    entry->collectives = collectives_;
    entry->transfers = transfers_;
    entry->timeout_ms = (call.has_timeout() ? call.timeout : host_->timeout()).count();
    entry->inputs = FlightEntry::Shapes(call.shown_inputs());
    entry->outputs = FlightEntry::Shapes(call.results.empty() ? call.shown_inputs() : call.results);
    flight_recorder_add(entry);
    return entry;
}

/* A blocking call on the host has ended when this returns. As with NCCL it then gives no work,
   which spares Python an object and a wait. */
Backend::WorkPtr Backend::start(c10d::OpType type, const char *title, Call &&call) {
    bool is_collective = call.queue.kind == Queue::collectives;
    uint64_t number = ++(is_collective ? collectives_ : transfers_);
    if (is_collective && ephemeral_ms_ > 0)
        call.timeout = std::max(
            call.timeout, host_->timeout() + std::chrono::milliseconds(ephemeral_ms_.exchange(0)));
    Batch *batch = open_batch();
    auto work = batch ? batch->work : c10::make_intrusive<Work>(rank_, type, title, &call);
    work->number = number;
    if (flight_recorder_is_on())
        work->flight_entries.push_back(record(title, call));
    bool ends_here = !batch && !call.is_async && call.device.is_cpu();
    batch ? batch->add(std::move(call)) : launch(*work, std::move(call));
    return ends_here ? nullptr : std::move(work);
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
        batch.work->end(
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
    std::lock_guard lock(list_mutex_);
    batches_[std::this_thread::get_id()].work = std::move(work);
    open_batches_ = batches_.size();
}

/* The batch's work is that of its last group, which follows the others. */
Backend::WorkPtr Backend::endCoalescing() {
    Batch batch = take_batch();
    TORCH_CHECK(batch.work, "this thread has started no batch");
    if (batch.refusal) {
        batch.work->end(batch.refusal);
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
    for (const auto &communicator : communicators())
        if (communicator->failure())
            return c10d::ErrorType::COMM_ERROR;
    return c10d::ErrorType::SUCCESS;
}

void Backend::abort() {
    *reported_ = true;
    for (const auto &communicator : communicators())
        communicator->abort();
}

void Backend::shutdown() {
    std::string unreported;
    for (const auto &communicator : communicators())
        unreported += communicator->close();
    if (!unreported.empty())
        C10_THROW_ERROR(DistBackendError, unreported);
}

} // namespace tutti
