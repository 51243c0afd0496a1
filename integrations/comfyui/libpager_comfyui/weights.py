"""The paged weights of one module, which a patcher and all its clones share."""

import collections
import contextlib
import logging
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import nn

import libpager.torch

from .adapter_errors import raising_passing_errors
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
        self._prepared: list[Remaker] = []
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

    def is_converted(self, key: str) -> bool:
        """Whether it is cast at each read, so that the pager cannot keep a patch of it."""
        original = self.originals[key]
        return "" in parts_of(original) and type(original) is not nn.Parameter

    def has_room_for(self, keys: Iterable[str]) -> bool:
        """Whether RAM can keep patched copies of these beside all that it holds."""
        figures = self.budget.stats()
        needed = sum(self.originals[key].nbytes for key in keys)
        return bool(figures["host_bytes"] + needed <= figures["host_budget_bytes"])

    def patch(self, key: str, replace: Callable[[], object], again: Patch | None) -> None:
        """Pages what `replace` puts in a parameter's place, as that parameter was.

        It is written over the old one, unless `again` is given to make it after commit().
        """
        self.note_written([key])
        layer, name = self._place(key)
        paged = getattr(layer, name)
        old = parts_of(paged)
        is_worth_it = max(part.nbytes for part in old.values()) >= _SMALLEST_PART
        remaker = again and is_worth_it and key not in self._tied and Remaker(layer, key, again)
        # Only running it tells what a layer's own setter makes, such as a new scale.
        is_foreseen = (
            again and again.keeps_shape and "" in old and not hasattr(layer, f"set_{name}")
        )
        if remaker and is_foreseen:
            remaker.prepare([""], {})
            self._prepared.append(remaker)
            return
        with raising_passing_errors():
            replace()
        patched = getattr(layer, name)
        if patched is paged:
            return
        new = parts_of(patched)
        largest = max(part.nbytes for part in new.values())
        # A new scale may have another dtype or shape, and is too small to be worth paging.
        names = [one for one, part in new.items() if part.nbytes >= min(largest, _SMALLEST_PART)]
        if key in self._tied or any(_form(old.get(one)) != _form(new[one]) for one in names):
            logging.warning("libpager: %s is patched into a new tensor, which is not paged", key)
            return
        followers = {one: new[one] for one in names if one}
        if remaker:
            remaker.prepare(names, followers)
            self._prepared.append(remaker)
        else:
            with torch.no_grad():
                for one in names:
                    old[one].copy_(new[one])
        for one, follower in followers.items():
            follower.data = old[one]
        if "" in new:
            setattr(layer, name, paged)

    def commit(self) -> None:
        """All at once, since a read between any two would make the pager plan again."""
        while self._prepared:
            self._remakers.append(self._prepared.pop())
            self._remakers[-1].take_over()

    def restore(self) -> None:
        """Takes the patches off."""
        self.patches_uuid = None
        self._prepared.clear()
        if self._written:
            libpager.torch.revert(nn.ModuleList(self._written))
            self._written.clear()
        self._remakers.clear()

    @property
    def remade_count(self) -> int:
        return len(self._remakers)

    def count_patching(self) -> int:
        """How many times the pager has had a weight patched since this was last asked."""
        count = sum(one.calls for one in self._remakers)
        for one in self._remakers:
            one.calls = 0
        return count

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
