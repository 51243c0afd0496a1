"""The values that weights were paged with, as plain tensors that cost no RAM."""

import functools
from typing import Any

import torch
from torch import nn

from libpager._errors import InvalidArgumentError
from libpager.torch._copies import attributes_of
from libpager.torch._deferred import deferred
from libpager.torch._files import File
from libpager.torch._joined import joined
from libpager.torch._storage import Paged, new_tensor, origin_of
from libpager.torch._wrappers import rebuilt


def originals(module: nn.Module) -> dict[str, torch.Tensor]:
    """Returns a module's parameters and buffers with the values that they were paged with.

    The tensors are on the CPU. They are private mappings of their files, so they take no RAM of
    their own, and edits to them reach neither the files nor the module. What is not paged is copied
    as it is now.

    Args:
        module: A paged module.

    Returns:
        Each parameter and buffer, by its name.
    """
    if not isinstance(module, nn.Module):
        raise InvalidArgumentError(f"a {type(module).__name__} is not a torch.nn.Module")
    mapping_of = functools.cache(File.map)

    def original(tensor: torch.Tensor) -> torch.Tensor:
        origin = origin_of(tensor) if isinstance(tensor, Paged) else None
        if origin is None or origin.recipe or not origin.slot.extents:
            return tensor.detach().to("cpu", copy=True)
        windows = [one.window(mapping_of(one.file)) for one in origin.slot.extents]
        if len(windows) > 1:
            return joined(windows, origin.layout)
        mapped = origin.layout.over(windows[0])
        if origin.loaded_as is None:
            return mapped
        return new_tensor(deferred(mapped, origin.loaded_as), Paged._view_type)

    def in_its_role(tensor: torch.Tensor) -> torch.Tensor:
        made: Any = rebuilt(tensor, original)
        if type(made) in (torch.Tensor, Paged._view_type):
            made = nn.Parameter(made, False) if isinstance(tensor, nn.Parameter) else made
            vars(made).update(attributes_of(tensor))
        elif isinstance(tensor, nn.Parameter):
            made._is_param = True  # nn.Parameter() would detach it, at which some wrappers copy.
        result: torch.Tensor = made.requires_grad_(tensor.requires_grad)
        return result

    named = [
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    ]
    with torch.inference_mode(False):
        made = {id(tensor): in_its_role(tensor) for tensor in {id(t): t for _, t in named}.values()}
    return {name: made[id(tensor)] for name, tensor in named}
