"""What ComfyUI's memory management sees of a paged model."""

from types import SimpleNamespace
from typing import Any

import torch
from comfy.model_patcher import ModelPatcher

from .budget import held_by
from .weights import PagedWeights

# What nodes have asked of a patcher, as opposed to the state of its module.
_REQUESTS = (
    *("patches", "patches_uuid", "object_patches", "weight_wrapper_patches", "model_options"),
    *("force_cast_weights", "attachments", "additional_models", "callbacks", "wrappers"),
    *("injections", "hook_patches", "forced_hooks", "hook_mode", "is_clip"),
)


class PagedPatcher(ModelPatcher):  # type: ignore[misc]
    """Its module is always wholly on the device, as ComfyUI sees it, and only the budget changes.

    So it computes as a model that fits does: each patch is applied once, by ComfyUI's own code.
    Patches stay written while it is unloaded, until a clone with other patches is loaded.
    """

    weights: PagedWeights

    @classmethod
    def of(cls, stock: Any) -> "PagedPatcher":
        """With a paged copy of its module, which must be on the CPU and unpatched."""
        weights = PagedWeights(stock.model, stock.load_device)
        paged = cls(weights.module, stock.load_device, torch.device("cpu"), stock.model_size())
        paged.weights = weights
        requests = stock.clone()
        for name in _REQUESTS:
            setattr(paged, name, getattr(requests, name))
        # ComfyUI then makes no copy before it patches a weight. A merge reads these too, and so
        # keeps no tensor that a later patch writes to.
        paged.backup = {
            key: SimpleNamespace(weight=original, inplace_update=False)
            for key, original in weights.originals.items()
        }
        return paged

    def clone(self, *args: Any, **kwargs: Any) -> "PagedPatcher":
        twin: PagedPatcher = super().clone(*args, **kwargs)
        twin.weights = self.weights
        return twin

    # Memory.

    def partially_load(
        self, device_to: torch.device, extra_memory: float = 0, force_patch_weights: bool = False
    ) -> int:
        before = self.loaded_size()
        self.weights.budget.offer(self.model, extra_memory)
        with self.use_ejected(skip_and_inject_on_exit_only=True):
            self.unpatch_model()  # Takes off the hooks and objects of the clone that ran last.
            try:
                self.patch_model(device_to)
            except BaseException:
                self.detach()
                raise
        return self.loaded_size() - before

    def partially_unload(
        self, device_to: torch.device, memory_to_free: float = 0, force_patch_weights: bool = False
    ) -> int:
        return self.weights.budget.give_back(memory_to_free)

    def detach(self, unpatch_all: bool = True) -> Any:
        module = super().detach(unpatch_all)
        if unpatch_all:  # Otherwise a clone is taking over.
            self.weights.budget.withdraw(self.model)
        return module

    def pre_run(self) -> None:
        self.weights.budget.reconsider()
        super().pre_run()

    def loaded_size(self) -> int:
        return min(held_by(self.model), int(self.model_size()))

    def get_free_memory(self, device: torch.device) -> float:
        return float(super().get_free_memory(device)) - self.weights.budget.promised()

    # Patches.

    def load(self, *args: Any, **kwargs: Any) -> None:
        if self.weights.patches_uuid == self.patches_uuid:
            self.apply_hooks(self.forced_hooks, force_apply=True)
            return
        self.unpatch_hooks()
        self.weights.restore()
        for layer in self.model.modules():
            vars(layer).pop("comfy_patched_weights", None)
        with self.weights.held_in_place():
            super().load(self.load_device, full_load=True)
        self.weights.patches_uuid = self.patches_uuid

    def unpatch_model(self, device_to: Any = None, unpatch_weights: bool = True) -> None:
        if unpatch_weights:
            self.unpatch_hooks()
        super().unpatch_model(unpatch_weights=False)

    def patch_weight_to_device(self, key: str, *args: Any, **kwargs: Any) -> Any:
        if key not in self.patches or kwargs.get("return_weight"):
            return super().patch_weight_to_device(key, *args, **kwargs)
        with self.weights.absorbing(key):
            super().patch_weight_to_device(key, self.load_device)
        return None
