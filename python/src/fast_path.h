#pragma once

#include <span>

#include "python/src/status.h"

// Runs a function that only reads its arguments directly on their pinned memory, wherever nothing
// can keep a reference to that. Every other call is left to __torch_dispatch__.
namespace libpager::python {

// For a caller that PyTorch's __torch_function__ protocol has not vetted. Returns no object if the
// call has to be made in the ordinary way.
nb::object TryDirectly(nb::handle function, std::span<PyObject* const> values);

// For __torch_function__, with a call that is known only to read. Returns None if it has to be made
// in the ordinary way.
nb::object TryReader(nb::handle function, const nb::tuple& args, const nb::dict& kwargs);

// For __torch_dispatch__, with an operator that declares no write, takes no list of tensors and
// gives one tensor. Returns None if the general path has to call it, perhaps again. Unless it
// `is_reader`, each operand must know its `name` as that of one.
nb::object TryOperator(nb::handle function, nb::handle name, bool is_reader, const nb::tuple& args,
                       const nb::dict& kwargs);

// Stands in for the entry point of a custom operator that some operands know as a reader.
nb::object MakeOperatorCall();

// The methods of the paged tensor's type. The first is to be made a class method.
nb::object MakeTorchFunction();
nb::object MakeMultiply(nb::handle type);

}  // namespace libpager::python
