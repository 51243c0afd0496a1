"""All that paging changes in PyTorch and in a module, besides its tensors.

Each of these is a place where PyTorch gives a tensor's type no say. They are installed when the
first model is paged, and change nothing for plain tensors.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.autograd.function import BackwardCFunction, Function
from torch.nn.utils import parametrize
from torch.optim.optimizer import _foreach_supported_types as optimizers_foreach_types
from torch.utils import _foreach_utils, dlpack

from libpager import _core
from libpager.torch._addresses import exported
from libpager.torch._assignment import converting
from libpager.torch._bridge import connect
from libpager.torch._modes import never_compiled, not_a_graph_of_its_own
from libpager.torch._replaced import before_registration
from libpager.torch._saving import guard_saving, guard_torchao
from libpager.torch._storage import Paged, borrow, is_plain
from libpager.torch._tensor import PagedTensor, QuietPagedTensor, paged_alias, plain_type_of

_C: Any = torch._C
_is_compiling = torch.compiler.is_dynamo_compiling
_call_module, _call_scoped = _core.call_module, _core.call_scoped

# A recurrent layer would move its weights into one allocation.
_FLATTEN = "flatten_parameters"


@functools.cache
def install() -> torch.library.Library:
    connect()
    _open_scopes()
    # Both would swap a traceable parameter for a new one, and the first converts whole models.
    wrap(nn.Module, "_apply", _while_converting)
    wrap(parametrize, "_maybe_set", _while_converting)
    _keep_aliases_paged()
    wrap(dlpack, "to_dlpack", _export)
    torch.to_dlpack = dlpack.to_dlpack  # type: ignore[attr-defined]
    guard_saving(wrap)
    nn.modules.module.register_module_parameter_registration_hook(before_registration)
    # Or optimizers would choose other kernels, which round differently.
    types: Any
    for types in (optimizers_foreach_types, _foreach_utils._foreach_supported_types):
        types.extend((PagedTensor, QuietPagedTensor))
    library = torch.library.Library("aten", "IMPL")  # Its kernel lasts as long as it does.
    # Every tensor with a __torch_dispatch__ has this key, which comes before autograd's.
    library.impl("_has_compatible_shallow_copy_type", _before_set_data, "PythonTLSSnapshot")
    return library


def wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` gets the function that it replaces, and its arguments."""
    plain = getattr(owner, name)

    @functools.wraps(plain)
    @not_a_graph_of_its_own
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return plain(*args, **kwargs) if _is_compiling() else replacement(plain, *args, **kwargs)

    setattr(owner, name, wrapper)


def wrap_once(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """For a library that may be imported later, and so is looked for each time."""
    plain = getattr(owner, name, None)
    if plain is not None and not hasattr(plain, "__wrapped__"):
        wrap(owner, name, replacement)


def _open_scopes() -> None:
    """Around each call of a module, and of a custom autograd function in either direction."""
    call_plainly, apply_plainly = nn.Module.__call__, vars(Function)["apply"]

    @functools.wraps(call_plainly)
    @not_a_graph_of_its_own
    def call(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return call_plainly(self, *args, **kwargs)
        return _call_module(self, args, kwargs)

    @not_a_graph_of_its_own
    def apply(cls: type, *args: Any, **kwargs: Any) -> Any:
        return _call_scoped(apply_plainly.__get__(None, cls), args, kwargs)

    if call_plainly is nn.Module._wrapped_call_impl:
        nn.Module.__call__ = call  # type: ignore[method-assign]
    else:  # Another library was here first, and the extension would bypass it.
        wrap(nn.Module, "__call__", _in_a_scope)
    Function.apply = classmethod(apply)
    for name in ("apply", "apply_boxed", "apply_jvp"):
        if hasattr(BackwardCFunction, name):
            wrap(BackwardCFunction, name, _in_a_scope)


@not_a_graph_of_its_own
def _in_a_scope(plain: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _call_scoped(plain, args, kwargs)


def _while_converting(plain: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with converting():
        return plain(*args, **kwargs)


def _keep_aliases_paged() -> None:
    """Parameter subclasses, such as quantized ones, make themselves of other tensors this way."""
    plain = torch.Tensor._make_subclass

    # The compiler has its own version, whose signature this must have.
    @not_a_graph_of_its_own
    def _make_subclass(
        cls: type[Any], data: torch.Tensor, requires_grad: bool = False, **kwargs: Any
    ) -> Any:
        requires_grad = kwargs.pop("require_grad", requires_grad)
        if _is_compiling() or not isinstance(data, Paged):
            return plain(cls, data, requires_grad, **kwargs)
        return paged_alias(plain, plain_type_of(cls), data, requires_grad, **kwargs)

    torch.Tensor._make_subclass = staticmethod(_make_subclass)  # type: ignore[method-assign, assignment]


@never_compiled
def _before_set_data(tensor: torch.Tensor, data: torch.Tensor) -> Any:
    """`tensor.data = data` asks this first. A plain tensor that takes paged data becomes paged."""
    if isinstance(tensor, Paged):
        _core.forget_operand(tensor)
    elif isinstance(data, Paged) and is_plain(tensor):
        borrow(tensor)
    operator = torch.ops.aten._has_compatible_shallow_copy_type.default
    with _C.DisableTorchFunction():
        return operator._op_dk(_C.DispatchKey.CompositeImplicitAutograd, tensor, data)


def _export(plain: Callable[..., Any], /, data: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return plain(exported(data) if isinstance(data, Paged) else data, *args, **kwargs)


def patch_modules(modules: list[nn.Module], device: torch.device) -> None:
    guard_torchao(wrap_once)
    for module in modules if device.type == "cuda" else ():
        if hasattr(type(module), _FLATTEN):
            vars(module)[_FLATTEN] = _never


def unpatch_modules(modules: list[nn.Module]) -> None:
    for module in modules:
        if vars(module).get(_FLATTEN) is _never:
            del vars(module)[_FLATTEN]


def _never(*args: object, **kwargs: object) -> bool:
    return False
