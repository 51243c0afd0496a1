#include "python/src/binding.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/src/allocations.h"
#include "python/src/fast_path.h"
#include "python/src/leases.h"
#include "python/src/module_call.h"
#include "python/src/pytorch.h"
#include "python/src/scopes.h"
#include "python/src/tensors.h"
#include "python/src/views.h"

namespace libpager::python {
namespace {

using namespace nb::literals;

// An operand, whether its pinned tensor requires gradients, and the parts of it that are touched.
using Use = std::tuple<Operand*, bool, std::vector<Extent>>;

nb::object CallPinned(const nb::callable& function, const std::vector<Use>& uses, uint32_t flags) {
  Leases leases;
  for (const auto& [operand, requires_grad, parts] : uses) leases.Add(*operand, parts);
  leases.Pin(flags);
  nb::list tensors;
  for (size_t use = 0; use < uses.size(); ++use) {
    tensors.append(leases.Resolve(use, {.requires_grad = std::get<bool>(uses[use])}));
  }
  nb::object result = function(tensors);
  leases.Unpin();
  return result;
}

// `guess` is 0, or as many ids of 64 bits for the next layer.
nb::object CallWithExperts(const nb::callable& function, const Vbar& vbar, uint32_t layer,
                           uintptr_t ids, uintptr_t slots, size_t count, size_t id_bytes,
                           uintptr_t guess) {
  const Routing routing{layer, ids, slots, count, id_bytes};
  Leases leases;
  leases.Add(vbar, routing);
  leases.Pin(0);
  if (guess != 0) leases.Guess(0, {layer + 1, guess, 0, count, sizeof(int64_t)});
  nb::object result = function(leases.BanksOf(0));
  leases.Unpin();
  return result;
}

void Launch(const nb::callable& replay, const std::vector<const Graph*>& graphs) {
  Leases leases;
  for (const Graph* graph : graphs) leases.Add(*graph);
  leases.Pin(0);
  replay();
  leases.Unpin();
}

// A read of one operand that outlasts the call which began it.
class Lease {
 public:
  explicit Lease(nb::handle_t<Operand> operand) : operand_(nb::borrow(operand)) {
    leases_.Add(nb::cast<Operand&>(operand));
    leases_.Pin(0);
  }
  nb::object Tensor() const { return leases_.Resolve(0, {}); }
  void End() { leases_.Unpin(); }

 private:
  nb::object operand_;
  Leases leases_;
};

}  // namespace

void DefineBinding(nb::module_& module) {
  nb::class_<Operand>(module, "Operand", nb::is_weak_referenceable())
      .def(nb::init<nb::handle_t<Vbar>, uint32_t, uint32_t, nb::object, Extent, bool, nb::set>(),
           "vbar"_a, "tensor"_a, "weight"_a, "make"_a, "extent"_a, "routed"_a, "readers"_a)
      .def("count_use", &Operand::CountUse);
  nb::class_<Lease>(module, "Lease")
      .def(nb::init<nb::handle_t<Operand>>(), "operand"_a)
      .def("tensor", &Lease::Tensor)
      .def("end", &Lease::End);
  module.def("call_pinned", CallPinned, "function"_a, "uses"_a, "flags"_a = 0);
  module.def("call_with_experts", CallWithExperts);
  module.def("launch", Launch, "replay"_a, "graphs"_a);

  module.def("locate_fields", LocateFields, "probe"_a, "impl"_a, "keys"_a, "python_keys"_a);
  module.def("impl_of", ImplOf);
  module.def("retype", Retype);
  module.def("copy_dispatch_keys", CopyDispatchKeys, "tensor"_a, "source"_a);
  module.def("forget_operand", ForgetOperand);
  module.def("make_finalizer", MakeFinalizer, "type"_a, "notes"_a);
  module.def("forget_operands", ForgetOperands);

  module.def("connect", Connect, "bridge"_a);
  module.def("try_reader", TryReader);
  module.def("try_operator", TryOperator);
  module.def("try_view", [](nb::handle function, const nb::tuple& args, const nb::dict& kwargs) {
    const nb::object view = TryView(function.ptr(), args.ptr(), kwargs.ptr());
    return view.is_valid() ? view : nb::none();
  });
  module.def("make_multiply", MakeMultiply, "type"_a);
  module.attr("torch_function") = MakeTorchFunction();
  module.attr("call_operator") = MakeOperatorCall();
  module.attr("call_module") = MakeModuleCall();
  module.attr("call_scoped") = MakeScopedCall();
  module.def("open_scope", OpenScope);
  module.def("close_scope", CloseScope, "number"_a);
  module.def("is_in_scope", IsInScope);
  module.def("scopes", ScopeLists);

  module.def("watch_allocations", WatchAllocations, "library"_a, "vendor"_a);
  module.def("requested_bytes", RequestedBytes);
}

}  // namespace libpager::python
