"""What ComfyUI's memory management sees of a paged model."""

import functools
import inspect
import logging
import pkgutil
import weakref
from collections.abc import Container
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

import libpager
import libpager.torch

from .budget import nothing_spare
from .loading import await_weights
from .patch_data import elements_in, private_copy, staged_for
from .remaking import Patch
from .report import note_use
from .weights import PagedWeights

if TYPE_CHECKING:
    from comfy.model_patcher import ModelPatcher
else:
    ModelPatcher = object

# None for a module that cannot be paged.
_weights: "weakref.WeakKeyDictionary[nn.Module, PagedWeights | None]" = weakref.WeakKeyDictionary()


class Paging(ModelPatcher):  # type: ignore[misc]
    """Goes in front of a patcher's class, and pages its module when that is first needed.

    As ComfyUI sees it, the module is then always wholly on the device. So it computes as a model
    that fits does: each patch is applied by ComfyUI's own code. Patches stay applied while it
    is unloaded, until a clone with other patches is loaded.
    """

    backup: dict[str, Any]
    object_patches_backup: dict[str, Any]
    _is_detaching = False
    _to_remake: Container[str] = ()

    def __init__(self, model: nn.Module, *args: Any, **kwargs: Any) -> None:
        super().__init__(model, *args, **kwargs)
        await_weights(model)

    def __setattr__(self, name: str, value: Any) -> None:
        """ComfyUI-GGUF gives the patcher that a stock loader has made a class of its own."""
        if name == "__class__" and not _manages_memory(value, type(self)):
            value = with_paging(value)
        super().__setattr__(name, value)

    @property
    def paged_weights(self) -> PagedWeights | None:
        return _weights.get(self.model)

    def _page(self, device: torch.device) -> PagedWeights | None:
        if self.paged_weights is not None and self.paged_weights.device != device:
            self._release()
        if self.model in _weights:
            return self.paged_weights
        super().unpatch_model()
        try:
            weights = PagedWeights(self.model, device)
        except (libpager.UnsupportedError, libpager.InvalidArgumentError) as error:
            logging.warning("libpager: leaving %s to ComfyUI: %s", type(self.model).__name__, error)
            _weights[libpager.torch.release(self.model)] = None
            return None
        _weights[self.model] = weights
        self.model.device = device
        # ComfyUI then makes no copy before it patches a weight. A merge reads these too, and so
        # keeps no tensor that a later patch writes to.
        for key, original in weights.originals.items():
            self.backup[key] = SimpleNamespace(weight=original, inplace_update=False)
        return weights

    def _release(self) -> None:
        self.unpatch_model()
        libpager.torch.release(self.model)
        del _weights[self.model]
        self.backup.clear()

    # Memory.

    def partially_load(self, device_to: torch.device, *args: Any, **kwargs: Any) -> Any:
        """It takes memory only as its weights are used, and so ignores what ComfyUI offers."""
        if self._page(device_to) is None:
            return super().partially_load(device_to, *args, **kwargs)
        with self.use_ejected(skip_and_inject_on_exit_only=True):
            self.unpatch_hooks()
            self.unpatch_model(unpatch_weights=False)  # The objects of the clone that ran last.
            try:
                self._take_other_patches_off(device_to)
                self.patch_model(device_to)
            except BaseException:
                self.detach()
                raise
        if self.paged_weights is not None:
            self.paged_weights.budget.turn_to(self.model)
            note_use(self.paged_weights)
        return 0

    def partially_unload(
        self, device_to: torch.device, memory_to_free: float = 0, *args: Any, **kwargs: Any
    ) -> Any:
        if self.paged_weights is None:
            return super().partially_unload(device_to, memory_to_free, *args, **kwargs)
        return self.paged_weights.budget.give_back(memory_to_free)

    def detach(self, unpatch_all: bool = True) -> Any:
        self._is_detaching = True
        try:
            module = super().detach(unpatch_all)
        finally:
            self._is_detaching = False
        if unpatch_all and self.paged_weights is not None:  # Otherwise a clone is taking over.
            self.paged_weights.unload()
        return module

    def loaded_size(self) -> Any:
        if self.paged_weights is None:
            return super().loaded_size()
        return min(self.paged_weights.stats()["device_bytes"], self.model_size())

    # Patches.

    def _take_other_patches_off(self, device: torch.device) -> None:
        weights = self.paged_weights
        if weights is None or weights.patches_uuid == self.patches_uuid:
            return
        self._restore(weights)
        if self.patches and weights.has_other_edits():  # Taking these patches off would undo them.
            self._release()
            self._page(device)

    def _restore(self, weights: PagedWeights) -> None:
        """ComfyUI resets what it knows of the weights, and finds nothing to put back."""
        kept = self.backup, self.object_patches_backup
        self.backup, self.object_patches_backup = {}, {}
        try:
            with self.use_ejected():
                super().unpatch_model()
        finally:
            self.backup, self.object_patches_backup = kept
        weights.restore()

    def load(self, *args: Any, **kwargs: Any) -> None:
        weights = self.paged_weights
        if weights is None:
            super().load(*args, **kwargs)
        elif weights.patches_uuid == self.patches_uuid:
            self.apply_hooks(self.forced_hooks, force_apply=True)
        else:
            self._restore(weights)
            keys = self.patches.keys() & weights.originals.keys()
            try:
                self._apply_patches(weights, keys - self._keys_to_write(weights, keys))
            except libpager.OutOfMemoryError:  # A driver may pin far less than RAM has.
                self._restore(weights)
                self._apply_patches(weights, keys)

    def _keys_to_write(self, weights: PagedWeights, keys: set[str]) -> set[str]:
        """To be repeated, a patch needs a copy of its own data: in a merge, a whole weight."""
        large = {k for k in keys if elements_in(self.patches[k]) >= weights.originals[k].numel()}
        converted = set(filter(weights.is_converted, keys))
        return large | converted if weights.has_room_for(converted) else large

    def _apply_patches(self, weights: PagedWeights, to_remake: Container[str]) -> None:
        self._to_remake = to_remake
        logging.getLogger().addFilter(_is_true)
        try:
            with weights.held_in_place():
                super().load(weights.device, full_load=True)
        finally:
            logging.getLogger().removeFilter(_is_true)
            self._to_remake = ()
        weights.commit()
        weights.patches_uuid = self.patches_uuid

    def get_all_callbacks(self, *args: Any, **kwargs: Any) -> Any:
        """A load asks when it has patched all, before callbacks and hooks can read the weights."""
        if self.paged_weights is not None:
            self.paged_weights.commit()
        return super().get_all_callbacks(*args, **kwargs)

    def _patch_again(self, key: str, weights: PagedWeights) -> Patch | None:
        """ComfyUI's own code, on a stand-in for this patcher, which the model must not hold."""
        patch, device = super().patch_weight_to_device.__func__, weights.device
        if key not in self._to_remake or "return_weight" not in inspect.signature(patch).parameters:
            return None
        patches, original = private_copy(self.patches[key]), weights.originals[key]
        shape = pkgutil.resolve_name("comfy.lora:calculate_shape")(patches, original, key)

        def apply(model: Any) -> Any:
            fields = {"patches": {key: staged_for(device, patches)}, "weight_inplace_update": False}
            stand_in = SimpleNamespace(model=model, backup={}, **fields)
            return patch(stand_in, key, device, return_weight=True)

        return Patch(apply, keeps_shape=tuple(shape) == original.shape)

    def unpatch_model(self, device_to: Any = None, unpatch_weights: bool = True) -> None:
        if self.paged_weights is None:
            super().unpatch_model(device_to, unpatch_weights)
            return
        if unpatch_weights:
            self.unpatch_hooks()
        super().unpatch_model(None, False)
        if unpatch_weights and not self._is_detaching:
            self._restore(self.paged_weights)

    def patch_weight_to_device(self, key: str, *args: Any, **kwargs: Any) -> Any:
        weights = self.paged_weights
        if weights is None or key not in self.patches or kwargs.get("return_weight"):
            return super().patch_weight_to_device(key, *args, **kwargs)
        replace = functools.partial(super().patch_weight_to_device, key, weights.device)
        weights.patch(key, replace, self._patch_again(key, weights))
        return None

    def get_key_patches(self, *args: Any, **kwargs: Any) -> Any:
        if self.model not in _weights:
            self._page(self.load_device)
        return super().get_key_patches(*args, **kwargs)

    def patch_hooks(self, *args: Any, **kwargs: Any) -> Any:
        with nothing_spare():  # Or its copies of the weights would drive the weights out.
            return super().patch_hooks(*args, **kwargs)

    def unpatch_hooks(self, *args: Any, **kwargs: Any) -> Any:
        if self.paged_weights is not None:
            self.paged_weights.note_written(self.hook_backup)
        return super().unpatch_hooks(*args, **kwargs)


@functools.cache
def with_paging(kind: type) -> type:
    return kind if issubclass(kind, Paging) else type(f"Paged{kind.__name__}", (Paging, kind), {})


def _is_true(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("loaded completely")


def _manages_memory(kind: Any, paged: type) -> bool:
    """Whether it loads models in a way of its own, and not as the class that was paged."""
    loads = (vars(one).get("partially_load") for one in paged.__mro__)
    return kind.partially_load not in loads
