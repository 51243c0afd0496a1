"""Moves the weights of modules into vbars."""

import math
import os
import warnings
from typing import Any, TypeVar

import torch
from torch import nn

from libpager import _core
from libpager._errors import InvalidArgumentError, UnsupportedError
from libpager._pager import Pager
from libpager.torch._budget import Budget, is_disabled
from libpager.torch._home import Declaration, Home, make_homes
from libpager.torch._modules import held_tensors, roots_of, swap_tensors
from libpager.torch._order import Use, weights_in_order
from libpager.torch._patches import apply_patches
from libpager.torch._tensor import PagedTensor, QuietPagedTensor
from libpager.torch._weights import loaded_from
from libpager.torch._wrappers import leaves

_Model = TypeVar("_Model")

# These leave their fused kernels, and so their bits, if a weight has a __torch_function__.
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer)


def page(
    module: _Model,
    budget: int | str | Pager = "auto",
    device: str | torch.device | None = None,
    *,
    weights: str | os.PathLike[str] | None = None,
    priority: int = 0,
) -> _Model:
    """Pages the weights of a module or a diffusers pipeline, in place, and returns it.

    `budget` is the most device memory that they take: "auto" for what is free, bytes, a size such
    as "8GiB", a share of the model such as "25%", or a Pager to share with other models, among
    which a higher `priority` is served first. `device` is "cpu", "cuda" or "cuda:N"; by default it
    is the Pager's, or else a GPU if there is one. `weights` is a safetensors file, index or folder
    to take the values from, which a module on the meta device needs.

    If it raises, the module is as it was.
    """
    roots = roots_of(module)
    granted = Budget(budget, device, priority)
    if weights is not None and not isinstance(module, nn.Module):
        raise InvalidArgumentError(
            "`weights` is for one module: load a pipeline with from_pretrained"
        )
    with torch.inference_mode(False), loaded_from(weights, roots):
        page_modules(roots, granted, from_files=weights is not None)
    return module


def page_modules(roots: list[nn.Module], budget: Budget, from_files: bool) -> None:
    """Pages their weights, and moves the rest to the device. Each root gets a vbar."""
    _check_tensors(roots)
    if is_disabled():
        swap_tensors(roots, lambda tensor: tensor.detach().to(budget.device))
        return
    keys: dict[torch.Tensor, object] = {}
    declared: dict[object, Declaration] = {}
    models = [model for root in roots if (model := _declare(root, keys, declared))]
    if not models:
        raise InvalidArgumentError(f"this {type(roots[0]).__name__} has no weights to page")
    quiet = _in_fused_layers(roots)
    made = [home for homes in make_homes(models, budget) for home in homes]
    homes = dict(zip(declared, made, strict=True))

    def replace(tensor: torch.Tensor) -> torch.Tensor:
        if tensor not in keys:
            return tensor.detach().to(budget.device, copy=True)
        kind = QuietPagedTensor if id(tensor) in quiet else PagedTensor
        return kind(homes[keys[tensor]])

    swap_tensors(roots, replace)
    apply_patches(roots, budget.device)
    if from_files:
        _warn_of_copies({declared[key].name: home for key, home in homes.items()})


def _check_tensors(roots: list[nn.Module]) -> None:
    for module, attribute, tensor in held_tensors(roots):
        for name, leaf in leaves(tensor, f"{type(module).__name__}.{attribute}"):
            if isinstance(leaf, PagedTensor):
                raise InvalidArgumentError(f"{name} is paged already: release() its model first")
            if nn.parameter.is_lazy(leaf):
                raise InvalidArgumentError(f"{name} has no shape yet: run its lazy module once")
            if leaf.is_meta:
                raise InvalidArgumentError(f"{name} is on the meta device: give `weights`")
            is_plain = type(leaf) in (torch.Tensor, nn.Parameter) and leaf.layout == torch.strided
            if not is_plain or leaf.is_quantized or leaf.is_nested:
                raise UnsupportedError(
                    f"cannot page {name}, a {type(leaf).__name__} of {leaf.layout}: "
                    "it is neither a dense tensor nor a subclass with __tensor_flatten__"
                )


def _declare(
    root: nn.Module, keys: dict[torch.Tensor, object], declared: dict[object, Declaration]
) -> list[Declaration]:
    """Tensors over the same memory are declared once, also across the parts of a pipeline."""
    table = _input_table(root)
    declarations = []
    for use in weights_in_order(root):
        for name, leaf in leaves(use.tensor, use.name):
            if leaf.numel() == 0:
                continue
            key = keys[leaf] = (
                leaf.device,
                leaf.data_ptr(),
                leaf.dtype,
                leaf.shape,
                leaf.stride(),
            )
            if key not in declared:
                declared[key] = Declaration(leaf, name, use.weight, _flags(use, table))
                declarations.append(declared[key])
    return declarations


def _flags(use: Use, table: torch.Tensor | None) -> int:
    if use.tensor is table and use.only_looked_up:
        return _core.TENSOR_TABLE
    return _core.TENSOR_ROUTED if use.routed else 0


def _input_table(model: Any) -> torch.Tensor | None:
    try:
        return getattr(model.get_input_embeddings(), "weight", None)
    except (NotImplementedError, AttributeError):
        return None


def _in_fused_layers(roots: list[nn.Module]) -> set[int]:
    fused = [module for root in roots for module in root.modules() if isinstance(module, _FUSED)]
    return {id(parameter) for module in fused for parameter in module.parameters()}


def _warn_of_copies(homes: dict[str, Home]) -> None:
    copied = {name: home for name, home in homes.items() if home.source.stamp is None}
    if not copied:
        return
    mebibytes = math.ceil(sum(home.layout.storage_bytes for home in copied.values()) / 2**20)
    warnings.warn(
        f"Parameters that were converted or initialized on loading ({len(copied)}, such as "
        f"{next(iter(copied))}) take {mebibytes} MiB of private RAM, and are paged from there. "
        "To page them from files, load a checkpoint that has them in this dtype and layout.",
        stacklevel=4,
    )
