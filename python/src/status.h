#pragma once

#include <nanobind/nanobind.h>

#include "pager/pager.h"

namespace libpager::python {

namespace nb = nanobind;

// Throws the libpager.Error that stands for `status`. Needs the GIL.
[[noreturn]] void Raise(pager_status status, const char* message);

// Raises if the call that this thread has just made failed. Needs the GIL.
inline void Check(pager_status status) {
  if (status != PAGER_OK) Raise(status, pager_error_message());
}

// Makes a call that can wait, letting other Python threads run meanwhile.
template <typename Call>
pager_status WithoutGil(const Call& call) {
  const nb::gil_scoped_release released;
  return call();
}

// Owns what a function of Python's C API returned, or throws the error that it set.
inline nb::object Own(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace libpager::python
