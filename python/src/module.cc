// libpager._core. The package's public classes wrap these; _core.pyi gives their types.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/src/dlpack.h"
#include "python/src/fast_path.h"
#include "python/src/leases.h"
#include "python/src/model.h"
#include "python/src/operand.h"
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

nb::object CallPinned(const nb::callable& function,
                      const std::vector<std::pair<Operand*, bool>>& reads, bool rows) {
  Leases leases;
  for (const auto& [operand, requires_grad] : reads) leases.Add(*operand);
  leases.Pin(rows ? PAGER_PIN_ROWS : 0);
  nb::list tensors;
  for (size_t read = 0; read < reads.size(); ++read) {
    tensors.append(leases.Resolve(read, reads[read].second));
  }
  nb::object result = function(tensors);
  leases.Unpin();
  return result;
}

void Define(nb::module_& module) {
  // A model that is alive when the interpreter exits is no fault.
  nb::set_leak_warnings(false);

  module.attr("NO_PINNING") = PAGER_NO_PINNING;
  module.def("version", pager_version);
  module.def("parse_size", ParseSize, "text"_a, "whole"_a);
  module.def("bytes_capsule", BytesCapsule, "address"_a, "size"_a, "cuda_index"_a.none());
  module.def("call_pinned", CallPinned, "function"_a, "reads"_a, "rows"_a = false);
  module.def("make_torch_function", MakeTorchFunction, "torch"_a, "consumers"_a);

  nb::class_<Model>(module, "Model")
      .def(nb::init<>())
      .def(nb::init<const nb::bytes&>(), "path"_a)
      .def("add_tensor", &Model::AddTensor, "name"_a, "weight"_a, "dtype"_a, "shape"_a, "size"_a,
           "path"_a.none(), "offset"_a, "table"_a)
      .def("tensors", &Model::Tensors)
      .def_prop_ro("size", [](const Model& model) { return model.Info().bytes; });

  nb::class_<Pager>(module, "Pager")
      .def(nb::init<const std::string&, uint64_t, uint64_t>(), "device"_a, "budget"_a,
           "pinning_budget"_a)
      .def("set_budget", &Pager::SetBudget, "budget"_a)
      .def("stats", &Pager::Stats)
      .def_prop_ro("device", &Pager::Device);

  nb::class_<Vbar>(module, "Vbar")
      .def(nb::init<nb::handle_t<Pager>, const Model&, nb::object, nb::object>(), "pager"_a,
           "model"_a, "sources"_a, "current_stream"_a.none())
      .def("set_priority", &Vbar::SetPriority, "priority"_a)
      .def("stats", &Vbar::Stats)
      .def_prop_ro("pager", &Vbar::pager);

  nb::class_<Operand>(module, "Operand")
      .def(nb::init<nb::handle_t<Vbar>, uint32_t, uint32_t, nb::object>(), "vbar"_a, "tensor"_a,
           "weight"_a, "layout"_a)
      .def("with_layout", &Operand::WithLayout, "layout"_a)
      .def_prop_ro("vbar", &Operand::vbar_object)
      .def_prop_ro("tensor", &Operand::tensor)
      .def_prop_ro("layout", &Operand::layout);

  DefinePlanner(module);
}

}  // namespace
}  // namespace libpager::python

NB_MODULE(_core, module) { libpager::python::Define(module); }
