"""The general path: any operator, on paged tensors, below autograd."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._ops import OpOverload
from torch.overrides import enable_reentrant_dispatch

from libpager import _core
from libpager.torch._assignment import assign, convert, is_converting
from libpager.torch._call import call_on_values, find_paged
from libpager.torch._content import Resident, View
from libpager.torch._conversion import Conversion
from libpager.torch._layout import Layout
from libpager.torch._operators import Kind, traits_of
from libpager.torch._storage import (
    Paged,
    PagedStorage,
    adopt,
    borrow,
    content_of,
    new_tensor,
    view_of,
)

_C: Any = torch._C
_aten = torch.ops.aten
_Handler = Callable[[OpOverload, Sequence[Any], dict[str, Any]], Any]
_Shortcut = Callable[[Any, Any], Any]


def dispatch(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    handler = _handlers.get(operator)
    if handler is None:
        special = _BY_OPERATOR.get(operator.overloadpacket)
        by_kind = _BY_KIND.get(traits_of(operator).kind, call_on_values)
        handler = _handlers[operator] = special or by_kind
        shortcuts[id(operator)] = _shortcut_for(operator, handler)
    with _C.DisableTorchFunction():
        return handler(operator, args, kwargs)


def _natively(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with _C._DisableTorchDispatch():
        return operator._op(*args, **kwargs)


def _view(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Makes another paged tensor, reading nothing."""
    base = args[0]
    result = _natively(operator, args, kwargs)
    if not isinstance(base, Paged):
        return result
    if isinstance(result, torch.Tensor):
        return adopt(result, base._view_type)
    return [adopt(part, base._view_type) for part in result]


def _composite_view(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    # Its parts are known as views only above this level of dispatch, unless it already is as one.
    is_known = operator.has_kernel_for_dispatch_key(_C.DispatchKey.ADInplaceOrView)
    is_new = torch.is_inference_mode_enabled() and not is_known
    with enable_reentrant_dispatch() if is_new else contextlib.nullcontext():
        return operator._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def _reshape_in_place(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    _natively(operator, args, kwargs)
    _core.forget_operand(args[0])
    return args[0]


def _set(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """set_() is `.data =` with another spelling."""
    tensor, *rest = args
    source = rest[0] if rest else None
    if isinstance(source, PagedStorage):
        with _C._DisableTorchDispatch():
            meta = torch.empty(0, dtype=tensor.dtype, device="meta")
            meta.set_(torch.UntypedStorage(source.nbytes(), device="meta"), *rest[1:], **kwargs)
        source = new_tensor(source.view(Layout.of(meta)), Paged._view_type)
    elif not isinstance(source, Paged):
        with _C._DisableTorchDispatch():
            source = operator._op(tensor.new_empty(0), *rest, **kwargs)
    elif (source.dtype, source.device) != (tensor.dtype, tensor.device):
        raise RuntimeError(f"cannot set a {tensor.type()} to a {source.type()}")
    assign(borrow(tensor), source)
    return tensor


def _is_set_to(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    left, right = args
    if isinstance(left, Paged) and isinstance(right, Paged):
        return view_of(left) == view_of(right)
    return call_on_values(operator, args, kwargs)


def _list_by_list(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """So that an optimizer's step over all parameters needs the room of one."""
    count = len(args[0])
    scalars = {at for at, one in enumerate(operator._schema.arguments) if one.name == "scalars"}

    def part(value: Any, index: int, is_scalars: bool = False) -> Any:
        is_list = is_scalars or isinstance(value, list | tuple)
        return value[index : index + 1] if is_list and len(value) == count else value

    lengths = {len(one) for one in args if isinstance(one, list | tuple)}
    if not isinstance(args[0], list | tuple) or not lengths <= {0, count}:
        return call_on_values(operator, args, kwargs)
    results = [
        call_on_values(
            operator,
            [part(value, index, at in scalars) for at, value in enumerate(args)],
            {name: part(value, index) for name, value in kwargs.items()},
        )
        for index in range(count)
    ]
    if operator._schema.name.startswith("aten::_foreach_"):  # Their kernels do this themselves.
        written = find_paged(traits_of(operator).written(args, kwargs))
        torch.autograd.graph.increment_version(written)
    if results[0] is None:
        return None
    if isinstance(results[0], tuple):
        return tuple(
            [one for part in parts for one in part] for parts in zip(*results, strict=True)
        )
    return [one for part in results for one in part]


def _to_copy(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A view, where a copy would replace the weight or be kept by autograd or autocast."""
    tensor = args[0]
    is_kept = _core.is_in_scope() and (torch.is_grad_enabled() or _C._is_any_autocast_enabled())
    if not is_kept and not is_converting():
        return call_on_values(operator, args, kwargs)
    device = kwargs.get("device") or tensor.device
    is_strided = kwargs.get("layout") in (None, torch.strided) and not kwargs.get("pin_memory")
    if "out" in kwargs or not is_strided or device.type not in ("cpu", "cuda"):
        return call_on_values(operator, args, kwargs)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    is_cast = device == tensor.device and not isinstance(content_of(tensor).backing, Resident)
    if tensor.numel() > 0 and (is_converting() or is_cast):
        dtype = kwargs.get("dtype") or tensor.dtype
        return convert(tensor, dtype, torch.device(device), kwargs.get("memory_format"))
    return call_on_values(operator, args, kwargs)


def _embedding(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Of a converted table, only the rows that are looked up are converted."""
    if isinstance(args[0], Paged) and not kwargs:
        content, layout = view_of(args[0])
        backing = content.backing
        if isinstance(backing, Conversion) and backing.layout == layout:
            source: View = backing.source
            if source.content.device == content.device:
                table = new_tensor(source, args[0]._view_type)
                return _embedding(operator, [table, *args[1:]], kwargs).to(layout.dtype)
    return call_on_values(operator, args, kwargs)


def _if_resident(otherwise: Any) -> _Handler:
    """For what asks about, or tells the allocator of, memory that is not PyTorch's."""

    def handler(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        is_resident = isinstance(content_of(args[0]).backing, Resident)
        return call_on_values(operator, args, kwargs) if is_resident else otherwise

    return handler


def _shortcut_for(operator: OpOverload, handler: _Handler) -> _Shortcut | None:
    traits = traits_of(operator)
    is_simple = traits.kind is Kind.VALUES and traits.is_simple and not traits.composite
    if handler is call_on_values and is_simple:
        return partial(_core.try_operator, operator._op, operator, True)
    if handler is _view and [str(one.type) for one in operator._schema.returns] == ["Tensor"]:
        return partial(_core.try_view, operator._op)
    return None


shortcuts: dict[int, _Shortcut | None] = {}
"""By an operator's id, which is quicker than its hash. Each returns None if it cannot be taken."""

_handlers: dict[OpOverload, _Handler] = {}
_BY_KIND: dict[Kind, _Handler] = {
    Kind.SHAPES: _natively,
    Kind.VIEW: _view,
    Kind.COMPOSITE_VIEW: _composite_view,
    Kind.RESHAPES_IN_PLACE: _reshape_in_place,
    Kind.LIST_BY_LIST: _list_by_list,
}
_BY_OPERATOR: dict[Any, _Handler] = {
    _aten.set_: _set,
    _aten.is_set_to: _is_set_to,
    _aten._to_copy: _to_copy,
    _aten.embedding: _embedding,
    _aten.record_stream: _if_resident(None),
    _aten.is_pinned: _if_resident(False),
}
