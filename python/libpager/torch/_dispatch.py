"""The general path: any operator, on paged tensors, below autograd."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch.overrides import enable_reentrant_dispatch

from libpager import _core
from libpager._errors import UnsupportedError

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


def read_only_error(action: str) -> UnsupportedError:
    return UnsupportedError(
        f"paged parameters are read-only, and {action} would change one: clone() it first"
    )


def dispatch(
    paged_type: "type[PagedTensor]",
    operator: OpOverload,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    traits = _traits(operator)
    for position, name in traits.written:
        if _find(paged_type, [args[position] if position < len(args) else kwargs.get(name)]):
            raise read_only_error(str(operator))
    if operator.overloadpacket is _aten.set_:
        raise UnsupportedError("a paged tensor has no storage to share: clone() it first")
    if not operator.is_view:
        return _call_pinned(paged_type, operator, args, kwargs)
    if traits.composite:
        # Such as reshape() in inference mode. Its parts show whether it is a view or a copy.
        return operator._op_dk(_COMPOSITE, *args, **kwargs)
    return _view(operator, args, kwargs)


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


def _view(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Makes another paged tensor, reading nothing."""
    base: PagedTensor = args[0]
    if operator is _aten.detach.default:
        return type(base)(base._operand)
    if operator is _aten.t.default:
        # Under autograd, every call of a linear layer comes here.
        if base._transposed is None:
            base._transposed = base._view_like(base._operand.layout.on_meta().t())._operand
        return type(base)(base._transposed)
    result = operator(base._operand.layout.on_meta(), *args[1:], **kwargs)
    if isinstance(result, torch.Tensor):
        return base._view_like(result)
    return [base._view_like(part) for part in result]


def _call_pinned(
    paged_type: "type[PagedTensor]",
    operator: OpOverload,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    paged = _find(paged_type, [*args, *kwargs.values()])
    # Only in inference mode does a composite arrive whole. Its parts choose kernels by whether
    # their views require gradients, and views inherit that above this level of dispatch.
    from_the_top = _traits(operator).composite and torch.is_inference_mode_enabled()

    def call(pinned: list[torch.Tensor]) -> Any:
        pairs = list(zip(paged, pinned, strict=True))
        real_of = {id(tensor): real for tensor, real in pairs}

        def to_real(value: Any) -> Any:
            return real_of.get(id(value), value)

        # Some operators return a view without declaring it, as dropout does when it is off.
        def to_paged(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                for tensor, real in pairs:
                    if _is_alias_of(value, real):
                        return tensor._view_like(value)
            return value

        real_kwargs = {name: _map(to_real, value) for name, value in kwargs.items()}
        with enable_reentrant_dispatch() if from_the_top else contextlib.nullcontext():
            result = operator(*_map(to_real, args), **real_kwargs)
        return _map(to_paged, result)

    rows = operator is _aten.embedding.default and len(paged) == 1 and paged[0] is args[0]
    reads = [(tensor._operand, from_the_top and tensor.requires_grad) for tensor in paged]
    return _core.call_pinned(call, reads, rows)
