"""Run a model whose weights do not fit in device memory. For PyTorch, import libpager.torch."""

from libpager import _core
from libpager._errors import (
    BadFileError,
    BudgetTooSmallError,
    BusyError,
    Error,
    InvalidArgumentError,
    NoDeviceError,
    NotFoundError,
    OutOfMemoryError,
    UnsupportedError,
)
from libpager._model import Model, TensorInfo
from libpager._pager import Pager

__all__ = [
    "BadFileError",
    "BudgetTooSmallError",
    "BusyError",
    "Error",
    "InvalidArgumentError",
    "Model",
    "NoDeviceError",
    "NotFoundError",
    "OutOfMemoryError",
    "Pager",
    "TensorInfo",
    "UnsupportedError",
    "__version__",
]

__version__: str = _core.version()

# Tracebacks and pickles should give the names that users import.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
