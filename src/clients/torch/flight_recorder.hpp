/* The latest calls, for PyTorch's flight recorder. Older versions keep their recorder to their own
   backends, so _flight_recorder.py adds these entries to their dumps. */
#pragma once

#include <atomic>
#include <memory>

#include <pybind11/pytypes.h>
#include <torch/csrc/profiler/combined_traceback.h>

#include "call.hpp"

namespace tutti {

struct FlightEntry {
    struct Shapes {
        explicit Shapes(const Tensors &tensors = {});

        std::vector<std::vector<int64_t>> sizes;
        std::vector<std::string> types;
    };

    /* A GPU's call retires when it is queued, since nothing watches for its end. */
    void retire(bool has_completed);

    std::string title, group, description;
    std::vector<uint64_t> ranks;
    uint64_t collectives = 0, transfers = 0; /* the group's, this one included */
    bool is_transfer = false;
    int64_t timeout_ms = 0;
    Shapes inputs, outputs;

    /* The recorder fills in the rest. */
    uint64_t number = 0, thread = 0;
    std::string thread_name;
    std::shared_ptr<torch::CapturedTraceback> traceback;
    int64_t created_ns = 0;
    std::atomic<int64_t> completed_ns = 0;
    std::atomic<bool> is_retired = false;
};

/* It keeps none at first. */
void flight_recorder_keep(size_t entries);
bool flight_recorder_is_on();
void flight_recorder_add(const std::shared_ptr<FlightEntry> &entry);
/* In PyTorch's format, plus each group's "ranks". */
pybind11::list flight_recorder_entries(bool with_frames);

} // namespace tutti
