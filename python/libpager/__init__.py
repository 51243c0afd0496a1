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
from libpager._forecast import BlockPlan, DevicePlan, ModelPlan, PartPlan, Plan, TokenPlan
from libpager._model import Model, TensorInfo
from libpager._pager import Pager
from libpager._plan import plan

__all__ = [
    "BadFileError",
    "BlockPlan",
    "BudgetTooSmallError",
    "BusyError",
    "DevicePlan",
    "Error",
    "InvalidArgumentError",
    "Model",
    "ModelPlan",
    "NoDeviceError",
    "NotFoundError",
    "OutOfMemoryError",
    "Pager",
    "PartPlan",
    "Plan",
    "TensorInfo",
    "TokenPlan",
    "UnsupportedError",
    "__version__",
    "plan",
]

__version__: str = _core.version()
"""The version of libpager, such as "0.1.0"."""

# Tracebacks and pickles should give the names that users import.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
