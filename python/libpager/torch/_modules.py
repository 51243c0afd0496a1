"""Finds the modules of a model or a pipeline, and swaps their tensors."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from libpager._errors import InvalidArgumentError
from libpager.torch._tensor import PagedTensor
from libpager.torch._wrappers import leaves, replace_leaves


def roots_of(model: Any) -> list[nn.Module]:
    """The module itself, or the networks of a pipeline."""
    if isinstance(model, nn.Module):
        return [model]
    components = getattr(model, "components", None)
    if not isinstance(components, dict):
        raise InvalidArgumentError(
            f"a {type(model).__name__} is neither a torch.nn.Module nor a diffusers pipeline"
        )
    return list(dict.fromkeys(part for part in components.values() if isinstance(part, nn.Module)))


def held_tensors(roots: list[nn.Module]) -> Iterator[tuple[nn.Module, str, torch.Tensor]]:
    """Every parameter and buffer, once for each place that holds it."""
    for module in dict.fromkeys(module for root in roots for module in root.modules()):
        for attribute, tensor in [*module._parameters.items(), *module._buffers.items()]:
            if tensor is not None:
                yield module, attribute, tensor


def paged_tensors(roots: list[nn.Module]) -> list[PagedTensor]:
    found = (leaf for _, _, tensor in held_tensors(roots) for _, leaf in leaves(tensor))
    return [leaf for leaf in found if isinstance(leaf, PagedTensor)]


def swap_tensors(roots: list[nn.Module], replace: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Replaces all that holds bytes, keeping ties. If `replace` raises, nothing has changed."""
    held = list(held_tensors(roots))
    distinct = {id(tensor): tensor for _, _, tensor in held}
    replaced = {
        key: _in_role_of(old, replace_leaves(old, replace)) for key, old in distinct.items()
    }
    for module, attribute, tensor in held:
        assign(module, attribute, replaced[id(tensor)])


def assign(module: nn.Module, attribute: str, tensor: torch.Tensor) -> None:
    place: Any = module._parameters if attribute in module._parameters else module._buffers
    place[attribute] = tensor
    if isinstance(module, nn.RNNBase):
        setattr(module, attribute, tensor)  # It keeps a list of its own.


def _in_role_of(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    if new is old:
        return new
    if isinstance(old, nn.Parameter) and type(new) is torch.Tensor:
        new = nn.Parameter(new, old.requires_grad)
    elif isinstance(old, nn.Parameter):
        # nn.Parameter() would detach it, at which some wrappers copy their scales.
        vars(new.requires_grad_(old.requires_grad))["_is_param"] = True
    if isinstance(old, PagedTensor) or type(old) in (torch.Tensor, nn.Parameter):
        tags = {name: tag for name, tag in vars(old).items() if name != "_is_param"}
        vars(new).update(tags)
    return new
