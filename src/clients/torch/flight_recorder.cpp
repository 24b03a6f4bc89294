/* Keeps the process's latest entries, and gives them to Python. */
#include "flight_recorder.hpp"

#include <deque>
#include <mutex>

#include <pthread.h>

#include <c10/util/ApproximateClock.h>
#include <c10/util/thread_name.h>
#include <pybind11/stl.h>

namespace tutti {
namespace {

struct FlightRecorder {
    std::atomic<size_t> capacity = 0;
    std::mutex mutex;
    std::deque<std::shared_ptr<FlightEntry>> entries;
    uint64_t added = 0;
};

/* Never destroyed, since threads may outlive the statics. A forked child starts a new one. */
FlightRecorder *recorder = new FlightRecorder;
[[maybe_unused]] const int renews_recorder =
    pthread_atfork(nullptr, nullptr, [] { recorder = new FlightRecorder; });

pybind11::list frames_of(torch::CapturedTraceback *traceback) {
    using namespace pybind11::literals;
    torch::SymbolizedTracebacks found = torch::symbolize({traceback});
    pybind11::list frames;
    for (uint64_t index : found.tracebacks.at(0)) {
        const auto &frame = found.all_frames.at(index);
        frames.append(pybind11::dict("name"_a = frame.funcname, "filename"_a = frame.filename,
                                     "line"_a = frame.lineno));
    }
    return frames;
}

pybind11::dict dict_of(const FlightEntry &entry) {
    using namespace pybind11::literals;
    bool is_retired = entry.is_retired;
    int64_t completed_ns = entry.completed_ns;
    return pybind11::dict(
        "record_id"_a = entry.number, "profiling_name"_a = entry.title,
        "process_group"_a = std::pair(entry.group, entry.description), "ranks"_a = entry.ranks,
        "collective_seq_id"_a = entry.collectives, "p2p_seq_id"_a = entry.transfers,
        "op_id"_a = entry.collectives + entry.transfers, "is_p2p"_a = entry.is_transfer,
        "input_sizes"_a = entry.inputs.sizes, "input_dtypes"_a = entry.inputs.types,
        "output_sizes"_a = entry.outputs.sizes, "output_dtypes"_a = entry.outputs.types,
        "thread_id"_a = std::to_string(entry.thread), "thread_name"_a = entry.thread_name,
        "timeout_ms"_a = entry.timeout_ms, "time_created_ns"_a = entry.created_ns,
        "time_discovered_started_ns"_a = pybind11::none(),
        "time_discovered_completed_ns"_a =
            completed_ns ? std::optional(completed_ns) : std::nullopt,
        "state"_a = completed_ns ? "completed" : "scheduled", "retired"_a = is_retired);
}

} // namespace

FlightEntry::Shapes::Shapes(const Tensors &tensors) {
    for (const at::Tensor &tensor : tensors) {
        sizes.push_back(tensor.sizes().vec());
        types.emplace_back(c10::toString(tensor.scalar_type()));
    }
}

void FlightEntry::retire(bool has_completed) {
    completed_ns = has_completed ? c10::getTime() : 0;
    is_retired = true;
}

void flight_recorder_keep(size_t entries) {
    recorder->capacity = entries;
}

bool flight_recorder_is_on() {
    return recorder->capacity > 0;
}

void flight_recorder_add(const std::shared_ptr<FlightEntry> &entry) {
    entry->traceback =
        torch::CapturedTraceback::gather(/*python=*/true, /*script=*/false, /*cpp=*/false);
    entry->thread = pthread_self();
    entry->thread_name = c10::getThreadName();
    entry->created_ns = c10::getTime();
    std::lock_guard lock(recorder->mutex);
    entry->number = recorder->added++;
    recorder->entries.push_back(entry);
    while (recorder->entries.size() > recorder->capacity)
        recorder->entries.pop_front();
}

pybind11::list flight_recorder_entries(bool with_frames) {
    std::unique_lock lock(recorder->mutex);
    auto entries = recorder->entries;
    lock.unlock();
    pybind11::list list;
    for (const auto &entry : entries) {
        pybind11::dict described = dict_of(*entry);
        if (with_frames)
            described["frames"] = frames_of(entry->traceback.get());
        list.append(described);
    }
    return list;
}

} // namespace tutti
