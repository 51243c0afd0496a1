"""The tensor that stands in for a paged parameter, or for a view of one."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._pytree import tree_map_only

from libpager import _core
from libpager._errors import UnsupportedError
from libpager.torch._budget import Budget
from libpager.torch._compile import TracedHome, is_traced
from libpager.torch._dispatch import dispatch
from libpager.torch._fast_path import call_directly, call_paged
from libpager.torch._home import Declaration, Home, make_homes
from libpager.torch._layout import Layout

_Result = TypeVar("_Result")
_is_compiling = torch.compiler.is_dynamo_compiling
_storage_address = torch._C._storage_address  # type: ignore[attr-defined]

_UNCHANGED = contextlib.nullcontext()
_STAND_INS = (FakeTensor, FunctionalTensor)  # What tracers put in the place of plain tensors.

_RECURRENT = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}

_SETTING_REQUIRES_GRAD = {
    torch.Tensor.requires_grad_,
    torch.Tensor.requires_grad.__set__,  # type: ignore[attr-defined]
    torch.Tensor.detach_,
}
_TRANSPOSING = {torch.Tensor.t, torch.Tensor.T.__get__}  # type: ignore[attr-defined]
_multiply = torch._C.TensorBase.__mul__

_NO_ADDRESS = (
    "a paged tensor has no address or storage of its own: use a clone() of it, "
    "or release() its model, or take a copy.deepcopy() of that"
)


def _is_unobserved() -> bool:
    """Whether autograd, tracers and dispatch modes would all miss nothing."""
    return not (
        torch.is_grad_enabled() or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()
    )


class _HiddenFromModuleTo:
    """A static method that Module.to() does not see.

    It would swap a traceable subclass for a copy, even with nothing to convert, and that fails
    once autograd or a compiled graph refers to the parameter.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        caller = sys._getframe(1).f_back
        if caller is not None and caller.f_code is torch.nn.Module._apply.__code__:
            raise AttributeError(self._function.__name__)
        return self._function


class PagedTensor(torch.Tensor):
    """Has a shape, a dtype and a device, but no memory.

    An address that is not pinned may show another weight, so none is ever given out: each
    operation pins what it reads for as long as it takes to queue the work.
    """

    # A step that is bound by Python is bound by cache misses, so the fast path reads only slots.
    __slots__ = ("_home", "_kept_t", "_known_requires_grad", "_layout", "_operand", "_transposed")
    _home: Home
    _layout: Layout
    _operand: _core.Operand
    _transposed: tuple[Layout, _core.Operand] | None
    _kept_t: "PagedTensor | None"
    _known_requires_grad: bool | None
    _is_param = False  # What isinstance(tensor, torch.nn.Parameter) asks of a subclass.

    def __new__(
        cls, home: Any, layout: Layout | None = None, operand: _core.Operand | None = None
    ) -> "PagedTensor":
        layout = layout or home.layout
        # A view shares its parameter's version counter, which an inference tensor cannot.
        with torch.inference_mode(False) if torch.is_inference_mode_enabled() else _UNCHANGED:
            tensor = torch.Tensor._make_wrapper_subclass(
                cls,
                layout.shape,
                strides=layout.strides,
                storage_offset=layout.storage_offset,
                dtype=layout.dtype,
                device=layout.device,
            )
        tensor._known_requires_grad = None
        tensor._move_in(home, layout, operand)
        if not is_traced(tensor):
            # For native code that bypasses dispatch, and would otherwise read a null pointer.
            torch._C._set_storage_data_ptr_access_error_msg(_storage_address(tensor), _NO_ADDRESS)
        return tensor

    def _move_in(self, home: Home, layout: Layout, operand: _core.Operand | None = None) -> None:
        self._home, self._layout, self._operand = home, layout, operand or home.operand(layout)
        self._transposed = self._kept_t = None
        if not is_traced(self):
            home.views[id(self)] = self

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if _is_compiling():
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))
        if func in _TRANSPOSING and args[0]._known_requires_grad is False and _is_unobserved():
            return args[0]._frozen_transpose(func)
        if func in _RECURRENT:
            # cuDNN looks at these weights' storage, and copies them into one buffer in any case.
            args = tree_map_only(PagedTensor, lambda one: one.clone() if one.is_cuda else one, args)
        result = call_paged(cls, func, types, args, kwargs)
        if func in _SETTING_REQUIRES_GRAD and isinstance(args[0], PagedTensor):
            args[0]._known_requires_grad = args[0].requires_grad if args[0]._base is None else None
        return result

    def _frozen_transpose(self, transpose: Callable[[torch.Tensor], Any]) -> Any:
        """Quantized layers take one in every step, and making it costs as much as their product."""
        if self._kept_t is None or self._kept_t._known_requires_grad is not False:
            with torch._C.DisableTorchFunctionSubclass():
                view = transpose(self)
                if self.dim() != 2:
                    return view
                kept = view.detach()  # A view refers to its base, and neither would ever be freed.
            kept._known_requires_grad = False
            self._kept_t = kept
        return self._kept_t

    # Norms multiply by their weight. This spares them PyTorch's detour to __torch_function__.
    def __mul__(self, other: Any) -> torch.Tensor:
        if _is_compiling() or type(self) is not PagedTensor or type(other) is not torch.Tensor:
            return _multiply(self, other)
        product: torch.Tensor = call_directly(PagedTensor, _multiply, self, other)
        return product

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        # Another subclass unwraps itself first, so that it never sees pinned memory.
        if not all(issubclass(kind, (PagedTensor, *_STAND_INS)) for kind in types):
            return NotImplemented
        return dispatch(PagedTensor, func, args, kwargs or {})

    def _view_like(self, view: torch.Tensor) -> "PagedTensor":
        return type(self)(self._home, self._layout.like(view))

    # For tracers.

    @property
    def _handle(self) -> torch.Tensor:
        return self._home.handle

    def __tensor_flatten__(self) -> tuple[list[str], tuple["type[PagedTensor]", Layout]]:
        # Blocks differ in their leads, and should share a graph.
        return ["_handle"], (type(self), self._layout._replace(lead=0))

    @_HiddenFromModuleTo
    def __tensor_unflatten__(inner: Any, context: Any, size: Any, stride: Any) -> Any:
        (kind, layout), handle = context, inner["_handle"]
        if type(handle) is torch.Tensor and not handle.is_meta:
            return kind(*Home.resolve(handle, layout))
        return kind(TracedHome(handle), layout)

    def _read(self, reader: Callable[[torch.Tensor], _Result]) -> _Result:
        """Calls `reader`, which must keep no view, on the pinned tensor."""
        return _core.call_pinned(lambda pinned: reader(pinned[0]), [(self._operand, False, ())])

    def _copy_to(self, device: torch.device) -> torch.Tensor:
        """Of a dense tensor. On the CPU the copy is misaligned alike, for the same bits."""
        lead = self._layout.lead
        storage = torch.UntypedStorage(lead + self.nbytes, device=device)
        copy = torch.empty(0, dtype=self.dtype, device=device)
        copy.set_(storage[lead:] if lead else storage, 0, self.shape, self.stride())
        return self._read(copy.copy_)

    def _plain_copy(self) -> torch.Tensor:
        copy = self._read(torch.clone)
        if self._is_param:
            return torch.nn.Parameter(copy, self.requires_grad)
        return copy.requires_grad_(self.requires_grad)

    # What follows reaches a plain tensor's memory without an operator.

    def __repr__(self) -> str:  # type: ignore[override]
        if is_traced(self):
            return f"{type(self).__name__}({self._layout})"
        text = _core.call_pinned(
            lambda pinned: repr(pinned[0]), [(self._operand, self.requires_grad, ())]
        )
        return f"Parameter containing:\n{text}" if self._is_param else text

    def __format__(self, format_spec: str) -> str:
        return format(self.item() if self.dim() == 0 else repr(self), format_spec)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self._plain_copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        if is_traced(self):  # For the key of the compiler's cache.
            return str, (f"{self!r} {self.requires_grad}",)
        return self._plain_copy().__reduce_ex__(protocol)

    def tolist(self) -> Any:
        return self._read(torch.Tensor.tolist)

    def numpy(self, *, force: bool = False) -> Any:
        array = self.clone().numpy(force=force)
        array.flags.writeable = False  # Writing to the copy would silently miss the parameter.
        return array

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        # Module.to() assigns every parameter, also when there is nothing to convert.
        if isinstance(value, PagedTensor) and value._operand is self._operand:
            return
        ours, theirs = ((each.shape, each.dtype, each.device) for each in (self, value))
        if ours != theirs or not self._is_param or self._layout != self._home.layout:
            raise UnsupportedError(
                "a paged parameter cannot be moved, converted or given data of another shape: "
                "choose the device and the dtype before paging, or release() the model first"
            )
        self._leave_views_behind()
        self.detach().copy_(value.detach())

    def _leave_views_behind(self) -> None:
        """Views keep the old values when a parameter is given other data, so they get a copy."""
        home, self._kept_t = self._home, None
        views = [view for view in list(home.views.values()) if view is not self]
        if not views:
            return
        old = Declaration(self._copy_to(torch.device("cpu")), "old values", "old values")
        [[other]] = make_homes([[old]], Budget(home.pager, None))
        for view in views:
            del home.views[id(view)]
            view._move_in(other, view._layout)

    def _refuse_address(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(_NO_ADDRESS)

    def data_ptr(self) -> Any:
        # PEFT compares addresses to tell whether weights are still tied after a merge. What it gets
        # is no number, so it cannot be used as one.
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("peft."):
            self._refuse_address()
        return self._home, self._layout.extent()[0]

    const_data_ptr = storage = share_memory_ = __dlpack__ = _refuse_address

    def untyped_storage(self) -> torch.UntypedStorage:
        if not is_traced(self) and torch._guards.TracingContext.try_get() is None:
            self._refuse_address()
        return super().untyped_storage()  # A tracer asks which tensors share it, and no more.

    @property
    def __cuda_array_interface__(self) -> NoReturn:
        raise AttributeError(_NO_ADDRESS)  # Libraries probe for it with hasattr().

    def is_shared(self) -> bool:
        return False

    def _refuse_callback(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError("a paged tensor takes no element-wise callback: clone() it first")

    apply_ = map_ = map2_ = _refuse_callback


class QuietPagedTensor(PagedTensor):
    """One that code which looks for a __torch_function__ takes for a plain tensor. It is slower."""

    __slots__ = ()

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
