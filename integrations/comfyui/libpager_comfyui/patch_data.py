"""The tensors in ComfyUI's patches, which are mapped from files that may change."""

import copy
from collections.abc import Callable
from typing import Any

import torch

_ALIGNMENT = 64


def elements_in(patches: Any) -> int:
    counts: list[int] = []
    _rebuilt(patches, lambda tensor: counts.append(tensor.numel()))
    return sum(counts)


def private_copy(patches: Any) -> Any:
    return _rebuilt(patches, _copy_of)


def _rebuilt(value: Any, change: Callable[[torch.Tensor], object]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(_rebuilt(one, change) for one in value)
    if type(value) is dict:
        return {name: _rebuilt(one, change) for name, one in value.items()}
    if hasattr(value, "calculate_weight"):  # An adapter, such as a LoRA.
        value = copy.copy(value)
        vars(value).update(_rebuilt(vars(value), change))
    return value


def _copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """With its alignment, on which the bits of a CPU's products can depend."""
    if type(tensor) is not torch.Tensor or not tensor.is_cpu or not tensor.is_contiguous():
        return tensor.clone()
    lead = tensor.data_ptr() % _ALIGNMENT // tensor.itemsize
    return tensor.new_empty(lead + tensor.numel())[lead:].view(tensor.shape).copy_(tensor)
