"""Tells the extension what it needs of PyTorch, and which functions take its fast path.

`readers` says for each function what __torch_function__ may do with it:

    None        run it on pinned memory: it writes to no argument, and returns no alias of one
    a number    the same, for a lookup whose table is the argument at that position
    True        let PyTorch make the view
    a function  call that instead

Any other goes through __torch_dispatch__.
"""

from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.nn.modules import module as modules
from torch.utils._pytree import tree_map_only

from libpager import _core
from libpager.torch._assignment import assign, is_converting
from libpager.torch._compile import is_traced
from libpager.torch._content import NO_ROOM
from libpager.torch._copies import exact_copy
from libpager.torch._modes import never_compiled
from libpager.torch._out_of_memory import LACK_OF_MEMORY, trim_idle_caches
from libpager.torch._rows import observe
from libpager.torch._settling import settle_all
from libpager.torch._storage import Paged, view_of
from libpager.torch._tensor import PagedTensor

_C: Any = torch._C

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
_LOSSES = ("cross_entropy", "linear_cross_entropy")
_PRODUCTS = ("matmul", "linalg.matmul", "Tensor.matmul", "Tensor.__matmul__", "Tensor.__rmatmul__")
_WARY_OF_SUBCLASSES = (
    *("linalg.cond", "linalg.eigvals", "linalg.eigvalsh", "linalg.householder_product"),
    *("linalg.matrix_norm", "linalg.matrix_rank", "linalg.norm", "linalg.svdvals", "linalg.vander"),
    *("cumprod", "norm", "nuclear_norm", "orgqr", "ormqr", "prod"),
    *("Tensor.cumprod", "Tensor.orgqr", "Tensor.ormqr", "Tensor.prod"),
)
_CAST_OPTIONS = {"copy", "non_blocking"}
_GLOBAL_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")


def _call_recurrent(func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
    """cuDNN looks at these weights' storage, and copies them into one buffer in any case."""
    args = tree_map_only(Paged, lambda one: one.clone() if one.is_cuda else one, args)
    return _call_other_subclass(func, types, args, kwargs)


def _call_on_copies(func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
    """For what has another algorithm for any subclass, forwards or in its gradient."""
    read = {name: value for name, value in (kwargs or {}).items() if name != "out"}
    args, read = tree_map_only(Paged, exact_copy, (args, read))
    return _call_other_subclass(func, types, args, (kwargs or {}) | read)


def _call_matmul(func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
    """It would fold away a subclass's batch of one, as it does a trainable tensor's."""
    operands = (*args, *(value for name, value in (kwargs or {}).items() if name != "out"))
    if all(isinstance(one, torch.Tensor) and one.dim() == 3 for one in operands):
        batch = next((len(one) for one in operands if len(one) != 1), 1)

        def broadcast(one: Paged) -> torch.Tensor:
            is_folded = any(one is other for other in operands) and len(one) == 1 != batch
            return one.expand(batch, -1, -1) if is_folded and not one.requires_grad else one

        args, kwargs = tree_map_only(Paged, broadcast, (args, kwargs))
    return _call_other_subclass(func, types, args, kwargs)


def _call_loss(func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """With smoothed labels, it would add up a subclass's class weights in another order."""
    weight = tree_map_only(Paged, exact_copy, kwargs["weight"])
    return _call_other_subclass(func, types, args, kwargs | {"weight": weight})


def _call_split(func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
    """It reads a tensor of indices without an operator."""
    indices, kwargs = tree_map_only(Paged, torch.clone, (args[1:], kwargs))
    return _call_other_subclass(func, types, (*args[:1], *indices), kwargs)


@never_compiled
def _call_to(func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
    """Models in fp8 cast each weight in every step. Any other use may have to give a view."""
    tensor, *given = args
    options = dict(kwargs or {})
    dtype = given.pop() if given else options.pop("dtype", None)
    is_cast = type(dtype) is torch.dtype and not given and options.keys() <= _CAST_OPTIONS
    if is_cast and type(tensor) is PagedTensor and not _may_keep_a_cast():
        if dtype is tensor.dtype and not options.get("copy"):
            return tensor
        if (result := _core.try_reader(func, args, kwargs or {})) is not None:
            return result
    return _call_other_subclass(func, types, args, kwargs)


def _may_keep_a_cast() -> bool:
    return torch.is_grad_enabled() or _C._is_any_autocast_enabled() or is_converting()


def _call_other_subclass(func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
    """As PyTorch would if the paged tensors were plain."""
    others = tuple(kind for kind in types if kind not in (PagedTensor, torch.Tensor))
    if not others:
        return _C._disabled_torch_function_impl(func, types, args, kwargs or {})
    results = (kind.__torch_function__(func, others, args, kwargs) for kind in others)
    return next((result for result in results if result is not NotImplemented), NotImplemented)


@never_compiled
def _find_operand(tensor: Paged) -> _core.Operand | None:
    if is_traced(tensor):
        return None
    content, layout = view_of(tensor)
    return content.operand(layout)


@never_compiled
def _before_step() -> None:
    settle_all()
    trim_idle_caches()


def _if_of(home: Any, function: Any) -> Any:
    """The extension does the work of PyTorch's own function, and not of another library's."""
    return function if getattr(function, "__globals__", None) is vars(home) else None


def connect() -> None:
    readers: dict[Any, Any] = dict.fromkeys(
        [
            *(getattr(torch, name) for name in _FUNCTIONS_AND_METHODS),
            *(getattr(torch.Tensor, name) for name in _FUNCTIONS_AND_METHODS + _OPERATORS),
            *(getattr(functional, name) for name in _LAYERS),
            *(torch.group_norm, torch.layer_norm, torch.rms_norm),
            *(torch._int_mm, torch._scaled_mm),
        ]
    )
    # A function in a tuple is called only if the fast path cannot be taken.
    readers.update(dict.fromkeys(attrgetter(*_PRODUCTS)(torch), (_call_matmul,)))
    readers.update({functional.embedding: 1, torch.embedding: 0})
    recurrent = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
    readers.update(dict.fromkeys(recurrent, _call_recurrent))
    readers.update(dict.fromkeys(attrgetter(*_WARY_OF_SUBCLASSES)(torch), _call_on_copies))
    readers.update(dict.fromkeys((torch.tensor_split, torch.Tensor.tensor_split), _call_split))
    losses = (getattr(functional, name) for name in _LOSSES if hasattr(functional, name))
    readers.update(dict.fromkeys(losses, _call_loss))
    readers[torch.Tensor.to] = _call_to
    readers[_C.TensorBase.data.__set__] = lambda func, types, args, kwargs=None: assign(*args)
    views = (getattr(torch.Tensor, name) for name in ("detach", "t", "transpose", "view"))
    getters = (getattr(torch.Tensor, name).__get__ for name in ("data", "T"))
    readers.update(dict.fromkeys((*views, *getters), True))
    bridge = SimpleNamespace(
        tensor_type=torch.Tensor,
        parameter_type=nn.Parameter,
        paged_type=PagedTensor,
        strided=torch.strided,
        is_alias_of=_C._is_alias_of,
        any_requires_grad=_C._any_requires_grad,
        is_grad_enabled=torch.is_grad_enabled,
        is_autocast_enabled=_C._is_any_autocast_enabled,
        is_function_mode_enabled=_C._is_torch_function_mode_enabled,
        is_tracing=_C._is_tracing,
        is_transforming=_C._are_functorch_transforms_active,
        dispatch_mode_count=_C._len_torch_dispatch_stack,
        forward_ad=vars(forward_ad),
        call_plainly=_C._disabled_torch_function_impl,
        call_other_subclass=_call_other_subclass,
        no_dispatch=_C._DisableTorchDispatch,
        multiply=_C.TensorBase.__mul__,
        lack_of_room=(*LACK_OF_MEMORY, *NO_ROOM),
        readers=readers,
        find_operand=_find_operand,
        observe=observe,
        before_step=_before_step,
        global_hooks=tuple(getattr(modules, f"_global_{name}") for name in _GLOBAL_HOOKS),
        call_with_hooks=_if_of(modules, nn.Module._call_impl),
        functional=vars(functional),
        linear=_C._nn.linear,
        linear_type=nn.Linear,
        linear_forward=_if_of(nn.modules.linear, nn.Linear.forward),
    )
    _core.connect(bridge)
