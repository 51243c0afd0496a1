"""Tensor subclasses that wrap other tensors, as quantized weights wrap their data and scales."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from libpager.torch._tensor import PagedTensor


def leaves(tensor: torch.Tensor, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors that hold its bytes, which may be just itself."""
    if not _wraps(tensor):
        yield name, tensor
        return
    for attribute, inner in _parts(tensor)[0].items():
        if isinstance(inner, torch.Tensor):
            yield from leaves(inner, f"{name}.{attribute}")


def replace_leaves(
    tensor: torch.Tensor, replace: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    if not _wraps(tensor):
        return replace(tensor)
    parts, context = _parts(tensor)
    replaced = {
        attribute: replace_leaves(inner, replace) if isinstance(inner, torch.Tensor) else inner
        for attribute, inner in parts.items()
    }
    wrapper: Any = type(tensor)
    rebuilt: torch.Tensor = wrapper.__tensor_unflatten__(
        replaced, context, tensor.size(), tensor.stride()
    )
    return rebuilt


def _wraps(tensor: torch.Tensor) -> bool:
    return not isinstance(tensor, PagedTensor) and is_traceable_wrapper_subclass(tensor)


def _parts(wrapper: Any) -> tuple[dict[str, Any], Any]:
    attributes, context = wrapper.__tensor_flatten__()
    return {attribute: getattr(wrapper, attribute) for attribute in attributes}, context
