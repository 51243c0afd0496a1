"""All that paging changes in a module besides its tensors, and how to take it back."""

import torch
from torch import nn

from libpager.torch._linear import Linear

_SKIPPED_ON_A_GPU = (
    # With a static cache, generate() would capture CUDA graphs outside any capture scope.
    "_valid_auto_compile_criteria",
    # A recurrent layer would move its weights into one allocation.
    "flatten_parameters",
)


def apply_patches(roots: list[nn.Module], device: torch.device) -> None:
    for module in (module for root in roots for module in root.modules()):
        if type(module) is nn.Linear:
            module.__class__ = Linear
        elif device.type == "cuda":
            methods = (name for name in _SKIPPED_ON_A_GPU if hasattr(type(module), name))
            vars(module).update(dict.fromkeys(methods, _never))


def remove_patches(roots: list[nn.Module]) -> None:
    for module in (module for root in roots for module in root.modules()):
        if type(module) is Linear:
            module.__class__ = nn.Linear  # type: ignore[assignment]
        for name in _SKIPPED_ON_A_GPU:
            if vars(module).get(name) is _never:
                del vars(module)[name]


def _never(*args: object, **kwargs: object) -> bool:
    return False
