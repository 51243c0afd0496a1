"""Patches a weight anew each time it is read, where RAM has no room for the result."""

import copy
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

import libpager.torch

from .parts import parts_of, with_parts

Patch = Callable[[Any], Any]
"""Gives the patched weight, from a model that holds the unpatched one."""


class Remaker:
    """It refers to nothing above its layer, so that it does not keep the model alive."""

    def __init__(self, layer: nn.Module, key: str, patch: Patch) -> None:
        *self._path, self._name = key.split(".")
        self._layer, self._patch = copy.copy(layer), patch
        self._layer._parameters = dict(layer._parameters)
        self._weight = layer._parameters[self._name]

    def take_over(self, names: list[str]) -> None:
        """Those parts of the weight are its work from now on, for as long as it lives."""
        held = weakref.ref(self)

        def edit(*befores: torch.Tensor) -> list[torch.Tensor]:
            if (remaker := held()) is None:
                raise RuntimeError("this view of a weight has outlived its LoRA: clone() it first")
            patched = parts_of(remaker._remake(dict(zip(names, befores, strict=True))))
            return [patched[name] for name in names]

        parts = parts_of(self._weight)
        libpager.torch.derive(edit, *(parts[name] for name in names))

    def _remake(self, befores: dict[str, torch.Tensor]) -> Any:
        self._layer._parameters[self._name] = with_parts(self._weight, befores)
        model: Any = self._layer
        for name in reversed(self._path):
            model = SimpleNamespace(**{name: model})
        return self._patch(model)
