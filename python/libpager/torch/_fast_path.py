"""The functions that the extension may run directly on pinned memory.

Each one writes to no argument, and returns nothing that shares memory with one. Leaving a function
out costs only speed: it then goes through __torch_dispatch__.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from libpager import _core
from libpager.torch._rows import observe

_FUNCTIONS_AND_METHODS = (
    *("add", "addcmul", "div", "mul", "sub", "exp"),
    *("addbmm", "addmm", "addmv", "baddbmm", "bmm", "matmul", "mm", "mv"),
)
_OPERATORS = ("__mul__", "__matmul__", "__rmatmul__", "__radd__", "__rmul__", "__rsub__")
_LAYERS = (
    *("linear", "bilinear", "prelu", "multi_head_attention_forward"),
    *("group_norm", "layer_norm", "rms_norm"),
    *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
)


def _make_entries() -> tuple[Callable[..., Any], Callable[..., Any]]:
    consumers: dict[Any, int | None] = dict.fromkeys(
        [
            *(getattr(torch, name) for name in _FUNCTIONS_AND_METHODS),
            *(getattr(torch.Tensor, name) for name in _FUNCTIONS_AND_METHODS + _OPERATORS),
            *(getattr(functional, name) for name in _LAYERS),
            *(torch.group_norm, torch.layer_norm, torch.rms_norm, torch._int_mm, torch._scaled_mm),
        ]
    )
    # Lookups, with the position of the table among their arguments.
    consumers[functional.embedding] = 1
    consumers[torch.embedding] = 0
    return _core.make_fast_path(torch, consumers, observe)


# The first takes the arguments of __torch_function__, the class included. The second takes the
# class, a function and its positional arguments, and has the same result as calling that.
call_paged, call_directly = _make_entries()
