"""The type that a parameter has while it is paged, and that its views have."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from libpager import _core
from libpager.torch import _compile, _copies
from libpager.torch._addresses import address_of, exported, lent
from libpager.torch._assignment import assign, is_converting
from libpager.torch._content import read
from libpager.torch._dispatch import dispatch, shortcuts
from libpager.torch._modes import Plainly, never_compiled
from libpager.torch._storage import Paged, adopt, view_of

_C: Any = torch._C
_has_function_mode = _C._is_torch_function_mode_enabled


class _OnlyWhile:
    """An attribute that is there only while something holds."""

    def __init__(self, value: Any, condition: Callable[[], bool]) -> None:
        self._value, self._condition = value, condition

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        if not self._condition():
            raise AttributeError(self._name)
        return self._value


def _on_lent(name: str) -> Callable[..., Any]:
    """For a method that reaches a plain tensor's memory, and returns that tensor."""

    @never_compiled
    def method(self: Paged, *args: Any) -> Paged:
        others = (lent(one) if isinstance(one, Paged) else one for one in args)
        getattr(lent(self).requires_grad_(self.requires_grad), name)(*others)
        return self

    return method


def _on_pinned(name: str) -> Callable[..., Any]:
    """For a method that torch.tensor() calls on its elements, with __torch_dispatch__ off."""

    @never_compiled
    def method(self: Paged) -> Any:
        if _compile.is_traced(self):
            return getattr(torch.Tensor, name)(self)
        with Plainly():
            return read(getattr(torch.Tensor, name), [view_of(self)])

    return method


class PagedTensor(Paged):
    """Has a shape, a dtype and a device, but no memory.

    An address that is not pinned may show another weight, so each operation pins what it reads for
    as long as it takes to queue the work.
    """

    def __new__(cls, data: Any = None, requires_grad: bool = True) -> Any:
        """For code that makes a parameter of the type of another."""
        return nn.Parameter(data, requires_grad)

    __torch_function__: Any = classmethod(_core.torch_function)

    @classmethod
    @never_compiled
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # With gradients every weight comes this way, several times in a step.
        shortcut = shortcuts.get(id(func))
        if shortcut and types == _ALONE and not _has_function_mode():
            result = shortcut(tuple(args), kwargs)
            if result is not None:
                return result
        # Another subclass unwraps itself first, so that it never sees pinned memory.
        if len(types) > 1 and not all(
            issubclass(one, (Paged, *_compile.STAND_INS)) for one in types
        ):
            return NotImplemented
        run = _compile.trace if _compile.involves_a_tracer(args, kwargs) else dispatch
        return run(func, args, kwargs)

    data = property(_C.TensorBase.data.__get__, never_compiled(assign))

    @never_compiled
    def as_subclass(self, cls: Any) -> Any:
        return paged_alias(_C.TensorBase.as_subclass, self, plain_type_of(cls))

    # For tracers. nn.Module would swap a traceable parameter for a new one when it converts it.

    _handle = _compile.Handle()
    __tensor_flatten__ = _compile.flatten
    __tensor_unflatten__ = _OnlyWhile(_compile.unflatten, lambda: not is_converting())

    # What follows reaches a plain tensor's memory without an operator.

    data_ptr = const_data_ptr = never_compiled(address_of)
    __deepcopy__ = never_compiled(_copies.deep_copy)
    apply_, map_, map2_ = map(_on_lent, ("apply_", "map_", "map2_"))
    __bool__, __complex__ = map(_on_pinned, ("__bool__", "__complex__"))
    __float__, __index__, __int__ = map(_on_pinned, ("__float__", "__index__", "__int__"))
    # A consumer that finds this table would bypass __dlpack__.
    __dlpack_c_exchange_api__ = _OnlyWhile(None, lambda: False)

    @never_compiled
    def __reduce_ex__(self, protocol: Any) -> Any:
        if _compile.is_traced(self):  # For the key of the compiler's cache.
            return str, (f"{self!r} {self.requires_grad}",)
        return _copies.reduce(self, protocol)

    @never_compiled
    def __dlpack__(self, **options: Any) -> Any:
        return exported(self).requires_grad_(self.requires_grad).__dlpack__(**options)

    @property
    @never_compiled
    def __cuda_array_interface__(self) -> Any:
        if not self.is_cuda:
            raise AttributeError("__cuda_array_interface__")
        if not _core.is_in_scope():  # Libraries probe for it with hasattr().
            raise AttributeError("a paged tensor has an address only in a call or in a lease()")
        return exported(self).requires_grad_(self.requires_grad).__cuda_array_interface__

    @never_compiled
    def numpy(self, *, force: bool = False) -> Any:
        plain = lent(self) if self.is_cpu else self.detach().cpu() if force else self.new_empty(0)
        return plain.requires_grad_(self.requires_grad).numpy(force=force)

    @never_compiled
    def tolist(self) -> Any:
        with Plainly():
            return read(torch.Tensor.tolist, [view_of(self)])

    def share_memory_(self) -> "PagedTensor":
        if self.is_cpu:
            self.untyped_storage().share_memory_()
        return self

    def __copy__(self) -> torch.Tensor:
        alias: torch.Tensor = self.data.requires_grad_(self.requires_grad)
        vars(alias).update(vars(self))
        return alias

    @never_compiled
    def __repr__(self) -> str:  # type: ignore[override]
        if _compile.is_traced(self):
            return f"{type(self).__name__}({_compile.flatten(self)[1][1]})"

        def describe(plain: torch.Tensor) -> str:
            return repr(plain.detach().requires_grad_(self.requires_grad))

        with Plainly():
            text = read(describe, [view_of(self)])
        return f"Parameter containing:\n{text}" if "_is_param" in vars(self) else text

    def __format__(self, format_spec: str) -> str:
        return format(self.item() if self.dim() == 0 else repr(self), format_spec)


class QuietPagedTensor(PagedTensor):
    """One that code which looks for a __torch_function__ takes for a plain tensor. It is slower."""

    __torch_function__ = _C._disabled_torch_function_impl


class _PagedParameter(PagedTensor, nn.Parameter):
    """What comes after a subclass of nn.Parameter, whose super() calls so reach the fast path."""

    __deepcopy__ = nn.Parameter.__deepcopy__
    __reduce_ex__ = nn.Parameter.__reduce_ex__
    __repr__ = nn.Parameter.__repr__


def paged_alias(make: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls one of PyTorch's own ways to give a tensor an alias of another type."""
    with _C.DisableTorchFunction(), _C._DisableTorchDispatch():
        return adopt(make(*args, **kwargs))


def plain_type_of(kind: Any) -> Any:
    return kind._plain_type if issubclass(kind, Paged) else kind


@functools.cache
def _paged_type_of(plain: Any) -> type[Paged]:
    """A subclass, such as a quantized parameter's, keeps its name and its methods."""
    if plain in (torch.Tensor, nn.Parameter):
        return PagedTensor

    def torch_function(func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        theirs = tuple(plain_type_of(one) for one in types if one is not PagedTensor)
        return plain.__torch_function__(func, theirs, args, kwargs)

    namespace = {
        "__module__": plain.__module__,
        "__new__": lambda cls, *args, **kwargs: plain(*args, **kwargs),
        "_plain_type": plain,
    }
    is_parameter = issubclass(plain, nn.Parameter)
    if plain.__torch_function__ is _C._disabled_torch_function_impl:
        namespace["__torch_function__"] = plain.__torch_function__
    elif not is_parameter:  # Its results are of its own type, and of no paged one.
        namespace["__torch_function__"] = staticmethod(torch_function)
    bases = plain, _PagedParameter if is_parameter else PagedTensor
    kind: type[Paged] = type(plain)(plain.__name__, bases, namespace)
    return kind


_ALONE = (PagedTensor,)
Paged._view_type = PagedTensor
QuietPagedTensor._view_type = QuietPagedTensor
Paged._paged_type_of = _paged_type_of
# Norms multiply by their weight. This spares them PyTorch's detour to __torch_function__.
PagedTensor.__mul__ = _core.make_multiply(PagedTensor)  # type: ignore[method-assign]
