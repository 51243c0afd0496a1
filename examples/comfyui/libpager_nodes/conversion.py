"""Makes paged models of ComfyUI's own, which stay usable."""

import copy
import logging
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from comfy import model_management, model_patcher

import libpager
import libpager.torch

from .patcher import PagedPatcher

_CPU = torch.device("cpu")

# By these, a loader would copy a model that fits to the GPU. Versions differ in one's spelling.
_FIRST_DEVICE_CHOICES = (
    *("unet_inital_load_device", "unet_initial_load_device"),
    *("unet_offload_device", "text_encoder_initial_device"),
)


def load_paged(loader: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
    """Runs one of ComfyUI's loaders so that the weights stay in their files, and pages them."""
    _require_plain(getattr(model_patcher, "CoreModelPatcher", model_patcher.ModelPatcher))
    choices = (name for name in _FIRST_DEVICE_CHOICES if hasattr(model_management, name))
    on_cpu: dict[str, Any] = dict.fromkeys(choices, lambda *args, **kwargs: _CPU)
    with mock.patch.multiple(model_management, **on_cpu), libpager.torch.keep_mapped():
        outputs = loader()
    return tuple(map(_paged_if_possible, outputs))


def paged_copy(model: Any) -> Any:
    """Of a ModelPatcher, or of what holds one: a CLIP, a VAE or a ControlNet."""
    patcher = _patcher_of(model)
    if patcher is None:
        raise libpager.UnsupportedError(
            f"cannot page a {type(model).__name__}, whose memory ComfyUI does not manage"
        )
    if isinstance(patcher, PagedPatcher):
        return model
    _require_plain(type(patcher))
    _bring_home(patcher)
    paged = PagedPatcher.of(patcher)
    if model is patcher:
        return paged
    holder = copy.copy(model)
    twins = {id(patcher): paged, id(patcher.model): paged.model}
    vars(holder).update({name: twins.get(id(value), value) for name, value in vars(model).items()})
    return holder


def _paged_if_possible(output: Any) -> Any:
    """A checkpoint may lack a part, and a ControlNet file may hold a mere adapter."""
    patcher = _patcher_of(output)
    if patcher is not None and patcher.model_size() > 0:
        return paged_copy(output)
    if output is not None:
        logging.info("libpager: this %s is left to ComfyUI", type(output).__name__)
    return output


def _patcher_of(model: Any) -> Any:
    candidates = (model, *getattr(model, "__dict__", {}).values())
    return next((one for one in candidates if isinstance(one, model_patcher.ModelPatcher)), None)


def _require_plain(kind: type) -> None:
    if kind is not model_patcher.ModelPatcher:
        raise libpager.UnsupportedError(
            f"cannot page a model that a {kind.__name__} manages: start ComfyUI with its dynamic "
            "VRAM off, and use no other node that manages this model's memory"
        )


def _bring_home(patcher: Any) -> None:
    """Its module may be on the GPU, and hold the LoRAs of any of its clones."""
    loaded = model_management.current_loaded_models
    others = [entry for entry in loaded if not patcher.is_clone(entry.model)]
    if len(others) < len(loaded):
        model_management.free_memory(float("inf"), patcher.load_device, keep_loaded=others)
    patcher.unpatch_model(_CPU)
