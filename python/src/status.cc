#include "python/src/status.h"

namespace libpager::python {
namespace {

const char* ExceptionName(pager_status status) {
  switch (status) {
    case PAGER_ERROR_INVALID_ARGUMENT:
      return "InvalidArgumentError";
    case PAGER_ERROR_NOT_FOUND:
      return "NotFoundError";
    case PAGER_ERROR_BAD_FILE:
    case PAGER_ERROR_FILE_CHANGED:
    case PAGER_ERROR_IO:
      return "BadFileError";
    case PAGER_ERROR_NO_DEVICE:
      return "NoDeviceError";
    case PAGER_ERROR_BUDGET_TOO_SMALL:
      return "BudgetTooSmallError";
    case PAGER_ERROR_BUSY:
      return "BusyError";
    case PAGER_ERROR_OUT_OF_MEMORY:
    case PAGER_ERROR_OUT_OF_ADDRESSES:
      return "OutOfMemoryError";
    case PAGER_ERROR_UNSUPPORTED:
      return "UnsupportedError";
    default:
      return "Error";
  }
}

}  // namespace

void Raise(pager_status status, const char* message) {
  if (PyErr_Occurred() != nullptr) throw nb::python_error();  // From an edit that the call ran.
  // Messages quote paths, which need not be UTF-8.
  const nb::object text = Own(PyUnicode_DecodeFSDefault(message));
  const nb::object type = nb::module_::import_("libpager._errors").attr(ExceptionName(status));
  PyErr_SetObject(type.ptr(), text.ptr());
  throw nb::python_error();
}

}  // namespace libpager::python
