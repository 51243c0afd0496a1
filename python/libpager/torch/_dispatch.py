"""The general path: any operator, on paged tensors, below autograd."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch.overrides import enable_reentrant_dispatch
from torch.utils._python_dispatch import _disable_current_modes

from libpager import _core
from libpager._errors import UnsupportedError
from libpager.torch._compile import is_traced, trace_call
from libpager.torch._experts import routed_parts
from libpager.torch._out_of_memory import retry_with_room
from libpager.torch._rows import observe

if TYPE_CHECKING:
    from libpager.torch._tensor import PagedTensor

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_aten = torch.ops.aten
_is_alias_of = torch._C._is_alias_of  # type: ignore[attr-defined]


class _Traits(NamedTuple):
    written: tuple[tuple[int, str], ...]
    """The positions and names of the arguments that the operator writes to."""
    composite: bool


@functools.cache
def _traits(operator: OpOverload) -> _Traits:
    written = tuple(
        (position, argument.name)
        for position, argument in enumerate(operator._schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    )
    return _Traits(written, operator.has_kernel_for_dispatch_key(_COMPOSITE))


def dispatch(
    paged_type: "type[PagedTensor]",
    operator: OpOverload,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    traits = _traits(operator)
    if operator.overloadpacket is _aten.set_:
        raise UnsupportedError("a paged tensor has no storage to share: clone() it first")
    if operator.is_view and traits.composite:
        # Such as reshape() in inference mode. Its parts show whether it is a view or a copy.
        return operator._op_dk(_COMPOSITE, *args, **kwargs)
    if operator.is_view:
        return _view(operator, args, kwargs)

    paged = _find(paged_type, [*args, *kwargs.values()])
    outputs = [args[at] if at < len(args) else kwargs.get(name) for at, name in traits.written]
    written = _find(paged_type, outputs)
    if is_traced(paged[0]):
        if outputs:
            return _trace_mutation(operator, args, kwargs, paged, written)
        return trace_call(operator, args, kwargs, paged_type)
    if written:
        return _write(operator, args, kwargs, paged, written)
    try:
        return _call_pinned(operator, args, kwargs, paged)
    except torch.OutOfMemoryError:
        if outputs:
            raise
        return retry_with_room(paged[0], lambda: _call_pinned(operator, args, kwargs, paged))


def _find(paged_type: "type[PagedTensor]", values: Sequence[Any]) -> "list[PagedTensor]":
    found = []
    for value in values:
        if isinstance(value, paged_type):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _find(paged_type, value)
    return found


def _map(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        return [_map(function, item) for item in value]
    if isinstance(value, tuple):
        return tuple(_map(function, item) for item in value)
    return function(value)


def _substitute(
    replacements: dict[int, torch.Tensor], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    def replace(value: Any) -> Any:
        return replacements.get(id(value), value)

    return _map(replace, args), {name: _map(replace, value) for name, value in kwargs.items()}


def _view(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Makes another paged tensor, reading nothing."""
    base: PagedTensor = args[0]
    if operator is _aten.detach.default:
        return type(base)(base._home, base._layout, base._operand)
    if operator is _aten.t.default and len(base._layout.shape) == 2:
        # Under autograd, every call of a linear layer comes here.
        if base._transposed is None:
            layout = base._layout
            layout = layout._replace(shape=layout.shape[::-1], strides=layout.strides[::-1])
            base._transposed = layout, base._home.operand(layout)
        return type(base)(base._home, *base._transposed)
    with _disable_current_modes():
        result = operator(base._layout.on_meta(), *args[1:], **kwargs)
    if isinstance(result, torch.Tensor):
        return base._view_like(result)
    return [base._view_like(part) for part in result]


def _write(
    operator: OpOverload,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    paged: "list[PagedTensor]",
    written: "list[PagedTensor]",
) -> Any:
    """Under a write lease. That is exclusive, so what is only read is copied first."""
    targets = {id(tensor): tensor for tensor in written}
    copies = {id(tensor): tensor.clone() for tensor in paged if id(tensor) not in targets}
    args, kwargs = _substitute(copies, args, kwargs)
    _require_same_shapes(operator, args, kwargs, written)

    def call(pinned: list[torch.Tensor]) -> Any:
        # An operator that reshaped these anyway must not spoil them for later leases.
        reals = dict(zip(targets, map(torch.Tensor.detach, pinned), strict=True))
        real_args, real_kwargs = _substitute(reals, args, kwargs)
        paged_of = {id(real): targets[key] for key, real in reals.items()}
        return _map(
            lambda value: paged_of.get(id(value), value), operator(*real_args, **real_kwargs)
        )

    for tensor in written:
        tensor._home.edited = True
    uses = [(tensor._operand, False, ()) for tensor in targets.values()]
    return _core.call_pinned(call, uses, _core.PIN_WRITE)


def _require_same_shapes(
    operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], written: "list[PagedTensor]"
) -> None:
    """An `out` argument of another shape would be resized, over its neighbours or not at all."""
    reshapes = torch.Tag.inplace_view in operator.tags
    if not reshapes and any(argument.is_out for argument in operator._schema.arguments):
        tensors = _find(torch.Tensor, [*args, *kwargs.values()])  # type: ignore[arg-type]
        metas = {
            id(tensor): torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
            for tensor in tensors
        }
        meta_args, meta_kwargs = _substitute(metas, args, kwargs)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That it was resized.
            operator(*meta_args, **meta_kwargs)
        reshapes = any(metas[id(tensor)].shape != tensor.shape for tensor in written)
    if reshapes:
        raise UnsupportedError(
            f"{operator} would change the shape of a paged tensor: clone() it first"
        )


def _trace_mutation(
    operator: OpOverload,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    paged: "list[PagedTensor]",
    written: "list[PagedTensor]",
) -> Any:
    if written:
        raise UnsupportedError("compiled code cannot edit a paged tensor: do that outside it")
    args, kwargs = _substitute({id(tensor): tensor.clone() for tensor in paged}, args, kwargs)
    return operator(*args, **kwargs)


def _call_pinned(
    operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], paged: "list[PagedTensor]"
) -> Any:
    # Only in inference mode does a composite arrive whole. Its parts choose kernels by whether
    # their views require gradients, and views inherit that above this level of dispatch.
    from_the_top = _traits(operator).composite and torch.is_inference_mode_enabled()

    def call(pinned: list[torch.Tensor]) -> Any:
        pairs = list(zip(paged, pinned, strict=True))

        # Some operators return a view without declaring it, as dropout does when it is off.
        def to_paged(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                for tensor, real in pairs:
                    if _is_alias_of(value, real):
                        return tensor._view_like(value)
            return value

        reals = {id(tensor): real for tensor, real in pairs}
        real_args, real_kwargs = _substitute(reals, args, kwargs)
        with enable_reentrant_dispatch() if from_the_top else contextlib.nullcontext():
            result = operator(*real_args, **real_kwargs)
        return _map(to_paged, result)

    def parts(tensor: "PagedTensor") -> Sequence[tuple[int, int]]:
        is_once = tensor._home.routed and sum(other is tensor for other in paged) == 1
        return routed_parts(operator, args, kwargs, tensor, tensor._layout) if is_once else ()

    rows = operator is _aten.embedding.default and len(paged) == 1 and paged[0] is args[0]
    uses = [(one._operand, from_the_top and one.requires_grad, parts(one)) for one in paged]
    result = _core.call_pinned(call, uses, _core.PIN_ROWS if rows else 0)
    for tensor in paged:
        if tensor._operand.count_use():
            observe(operator.overloadpacket, tensor, result)
    return result
