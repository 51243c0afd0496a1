"""A linear layer whose input needs a gradient and whose weight does not, as under a LoRA.

PyTorch's own way takes the weight through __torch_dispatch__ twice in each direction, which then
limits a training step. This makes the same two products on the fast path.
"""

from typing import Any

import torch
from torch.autograd.function import Function

from libpager import _core
from libpager.torch._modes import never_compiled
from libpager.torch._tensor import PagedTensor

_C: Any = torch._C
_linear = _C._nn.linear


class FrozenLinear(Function):
    @staticmethod
    @never_compiled
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor) -> Any:
        # As PyTorch does, so a checkpoint's recomputation may go either way.
        ctx.save_for_backward(weight.t())
        return _linear(x, weight)

    @staticmethod
    @never_compiled
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        [transposed] = ctx.saved_tensors
        product = torch.mm(gradient.reshape(-1, gradient.size(-1)), transposed.t())
        return product.view(*gradient.shape[:-1], -1), None


_apply = vars(_C._FunctionBase)["apply"].__get__(None, FrozenLinear)


@never_compiled
def try_frozen(x: Any, weight: Any, bias: Any = None) -> Any:
    """None unless PyTorch would make those very products."""
    if type(x) is not torch.Tensor or type(weight) is not PagedTensor or bias is not None:
        return None
    if not (x.requires_grad and _core.is_only_autograd_recording()):
        return None
    with _C.DisableTorchFunction():
        is_plain = (
            x.layout is torch.strided
            and not (x.is_nested or weight.requires_grad)
            and x.dim() >= weight.dim() == 2
            and x.is_contiguous()
            and x.size(-1) > 1
            and 0 not in (x.numel(), weight.numel())
            and x.dtype is weight.dtype
            and x.is_floating_point()
        )
    if not is_plain or (_C._is_any_autocast_enabled() and _is_cast(x)):
        return None
    return _apply(x, weight)


def _is_cast(x: torch.Tensor) -> bool:
    return torch.get_autocast_dtype(x.device.type) is not x.dtype
