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


def staged_for(device: torch.device, patches: Any) -> Any:
    """A copy from memory that is not pinned would make the host wait for the prefetches."""
    if device.type != "cuda":
        return patches
    return _rebuilt(patches, lambda tensor: tensor.pin_memory() if _is_plain(tensor) else tensor)


def _is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor and tensor.is_cpu and tensor.is_contiguous()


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
    if not _is_plain(tensor):
        return tensor.clone()
    lead = tensor.data_ptr() % _ALIGNMENT // tensor.itemsize
    return tensor.new_empty(lead + tensor.numel())[lead:].view(tensor.shape).copy_(tensor)
