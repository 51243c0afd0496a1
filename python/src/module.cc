// libpager._core. The package's public classes wrap these; _core.pyi gives their types.

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/src/binding.h"
#include "python/src/model.h"
#include "python/src/pager.h"
#include "python/src/plan.h"

namespace libpager::python {
namespace {

using namespace nb::literals;

uint64_t ParseSize(const std::string& text, uint64_t whole) {
  uint64_t bytes = 0;
  Check(pager_parse_size(text.c_str(), whole, &bytes));
  return bytes;
}

void Define(nb::module_& module) {
  // A model that is alive when the interpreter exits is no fault.
  nb::set_leak_warnings(false);

  module.attr("NO_PINNING") = PAGER_NO_PINNING;
  module.attr("BUDGET_AUTO") = PAGER_BUDGET_AUTO;
  module.attr("PIN_ROWS") = PAGER_PIN_ROWS;
  module.attr("PIN_WRITE") = PAGER_PIN_WRITE;
  module.attr("TENSOR_TABLE") = PAGER_TENSOR_TABLE;
  module.attr("TENSOR_ROUTED") = PAGER_TENSOR_ROUTED;
  module.attr("MOST_EXPERTS") = PAGER_MOST_EXPERTS;
  module.attr("MOST_PARTS") = PAGER_MOST_PARTS;
  module.def("version", pager_version);
  module.def("parse_size", ParseSize, "text"_a, "whole"_a);
  module.def("empty_stats", [](const char* device) { return ToDict(device, {}); }, "device"_a);

  nb::class_<Model>(module, "Model")
      .def(nb::init<>())
      .def(nb::init<const nb::bytes&>(), "path"_a)
      .def("add_tensor", &Model::AddTensor, "name"_a, "weight"_a, "dtype"_a, "shape"_a, "size"_a,
           "path"_a, "offset"_a, "flags"_a, "continues"_a = false)
      .def("tensors", &Model::Tensors)
      .def("places", &Model::Places)
      .def("warnings", &Model::Warnings)
      .def("check_files", &Model::CheckFiles)
      .def_prop_ro("size", [](const Model& model) { return model.Info().bytes; });

  nb::class_<Pager>(module, "Pager")
      .def(nb::init<const std::string&, uint64_t, uint64_t, const std::string&, uint64_t>(),
           "device"_a, "budget"_a, "pinning_budget"_a, "memory_path"_a, "host_budget"_a)
      .def("set_budget", &Pager::SetBudget, "budget"_a)
      .def("set_headroom", &Pager::SetHeadroom, "headroom"_a)
      .def("set_default", &Pager::SetDefault)
      .def("stats", &Pager::Stats)
      .def_prop_ro("device", &Pager::Device)
      .def_prop_ro("memory_path", &Pager::MemoryPath);

  nb::class_<Vbar>(module, "Vbar")
      .def(nb::init<nb::handle_t<Pager>, const Model&, nb::object>(), "pager"_a, "model"_a,
           "current_stream"_a.none())
      .def("set_priority", &Vbar::SetPriority, "priority"_a)
      .def("set_rows", &Vbar::SetRows, "weight"_a, "rows"_a)
      .def("set_edit", &Vbar::SetEdit, "tensors"_a, "edit"_a)
      .def("revert", &Vbar::Revert, "tensors"_a)
      .def("load", &Vbar::Load)
      .def("unload", &Vbar::Unload)
      .def("check_files", &Vbar::CheckFiles)
      .def("open_experts", &Vbar::OpenExperts, "layers"_a, "experts"_a, "routed"_a, "ranges"_a,
           "banks"_a)
      .def("close_experts", &Vbar::CloseExperts)
      .def("expert_stats", &Vbar::ExpertStats)
      .def("stats", &Vbar::Stats);

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<nb::handle_t<Vbar>>(), "vbar"_a)
      .def("end_capture", &Graph::EndCapture);

  DefineBinding(module);
  DefinePlanner(module);
}

}  // namespace
}  // namespace libpager::python

NB_MODULE(_core, module) { libpager::python::Define(module); }
