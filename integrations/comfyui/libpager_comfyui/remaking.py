"""Has the pager patch a weight each time it loads that, so that the result needs no copy."""

import copy
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import nn

import libpager.torch

from .adapter_errors import raising_passing_errors
from .parts import Parts, parts_of, with_parts


class Patch(NamedTuple):
    apply: Callable[[Any], Any]
    """Gives the patched weight, from a model that holds the unpatched one."""
    keeps_shape: bool


class Remaker:
    """It refers to nothing above its layer, so that it does not keep the model alive."""

    def __init__(self, layer: nn.Module, key: str, patch: Patch) -> None:
        *self._path, self._name = key.split(".")
        self._layer, self._patch = copy.copy(layer), patch
        self._layer._parameters = dict(layer._parameters)
        self._weight = layer._parameters[self._name]
        self._made: Parts = {}
        self._others: Parts = {}
        self._followers: Parts = {}
        self.calls = 0

    def prepare(self, names: list[str], followers: Parts) -> None:
        """It is to make those parts of the weight, and the followers are to show them too."""
        parts = parts_of(self._weight)
        self._made = {name: parts.pop(name) for name in names}
        # They are pinned with those, and so cannot be read while those are being made.
        self._others = {name: part.clone() for name, part in parts.items()}
        self._followers = followers

    def take_over(self) -> None:
        """For as long as it lives."""
        held = weakref.ref(self)

        def edit(*befores: torch.Tensor) -> list[torch.Tensor]:
            if (remaker := held()) is None:
                raise RuntimeError("this view of a weight has outlived its LoRA: clone() it first")
            return remaker._remake(befores)

        libpager.torch.derive(edit, *self._made.values())
        for name, follower in self._followers.items():
            follower.data = self._made[name]

    def _remake(self, befores: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
        self.calls += 1
        parts = self._others | dict(zip(self._made, befores, strict=True))
        self._layer._parameters[self._name] = with_parts(self._weight, parts)
        model: Any = self._layer
        for name in reversed(self._path):
            model = SimpleNamespace(**{name: model})
        with raising_passing_errors():
            patched = parts_of(self._patch.apply(model))
        return [patched[name] for name in self._made]
