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
from .parts import parts_of
from .remaking import Patch, Remaker

_SMALLEST_PART = 256 << 10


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
        self._stats: tuple[object, dict[str, Any]] = None, {}
        self._remakers: list[Remaker] = []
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
        """ComfyUI asks several times for each node, and finding out visits every tensor."""
        shared = self.budget.stats()
        if shared != self._stats[0]:
            self._stats = shared, libpager.torch.stats(self.module)
        return self._stats[1]

    def unload(self) -> None:
        libpager.torch.unload(self.module)

    def note_written(self, keys: Iterable[str]) -> None:
        """restore() is to undo what is written to these."""
        self._written.update(self._place(key)[0] for key in keys if key in self.originals)

    def has_room_for(self, keys: Iterable[str]) -> bool:
        """Whether RAM can keep patched copies of these beside all that it holds."""
        figures = self.budget.stats()
        known = (self.originals[key] for key in keys if key in self.originals)
        needed = sum(part.nbytes for one in known for part in parts_of(one).values())
        return bool(figures["host_bytes"] + needed <= figures["host_budget_bytes"])

    @contextlib.contextmanager
    def absorbing(self, key: str, again: Patch | None) -> Iterator[None]:
        """Pages whatever takes a parameter's place within the context, as that parameter was.

        It is written over the old one, unless `again` is given to make it at each read.
        """
        self.note_written([key])
        layer, name = self._place(key)
        paged = getattr(layer, name)
        remaker = again and Remaker(layer, key, again)
        yield
        patched = getattr(layer, name)
        if patched is paged:
            return
        old, new = parts_of(paged), parts_of(patched)
        largest = max(part.nbytes for part in new.values())
        # A new scale may have another dtype or shape, and is too small to be worth paging.
        names = [one for one, part in new.items() if part.nbytes >= min(largest, _SMALLEST_PART)]
        if key in self._tied or any(_form(old.get(one)) != _form(new[one]) for one in names):
            logging.warning("libpager: %s is patched into a new tensor, which is not paged", key)
            return
        if remaker and largest >= _SMALLEST_PART:
            self._remakers.append(remaker)
            remaker.take_over(names)
        else:
            with torch.no_grad():
                for one in names:
                    old[one].copy_(new[one])
        if "" in new:
            setattr(layer, name, paged)
        else:
            for one in names:
                new[one].data = old[one]

    def restore(self) -> None:
        """Takes the patches off."""
        self.patches_uuid = None
        if self._written:
            libpager.torch.revert(nn.ModuleList(self._written))
            self._written.clear()
        self._remakers.clear()

    @property
    def remade_count(self) -> int:
        return len(self._remakers)

    def has_other_edits(self) -> bool:
        """Whether a node has written to them directly. Ask after restore()."""
        figures = libpager.torch.stats(self.module)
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


def _form(part: torch.Tensor | None) -> object:
    return part is not None and (part.dtype, part.size())
