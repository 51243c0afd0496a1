"""Paged tensors under torch.compile.

To a tracer, a paged tensor wraps a small handle. Each operator that reads one becomes a call of
libpager::call, which pins when the graph runs. So the graph holds no address, and one graph serves
every block of a model.
"""

import functools
import json
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch._ops import OpOverload

from libpager._errors import UnsupportedError
from libpager.torch._home import Home
from libpager.torch._layout import Layout

if TYPE_CHECKING:
    from libpager.torch._tensor import PagedTensor


class TracedHome(NamedTuple):
    handle: torch.Tensor

    def operand(self, layout: Layout) -> None:
        return None


def is_traced(tensor: "PagedTensor") -> bool:
    return tensor._operand is None


def trace_call(
    operator: OpOverload,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    paged_type: "type[PagedTensor]",
) -> Any:
    """Writes the call as text, since compiled graphs are cached across processes."""
    tensors: list[torch.Tensor] = []
    sizes: list[Any] = []

    def encode(value: Any) -> Any:
        if isinstance(value, paged_type):
            tensors.append(value._home.handle)
            return {"paged": len(tensors) - 1, "layout": encode(value._layout)}
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            return {"tensor": len(tensors) - 1}
        if isinstance(value, torch.SymInt):
            sizes.append(value)
            return {"size": len(sizes) - 1}
        if isinstance(value, torch.device):
            return {"device": str(value)}
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return {"constant": str(value).removeprefix("torch.")}
        if isinstance(value, list | tuple):
            return [encode(item) for item in value]
        return float(value) if isinstance(value, torch.SymFloat) else value

    returns = [str(result.type) for result in operator._schema.returns]
    if returns != ["List[Tensor]"] and set(returns) != {"Tensor"}:
        raise UnsupportedError(f"compiled code cannot call {operator} on a paged tensor")
    named = {name: encode(value) for name, value in kwargs.items()}
    results = _call(json.dumps([str(operator), encode(args), named]), tensors, sizes)
    if returns == ["List[Tensor]"]:
        return results
    return results[0] if len(returns) == 1 else tuple(results)


@functools.cache
def _parse(text: str) -> tuple[OpOverload, list[Any], dict[str, Any]]:
    name, args, kwargs = json.loads(text)
    return attrgetter(name)(torch.ops), args, kwargs


def _run(
    text: str,
    tensors: list[torch.Tensor],
    sizes: list[int],
    make_paged: Callable[[torch.Tensor, Layout], torch.Tensor],
) -> list[torch.Tensor]:
    def decode(value: Any) -> Any:
        match value:
            case list():
                return [decode(item) for item in value]
            case {"paged": index, "layout": layout}:
                fields = (
                    tuple(field) if isinstance(field, list) else field for field in decode(layout)
                )
                return make_paged(tensors[index], Layout._make(fields))
            case {"tensor": index}:
                return tensors[index]
            case {"size": index}:
                return sizes[index]
            case {"device": name}:
                return torch.device(name)
            case {"constant": name}:
                return getattr(torch, name)
        return value

    operator, args, kwargs = _parse(text)
    result = operator(*decode(args), **{name: decode(value) for name, value in kwargs.items()})
    results = [result] if isinstance(result, torch.Tensor) else result
    # A backward operator leaves out the gradients that nobody asked for.
    return [torch.empty(0) if part is None else part for part in results]


@torch.library.custom_op("libpager::call", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _call(text: str, tensors: list[torch.Tensor], sizes: list[int]) -> list[torch.Tensor]:
    from libpager.torch._tensor import PagedTensor

    results = _run(
        text, tensors, sizes, lambda handle, layout: PagedTensor(*Home.resolve(handle, layout))
    )
    return [result.clone() if isinstance(result, PagedTensor) else result for result in results]


@_call.register_fake
def _call_on_fakes(text: str, tensors: list[torch.Tensor], sizes: list[int]) -> list[torch.Tensor]:
    def make_fake(handle: torch.Tensor, layout: Layout) -> torch.Tensor:
        return torch.empty_strided(
            layout.shape, layout.strides, dtype=layout.dtype, device=layout.device
        )

    return _run(text, tensors, sizes, make_fake)
