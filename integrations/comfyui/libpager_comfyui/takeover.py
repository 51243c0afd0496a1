"""All that this package changes in ComfyUI."""

import functools
import importlib
import logging
from collections.abc import Callable
from typing import Any

import torch
from comfy import cli_args, controlnet, model_management, model_patcher, sd

import libpager

from . import interface, loading
from .budget import SharedBudget, nothing_spare, read_limit, spare_on
from .patcher import with_paging
from .report import link_rate, report_uses, size_in_words
from .self_test import run_self_test
from .startup import Declined


def take_over() -> str:
    """Says where it pages. If it raises, it has changed nothing."""
    interface.require_known(interface.FUNCTIONS)
    if model_patcher.CoreModelPatcher is not model_patcher.ModelPatcher:
        raise Declined(f"{model_patcher.CoreModelPatcher.__name__} manages it already")
    if model_management.unet_offload_device().type != "cpu":
        raise Declined("--highvram and --gpu-only keep models on the GPU")
    device: torch.device = model_management.get_torch_device()
    limit = read_limit()
    run_self_test(device)
    link_rate(device)  # Later, it would share the link with a model.
    more = getattr(cli_args.args, "vram_headroom", 0) * 2**30
    SharedBudget.reserved = int(model_management.extra_reserved_memory() + more)
    context = importlib.import_module("comfy_execution.utils")

    model_patcher.CoreModelPatcher = with_paging(model_patcher.ModelPatcher)
    _wrap(torch.nn.Module, "load_state_dict", loading.load_state_dict)
    # This loader alone makes its patcher last.
    _wrap(controlnet, "load_controlnet_state_dict", loading.without_copies)
    _wrap(sd.VAE, "__init__", _page_any_vae)
    # By these, a loader would copy a model that fits to the GPU.
    for name in ("unet_inital_load_device", "text_encoder_initial_device"):
        _wrap(model_management, name, lambda *args, **kwargs: torch.device("cpu"))
    _wrap(model_management, "get_free_memory", functools.partial(_count_weights, context))
    _wrap(model_management, "free_memory", _free_for_real)
    _wrap(context.CurrentNodeContext, "__exit__", _end_node)
    return f"{device}, in at most {size_in_words(limit)}" if limit else str(device)


def _wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` gets the function that it replaces, and its arguments."""
    plain = getattr(owner, name)

    @functools.wraps(plain)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(plain, *args, **kwargs)

    setattr(owner, name, wrapper)


def _page_any_vae(plain: Callable[..., None], vae: Any, *args: Any, **kwargs: Any) -> None:
    """Some get a plain patcher, since they must be wholly on the device, as paged ones seem."""
    plain(vae, *args, **kwargs)
    if type(getattr(vae, "patcher", None)) is model_patcher.ModelPatcher:
        vae.patcher.__class__ = model_patcher.CoreModelPatcher


def _count_weights(
    context: Any, plain: Callable[..., Any], dev: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """A node sizes its batches and tiles by this. The server shows what is free now."""
    free = plain(dev, *args, **kwargs)
    if context.get_executing_context() is None:
        return free
    spare = spare_on(torch.device(model_management.get_torch_device() if dev is None else dev))
    return (free[0] + spare, *free[1:]) if isinstance(free, tuple) else free + spare


def _free_for_real(plain: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A node may want the memory for another allocator than PyTorch's."""
    with nothing_spare():
        return plain(*args, **kwargs)


def _end_node(
    plain: Callable[..., Any], context: Any, kind: Any, failure: Any, traceback: Any, /
) -> Any:
    if isinstance(failure, libpager.BadFileError):
        failure.args = (f'{failure}. To load it again, choose "Free model and node cache".',)
    try:
        report_uses()
    except RuntimeError as error:  # It must not hide the node's own failure.
        logging.debug("libpager: no figures for this node: %s", error)
    finally:
        result = plain(context, kind, failure, traceback)
    return result
