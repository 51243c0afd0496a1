"""The paged weights of one module, which a patcher and all its clones share."""

import collections
import contextlib
import logging
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

import libpager.torch

from .budget import SharedBudget


class PagedWeights:
    """It holds its module weakly, since ComfyUI frees a model by dropping it."""

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        """Pages the module in place. If it raises, the module is as it was."""
        self.device = device
        self.budget = SharedBudget.of(device)
        self.budget.page(module)
        self._module = weakref.ref(module)
        named = dict(module.named_parameters(remove_duplicate=False))
        holders = collections.Counter(map(id, named.values()))
        self._tied = {key for key, parameter in named.items() if holders[id(parameter)] > 1}
        self._written: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self.originals = {
            key: one for key, one in libpager.torch.originals(module).items() if key in named
        }
        """Each parameter as it was loaded, on the CPU, whatever is written to its paged twin."""
        self.patches_uuid: object = None
        """Names the patches that are written into the weights now."""

    @property
    def module(self) -> nn.Module:
        module = self._module()
        assert module is not None
        return module

    def stats(self) -> dict[str, Any]:
        return libpager.torch.stats(self.module)

    def unload(self) -> None:
        libpager.torch.unload(self.module)

    def note_written(self, keys: Iterable[str]) -> None:
        """restore() is to undo what is written to these."""
        self._written.update(self._place(key)[0] for key in keys if key in self.originals)

    @contextlib.contextmanager
    def absorbing(self, key: str) -> Iterator[None]:
        """Writes whatever takes a parameter's place within the context into that parameter."""
        self.note_written([key])
        layer, name = self._place(key)
        paged = getattr(layer, name)
        yield
        patched = getattr(layer, name)
        if patched is paged:
            return
        if key in self._tied or _form(patched) != _form(paged):
            logging.warning("libpager: %s is patched into a new tensor, which is not paged", key)
            return
        with torch.no_grad():
            paged.copy_(patched)
        setattr(layer, name, paged)

    def restore(self) -> None:
        """Takes the patches off."""
        self.patches_uuid = None
        if self._written:
            libpager.torch.revert(nn.ModuleList(self._written))
            self._written.clear()

    def has_other_edits(self) -> bool:
        """Whether a node has written to them directly. Ask after restore()."""
        figures = self.stats()
        return bool(figures["overlay_bytes"] + figures["spilled_bytes"])

    @contextlib.contextmanager
    def held_in_place(self) -> Iterator[None]:
        """Makes to() skip the quantized layers, which would copy their scales out of the pager."""
        layers = [
            one
            for one in self.module.modules()
            if type(one)._apply is not nn.Module._apply and not one._modules
        ]
        for layer in layers:
            vars(layer)["_apply"] = lambda *args, layer=layer, **kwargs: layer
        try:
            yield
        finally:
            for layer in layers:
                del vars(layer)["_apply"]

    def _place(self, key: str) -> tuple[nn.Module, str]:
        path, _, name = key.rpartition(".")
        return self.module.get_submodule(path), name


def _form(tensor: Any) -> object:
    """What must agree for a copy to be exact. A quantized tensor has several parts."""
    parts = tensor.state_dict().values() if hasattr(tensor, "state_dict") else [tensor]
    return tensor.shape, [(part.dtype, part.numel()) for part in parts]
