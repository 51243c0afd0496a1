"""PyTorch's own tensors, in the budget of a Pager."""

import ctypes

from torch.cuda.memory import CUDAPluggableAllocator

from libpager import _core
from libpager._errors import InvalidArgumentError
from libpager._pager import Pager

_allocators: dict[Pager, CUDAPluggableAllocator] = {}


def allocator(pager: Pager) -> CUDAPluggableAllocator:
    """Returns an allocator that puts PyTorch's own tensors in a Pager's budget.

    Give it to `torch.cuda.memory.change_current_allocator()`, or its `allocator()` to
    `torch.cuda.MemPool`. The Pager's weights give way to the tensors that it allocates.

    Args:
        pager: A Pager on a GPU. Each GPU can have one such Pager, which then lives as long as the
            process.

    Raises:
        libpager.BusyError: That GPU has another one already.
    """
    if not isinstance(pager, Pager) or pager.device == "host":
        raise InvalidArgumentError(f"an allocator needs a Pager on a GPU, not {pager!r}")
    if pager not in _allocators:
        pager._handle.set_default()
        # Tensors are still freed while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pager._handle))
        names = ("pager_torch_alloc", "pager_torch_free")
        _allocators[pager] = CUDAPluggableAllocator(_core.__file__, *names)
    return _allocators[pager]
