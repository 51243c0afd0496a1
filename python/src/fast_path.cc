#include "python/src/fast_path.h"

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

#include "python/src/leases.h"

namespace libpager::python {
namespace {

constexpr size_t kMostArguments = 32;

nb::object Interned(const char* text) { return Own(PyUnicode_InternFromString(text)); }

bool Holds(const nb::object& predicate) {
  return PyObject_IsTrue(Own(PyObject_CallNoArgs(predicate.ptr())).ptr()) == 1;
}

// A call's arguments as vectorcall takes them: the positional ones, then the keywords' values.
struct Arguments {
  std::array<PyObject*, kMostArguments> values;
  size_t positional = 0;
  size_t count = 0;
  nb::object keywords;

  // Borrows from `args` and `kwargs`, which may be null. False if there are too many.
  bool Read(PyObject* args, PyObject* kwargs) {
    const Py_ssize_t keyword_count = kwargs != nullptr ? PyDict_GET_SIZE(kwargs) : 0;
    positional = PyTuple_GET_SIZE(args);
    if (positional + keyword_count > kMostArguments) return false;
    for (; count < positional; ++count) values[count] = PyTuple_GET_ITEM(args, count);
    if (keyword_count == 0) return true;
    keywords = Own(PySequence_Tuple(kwargs));
    Py_ssize_t position = 0;
    for (PyObject* value = nullptr; PyDict_Next(kwargs, &position, nullptr, &value) != 0;) {
      values[count++] = value;
    }
    return true;
  }
};

class FastPath {
 public:
  FastPath(nb::handle torch, nb::dict consumers, nb::callable observe)
      : consumers_(std::move(consumers)),
        observe_(std::move(observe)),
        tensor_type_(torch.attr("Tensor")),
        parameter_type_(torch.attr("nn").attr("Parameter")),
        out_of_memory_(torch.attr("OutOfMemoryError")),
        is_grad_enabled_(torch.attr("is_grad_enabled")),
        is_autocast_enabled_(torch.attr("_C").attr("_is_any_autocast_enabled")),
        is_function_mode_enabled_(torch.attr("_C").attr("_is_torch_function_mode_enabled")),
        is_tracing_(torch.attr("_C").attr("_is_tracing")),
        dispatch_mode_count_(torch.attr("_C").attr("_len_torch_dispatch_stack")),
        call_plainly_(torch.attr("_C").attr("_disabled_torch_function_impl")),
        get_requires_grad_(tensor_type_.attr("requires_grad").attr("__get__")) {}

  nb::object Call(PyObject* paged_type, PyObject* function, PyObject* types, PyObject* args,
                  PyObject* kwargs) const {
    PyObject* table = PyDict_GetItem(consumers_.ptr(), function);
    Arguments arguments;
    if (table != nullptr && !MayWrite(kwargs) && !IsRecorded() && arguments.Read(args, kwargs)) {
      nb::object result = TryPinned(paged_type, function, table, arguments);
      if (result.is_valid()) return result;
    }
    return Own(
        PyObject_CallFunctionObjArgs(call_plainly_.ptr(), function, types, args, kwargs, nullptr));
  }

  nb::object CallDirectly(PyObject* paged_type, PyObject* function,
                          std::span<PyObject* const> values) const {
    if (values.size() <= kMostArguments && !Holds(is_function_mode_enabled_) && !IsRecorded()) {
      Arguments arguments;
      std::ranges::copy(values, arguments.values.begin());
      arguments.count = arguments.positional = values.size();
      nb::object result = TryPinned(paged_type, function, Py_None, arguments);
      if (result.is_valid()) return result;
    }
    return Own(PyObject_Vectorcall(function, values.data(), values.size(), nullptr));
  }

 private:
  struct Paged {
    size_t position;
    bool requires_grad;
    PyObject* tensor;
    bool observed;
  };

  // Returns no object if the call has to take the general path.
  nb::object TryPinned(PyObject* paged_type, PyObject* function, PyObject* table,
                       Arguments& arguments) const {
    const bool grad_enabled = Holds(is_grad_enabled_);
    std::array<Paged, kMostArguments> paged;
    Leases leases;
    for (size_t position = 0; position < arguments.count; ++position) {
      const nb::handle value = arguments.values[position];
      const nb::handle type = value.type();
      if (type.is(paged_type)) {
        // Where only the choice of kernel depends on it, the tensor's own note will do.
        const nb::object known = grad_enabled ? nb::none() : nb::getattr(value, known_name_);
        const bool requires_grad = known.is_none() ? RequiresGrad(value) : known.is(Py_True);
        if (grad_enabled && requires_grad) return {};
        Operand* operand = nullptr;
        if (!nb::try_cast(nb::getattr(value, operand_name_), operand) || operand == nullptr)
          return {};
        paged[leases.size()] = {position, requires_grad, value.ptr(), operand->CountUse()};
        leases.Add(*operand);
      } else if (type.is(tensor_type_) || type.is(parameter_type_)) {
        // Autograd would save the pinned tensor for this one's gradient.
        if (grad_enabled && RequiresGrad(value)) return {};
      } else if (!value.is_none() &&
                 PyObject_TypeCheck(value.ptr(),
                                    reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) != 0) {
        return {};  // Another subclass could keep it too.
      }
    }
    if (leases.size() == 0) return {};

    const bool rows =
        table != Py_None && leases.size() == 1 && paged[0].position == PyLong_AsSize_t(table);
    leases.Pin(rows ? PAGER_PIN_ROWS : 0);
    const bool as_view = Holds(is_autocast_enabled_);
    std::array<nb::object, kMostArguments> pinned;
    for (size_t read = 0; read < leases.size(); ++read) {
      pinned[read] = leases.Resolve(read, {paged[read].requires_grad, as_view});
      arguments.values[paged[read].position] = pinned[read].ptr();
    }
    PyObject* returned = PyObject_Vectorcall(function, arguments.values.data(),
                                             arguments.positional, arguments.keywords.ptr());
    if (returned == nullptr && PyErr_ExceptionMatches(out_of_memory_.ptr()) != 0) {
      PyErr_Clear();  // The general path makes room.
      return {};
    }
    nb::object result = Own(returned);
    leases.Unpin();
    for (const Paged& one : std::span(paged).first(leases.size())) {
      if (one.observed) observe_(nb::handle(function), nb::handle(one.tensor), result);
    }
    return result;
  }

  // An embedding with max_norm rescales its table in place.
  bool MayWrite(PyObject* kwargs) const {
    if (kwargs == nullptr) return false;
    const auto given = [kwargs](const nb::object& name) {
      PyObject* value = PyDict_GetItem(kwargs, name.ptr());
      return value != nullptr && value != Py_None;
    };
    return given(out_name_) || given(max_norm_name_);
  }

  // Tracers and dispatch modes may keep the tensors that they see.
  bool IsRecorded() const { return Holds(is_tracing_) || Holds(dispatch_mode_count_); }

  // Reading the attribute of a paged tensor would come back through __torch_function__.
  bool RequiresGrad(nb::handle tensor) const {
    const nb::object args = Own(PyTuple_Pack(1, tensor.ptr()));
    return Own(PyObject_CallFunctionObjArgs(call_plainly_.ptr(), get_requires_grad_.ptr(),
                                            no_types_.ptr(), args.ptr(), nullptr))
        .is(Py_True);
  }

  nb::dict consumers_;
  nb::callable observe_;
  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object out_of_memory_;
  nb::object is_grad_enabled_;
  nb::object is_autocast_enabled_;
  nb::object is_function_mode_enabled_;
  nb::object is_tracing_;
  nb::object dispatch_mode_count_;
  nb::object call_plainly_;
  nb::object get_requires_grad_;
  nb::tuple no_types_;
  nb::object operand_name_ = Interned("_operand");
  nb::object known_name_ = Interned("_known_requires_grad");
  nb::object out_name_ = Interned("out");
  nb::object max_norm_name_ = Interned("max_norm");
};

template <typename Body>
PyObject* AsPythonCall(PyObject* capsule, const Body& body) {
  try {
    return body(*static_cast<const FastPath*>(PyCapsule_GetPointer(capsule, nullptr)))
        .release()
        .ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

PyObject* TorchFunction(PyObject* capsule, PyObject* const* given, Py_ssize_t count) {
  PyObject* kwargs = count == 5 && given[4] != Py_None ? given[4] : nullptr;
  if (count < 4 || count > 5 || (kwargs != nullptr && !PyDict_Check(kwargs))) {
    PyErr_SetString(PyExc_TypeError, "__torch_function__ takes func, types, args and kwargs");
    return nullptr;
  }
  return AsPythonCall(capsule, [&](const FastPath& path) {
    const nb::object args = Own(PySequence_Tuple(given[3]));
    return path.Call(given[0], given[1], given[2], args.ptr(), kwargs);
  });
}

PyObject* Directly(PyObject* capsule, PyObject* const* given, Py_ssize_t count) {
  if (count < 2) {
    PyErr_SetString(PyExc_TypeError, "it takes a type, a function and its arguments");
    return nullptr;
  }
  return AsPythonCall(capsule, [&](const FastPath& path) {
    return path.CallDirectly(given[0], given[1], {given + 2, given + count});
  });
}

template <auto Function>
nb::object Bind(const char* name, const nb::capsule& path) {
  static PyMethodDef definition{
      .ml_name = name,
      .ml_meth = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Function)),
      .ml_flags = METH_FASTCALL,
  };
  return Own(PyCFunction_New(&definition, path.ptr()));
}

}  // namespace

nb::tuple MakeFastPath(nb::handle torch, nb::dict consumers, nb::callable observe) {
  const nb::capsule path(new FastPath(torch, std::move(consumers), std::move(observe)),
                         [](void* owned) noexcept { delete static_cast<FastPath*>(owned); });
  return nb::make_tuple(Bind<TorchFunction>("call_paged", path),
                        Bind<Directly>("call_directly", path));
}

}  // namespace libpager::python
