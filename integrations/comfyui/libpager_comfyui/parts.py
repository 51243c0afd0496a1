"""The plain tensors that a weight consists of: itself, or a quantized one's data and scales."""

from typing import Any

import torch

Parts = dict[str, torch.Tensor]


def parts_of(weight: Any) -> Parts:
    if not _is_quantized(weight):
        return {"": weight}
    return {name: getattr(weight, name) for name in weight.__tensor_flatten__()[0]}


def with_parts(weight: Any, parts: Parts) -> Any:
    """A new weight like it, in which these take the place of some of its own."""
    if not _is_quantized(weight):
        return parts[""]
    context = weight.__tensor_flatten__()[1]
    return weight.__tensor_unflatten__(
        parts_of(weight) | parts, context, weight.size(), weight.stride()
    )


def _is_quantized(weight: Any) -> bool:
    """A paged tensor can be flattened too, for PyTorch's compiler alone."""
    return hasattr(weight, "layout_cls")
