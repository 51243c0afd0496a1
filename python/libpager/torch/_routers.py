"""Guesses a layer's routing early, by giving its router the input of the layer before."""

import weakref

import torch
from torch import nn

_NAMES = ("gate", "router")


class Router:
    """It holds its module weakly, since the model's slots hold this."""

    def __init__(self, module: nn.Module) -> None:
        self._module = weakref.ref(module)

    def guess(self, hidden: torch.Tensor, routed: int, experts: int) -> torch.Tensor | None:
        """That many ids for each token, the likeliest first."""
        weight, bias = (getattr(self._module(), name, None) for name in ("weight", "bias"))
        if weight is None or weight.shape != (experts, hidden.shape[-1]):
            return None
        return nn.functional.linear(hidden.to(weight.dtype), weight, bias).topk(routed).indices


def routers_in(modules: list[nn.Module]) -> dict[nn.Module, Router]:
    """By the module of their experts. One with corrections to its scores would be guessed badly."""
    routers = {}
    for block in modules:
        experts = getattr(block, "experts", None) if "experts" in block._modules else None
        router = next((getattr(block, name) for name in _NAMES if name in block._modules), None)
        if experts is None or router is None or block._parameters or block._buffers:
            continue
        if not router._modules and {*router._parameters, *router._buffers} <= {"weight", "bias"}:
            routers[experts] = Router(router)
    return routers
