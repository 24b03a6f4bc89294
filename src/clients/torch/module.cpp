/* The Python extension, tutti_torch._backend. */
#include <pybind11/chrono.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "backend.hpp"

/* NOLINTNEXTLINE: as PyTorch declares it, in a header that takes long to compile. */
PYBIND11_DECLARE_HOLDER_TYPE(T, c10::intrusive_ptr<T>, true)

namespace {

namespace py = pybind11;

c10::intrusive_ptr<tutti::Backend>
create(const c10::intrusive_ptr<c10d::Store> &store, int rank,
       const std::vector<uint64_t> &global_ranks, int64_t timeout_ms, const std::string &name,
       uintptr_t mpi_connect, int mpi_rank, const std::string &description,
       const std::optional<std::shared_ptr<tutti::Communicator>> &host) {
    py::gil_scoped_release unlocked;
    tutti::MpiJob mpi = {reinterpret_cast<tutti::MpiJob::Connect>(mpi_connect), mpi_rank};
    return c10::make_intrusive<tutti::Backend>(store, rank, global_ranks,
                                               std::chrono::milliseconds(timeout_ms), name, mpi,
                                               description, host.value_or(nullptr));
}

std::string close_all(bool aborts) {
    py::gil_scoped_release unlocked;
    return tutti::Communicator::close_all(aborts);
}

} // namespace

/* PyTorch expects the last two members of any backend that can split. */
PYBIND11_MODULE(_backend, module) {
    using tutti::Communicator, tutti::GroupOptions;
    const py::call_guard<py::gil_scoped_release> unlocked;
    py::class_<Communicator, std::shared_ptr<Communicator>>(module, "Communicator")
        .def_readonly("rank", &Communicator::rank)
        .def("shrink", &Communicator::shrink, unlocked)
        .def("allgather", &Communicator::allgather, unlocked)
        .def(
            "close", [](Communicator &self) { self.close(/*can_report=*/false); }, unlocked);
    py::class_<GroupOptions, c10d::Backend::Options, c10::intrusive_ptr<GroupOptions>>(module,
                                                                                       "Options")
        .def("__copy__", &GroupOptions::clone)
        .def("__deepcopy__",
             [](const GroupOptions &self, const py::dict &) { return self.clone(); });
    py::class_<tutti::Backend, c10d::Backend, c10::intrusive_ptr<tutti::Backend>>(module, "Backend")
        .def("cancel_batch", &tutti::Backend::cancel_batch)
        .def("shrink_host", &tutti::Backend::shrink_host, unlocked)
        .def("grow_host", &tutti::Backend::grow_host, unlocked)
        .def("has_failed",
             [](tutti::Backend &self) { return self.getError() != c10d::ErrorType::SUCCESS; })
        .def("perform_nocolor_split", [](const py::object &, const py::object &) {})
        .def_property_readonly("options", &tutti::Backend::getBackendOptions);
    module.def("create", create);
    module.def("make_id", [] { return py::bytes(tutti::make_id()); });
    module.def("join", Communicator::join, unlocked);
    module.def("blames", Communicator::blames, unlocked);
    module.def("close_all", close_all);
    module.def("keep_flight_entries", tutti::flight_recorder_keep);
    module.def("flight_entries", tutti::flight_recorder_entries);
}
