"""Tells the pager how much work each weight does, so that it streams behind the most."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from libpager.torch._tensor import PagedTensor

_PRODUCTS = ("linear", "mm", "addmm", "matmul", "__matmul__", "_int_mm", "_scaled_mm")
_CONVOLUTIONS = ("convolution", "conv1d", "conv2d", "conv3d")
# The dimension of each function's result that comes from the weight.
_FEATURES = dict.fromkeys(_PRODUCTS, -1) | dict.fromkeys(_CONVOLUTIONS, 1)


def observe(function: Any, tensor: "PagedTensor", result: Any) -> None:
    dimension = _FEATURES.get(function.__name__)
    if dimension is None or len(tensor._layout.shape) < 2 or result.is_nested:
        return
    if result.dim() > 1 and result.numel() > 0:
        tensor._home.vbar.set_rows(tensor._home.weight, result.numel() // result.size(dimension))
