#include "python/src/fast_path.h"

#include <algorithm>
#include <array>

#include "python/src/leases.h"
#include "python/src/pytorch.h"
#include "python/src/tensors.h"
#include "python/src/trail.h"
#include "python/src/views.h"

namespace libpager::python {
namespace {

constexpr size_t kMostArguments = 32;
constexpr size_t kMostPaged = 8;
constexpr size_t kNoTable = kMostArguments;

// A call's arguments as vectorcall takes them: the positional ones, then the keywords' values.
struct Arguments {
  std::array<PyObject*, kMostArguments> values;
  size_t positional = 0;
  size_t count = 0;
  nb::object keywords;

  // Borrows from `args` and `kwargs`, which may be null. False if there are too many.
  bool Read(PyObject* args, PyObject* kwargs) {
    const Py_ssize_t keyword_count = kwargs != nullptr ? PyDict_Size(kwargs) : 0;
    positional = PyTuple_Size(args);
    if (positional + keyword_count > kMostArguments) return false;
    for (; count < positional; ++count) {
      values[count] = PyTuple_GetItem(args, static_cast<Py_ssize_t>(count));
    }
    if (keyword_count == 0) return true;
    keywords = Own(PySequence_Tuple(kwargs));
    Py_ssize_t position = 0;
    for (PyObject* value = nullptr; PyDict_Next(kwargs, &position, nullptr, &value) != 0;) {
      values[count++] = value;
    }
    return true;
  }
};

struct Paged {
  size_t position = 0;
  PyObject* tensor = nullptr;
  nb::object operand;
  nb::object pinned;
  bool requires_grad = false;
  bool observed = false;
};

// Reading the attribute of a paged tensor would come back through __torch_function__.
bool RequiresGrad(PyObject* tensor) {
  return Own(PyObject_Vectorcall(bridge().any_requires_grad.ptr(), &tensor, 1, nullptr))
      .is(Py_True);
}

// Tracers and dispatch modes may keep what they see, and a pinned tensor would lack its tangent.
bool IsRecorded(bool grad_enabled) {
  static PyObject* const level_name = Interned("_current_level");
  const Bridge& torch = bridge();
  return Holds(torch.is_tracing) || Holds(torch.dispatch_mode_count) ||
         (grad_enabled && Holds(torch.is_transforming)) ||
         PyLong_AsLong(PyDict_GetItem(torch.forward_ad.ptr(), level_name)) >= 0;
}

struct Callee {
  nb::handle function;
  nb::handle name = function;  // As `observe` and the operands know it.
  bool is_reader = true;       // Otherwise each operand must know it as one.
  size_t table = kNoTable;     // The position of an embedding table.
  nb::handle own_type;  // A further paged type whose own __torch_function__ has had its turn.
  bool is_dispatched = false;  // Autograd, modes and other subclasses have had their turn.
};

// Nothing promises that of an operator which __torch_dispatch__ has not seen before.
bool IsNewMemory(nb::handle result, std::span<const Paged> used) {
  static PyObject* const layout_name = Interned("layout");
  const Bridge& torch = bridge();
  return result.type().is(torch.tensor_type) &&
         Own(PyObject_GetAttr(result.ptr(), layout_name)).is(torch.strided) &&
         std::ranges::none_of(used, [&](const Paged& one) {
           return torch.is_alias_of(result, one.pinned).is(Py_True);
         });
}

// Returns no object if the call has to take the general path.
nb::object TryPinned(const Callee& callee, Arguments& arguments) {
  const Bridge& torch = bridge();
  const bool grad_enabled = !callee.is_dispatched && Holds(torch.is_grad_enabled);
  if (!callee.is_dispatched && IsRecorded(grad_enabled)) return {};
  const uint64_t version = OperandsVersion();
  std::array<Paged, kMostPaged> paged;
  Leases leases;
  for (size_t position = 0; position < arguments.count; ++position) {
    const nb::handle value = arguments.values[position];
    const nb::handle type = value.type();
    if (type.is(torch.paged_type) || type.is(callee.own_type) ||
        (callee.is_dispatched && IsInstance(value, torch.paged_type))) {
      if (leases.size() == kMostPaged) return {};
      Paged& one = paged[leases.size()] = {position, value.ptr(), OperandOf(value)};
      if (one.operand.is_none()) return {};
      Operand& operand = *nb::inst_ptr<Operand>(one.operand);
      NoteTensor(value);
      trail.Note(one.operand.ptr(), sizeof(Operand) + 64);
      one.requires_grad = RequiresGrad(value.ptr());
      if (grad_enabled && one.requires_grad) return {};
      if (!callee.is_reader && !operand.IsOnlyReadBy(callee.name)) return {};
      if (callee.is_dispatched && operand.routed()) return {};  // It may read only some experts.
      one.observed = operand.CountUse();
      leases.Add(operand);
    } else if (type.is(torch.tensor_type) || type.is(torch.parameter_type)) {
      // Autograd would save the pinned tensor for this one's gradient.
      if (grad_enabled && RequiresGrad(value.ptr())) return {};
    } else if (!value.is_none() && IsInstance(value, torch.tensor_type)) {
      return {};  // Another subclass could keep it too.
    }
  }
  if (leases.size() == 0) return {};

  const std::span used = std::span(paged).first(leases.size());
  nb::object result;
  try {
    leases.Pin(used.size() == 1 && used[0].position == callee.table ? PAGER_PIN_ROWS : 0);
    if (OperandsVersion() != version) return {};  // Another thread has moved some bytes.
    const bool as_view = callee.is_dispatched || Holds(torch.is_autocast_enabled);
    for (size_t read = 0; read < used.size(); ++read) {
      used[read].pinned = leases.Resolve(read, {used[read].requires_grad, as_view});
      arguments.values[used[read].position] = used[read].pinned.ptr();
      NoteTensor(used[read].pinned);
    }
    trail.FetchAhead();
    result = Own(PyObject_Vectorcall(callee.function.ptr(), arguments.values.data(),
                                     arguments.positional, arguments.keywords.ptr()));
  } catch (const nb::python_error& error) {
    if (error.matches(torch.lack_of_room)) return {};  // The general path makes room.
    throw;
  }
  leases.Unpin();
  if (callee.is_dispatched && !IsNewMemory(result, used)) return {};
  for (const Paged& one : used) {
    if (one.observed) torch.observe(callee.name, nb::handle(one.tensor), result);
  }
  return result;
}

// An embedding with max_norm rescales its table in place.
bool MayWrite(PyObject* kwargs) {
  static const std::array names = {Interned("out"), Interned("max_norm")};
  return kwargs != nullptr && std::ranges::any_of(names, [kwargs](PyObject* name) {
           PyObject* value = PyDict_GetItem(kwargs, name);
           return value != nullptr && value != Py_None;
         });
}

bool HasOtherSubclass(PyObject* types) {
  const nb::object all = Own(PySequence_Tuple(types));
  for (Py_ssize_t index = PyTuple_Size(all.ptr()); index-- > 0;) {
    const nb::handle type = PyTuple_GetItem(all.ptr(), index);
    if (!type.is(bridge().paged_type) && !type.is(bridge().tensor_type)) return true;
  }
  return false;
}

// The readers' table says how each function may be called: see _bridge.py.
nb::object Call(PyObject* own_type, PyObject* function, PyObject* types, PyObject* args,
                PyObject* kwargs) {
  const Bridge& torch = bridge();
  // A parameter's subclass ends its own __torch_function__ here, after which no other has a turn.
  const nb::tuple no_types;
  if (!torch.paged_type.is(own_type)) types = no_types.ptr();
  const bool is_alone = !HasOtherSubclass(types);
  const nb::object* next = is_alone ? &torch.call_plainly : &torch.call_other_subclass;
  const nb::object how = nb::borrow(PyDict_GetItem(torch.readers.ptr(), function));
  nb::object result;
  nb::object fallback;
  if (how.is_valid() && PyTuple_Check(how.ptr()) != 0)
    next = &(fallback = nb::borrow(PyTuple_GetItem(how.ptr(), 0)));
  if (how.is_valid() && PyCallable_Check(how.ptr()) != 0) {
    next = &how;
  } else if (is_alone && how.is(Py_True)) {
    result = TryView(function, args, kwargs);
  } else if (Arguments arguments;
             is_alone && how.is_valid() && !MayWrite(kwargs) && arguments.Read(args, kwargs)) {
    result =
        TryPinned({.function = function,
                   .table = PyLong_CheckExact(how.ptr()) != 0 ? nb::cast<size_t>(how) : kNoTable,
                   .own_type = own_type},
                  arguments);
  }
  if (result.is_valid()) return result;
  return Own(PyObject_CallFunctionObjArgs(next->ptr(), function, types, args, kwargs, nullptr));
}

PyObject* TorchFunction(PyObject* /*self*/, PyObject* const* given, Py_ssize_t count) {
  PyObject* kwargs = count == 5 && given[4] != Py_None ? given[4] : nullptr;
  if (count < 4 || count > 5 || (kwargs != nullptr && !PyDict_Check(kwargs))) {
    PyErr_SetString(PyExc_TypeError, "__torch_function__ takes func, types, args and kwargs");
    return nullptr;
  }
  return AsPythonCall([&] {
    const nb::object args = Own(PySequence_Tuple(given[3]));
    return Call(given[0], given[1], given[2], args.ptr(), kwargs);
  });
}

PyObject* Multiply(PyObject* self, PyObject* const* given, Py_ssize_t count) {
  if (count != 1) {
    PyErr_SetString(PyExc_TypeError, "__mul__ takes one argument");
    return nullptr;
  }
  return AsPythonCall([&] {
    const std::array values = {self, given[0]};
    const nb::object& multiply = bridge().multiply;
    const nb::object product = TryDirectly(multiply, values);
    return product.is_valid()
               ? product
               : Own(PyObject_Vectorcall(multiply.ptr(), values.data(), values.size(), nullptr));
  });
}

// Takes the operator's own entry point and the operator, and then its arguments.
PyObject* CallOperator(PyObject* /*self*/, PyObject* const* given, Py_ssize_t count,
                       PyObject* keywords) {
  if (count < 2) {
    PyErr_SetString(PyExc_TypeError, "it takes what to call, and its name");
    return nullptr;
  }
  return AsPythonCall([&] {
    const size_t positional = count - 2;
    const std::span values(given + 2, positional + (keywords ? PyTuple_Size(keywords) : 0));
    if (values.size() <= kMostArguments && !Holds(bridge().is_function_mode_enabled)) {
      Arguments arguments{
          .positional = positional, .count = values.size(), .keywords = nb::borrow(keywords)};
      std::ranges::copy(values, arguments.values.begin());
      const Callee callee{.function = given[0], .name = given[1], .is_reader = false};
      if (nb::object result = TryPinned(callee, arguments); result.is_valid()) return result;
    }
    return Own(PyObject_Vectorcall(given[0], values.data(), positional, keywords));
  });
}

}  // namespace

nb::object TryDirectly(nb::handle function, std::span<PyObject* const> values) {
  if (Holds(bridge().is_function_mode_enabled)) return {};
  Arguments arguments;
  std::ranges::copy(values, arguments.values.begin());
  arguments.count = arguments.positional = values.size();
  return TryPinned({.function = function}, arguments);
}

nb::object TryReader(nb::handle function, const nb::tuple& args, const nb::dict& kwargs) {
  Arguments arguments;
  if (!arguments.Read(args.ptr(), kwargs.ptr())) return nb::none();
  const nb::object result = TryPinned({.function = function}, arguments);
  return result.is_valid() ? result : nb::none();
}

nb::object TryOperator(nb::handle function, nb::handle name, bool is_reader, const nb::tuple& args,
                       const nb::dict& kwargs) {
  Arguments arguments;
  if (!arguments.Read(args.ptr(), kwargs.ptr())) return nb::none();
  const Callee callee{
      .function = function, .name = name, .is_reader = is_reader, .is_dispatched = true};
  const nb::object result = TryPinned(callee, arguments);
  return result.is_valid() ? result : nb::none();
}

nb::object MakeOperatorCall() {
  return Own(PyCFunction_New(FastCall<CallOperator>("call_operator"), nullptr));
}

nb::object MakeTorchFunction() {
  return Own(PyCFunction_New(FastCall<TorchFunction>("__torch_function__"), nullptr));
}

nb::object MakeMultiply(nb::handle type) {
  return Own(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(type.ptr()),
                               FastCall<Multiply>("__mul__")));
}

}  // namespace libpager::python
