"""Keeps ComfyUI's loaders from copying a file's weights into a module that is going to be paged."""

import weakref
from collections.abc import Callable
from typing import Any

from torch import nn

import libpager.torch

_awaited: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()


def await_weights(root: nn.Module) -> None:
    """A patcher is made before its weights are loaded, often into a part of its module."""
    if root not in _awaited:
        _awaited.update(root.modules())


def load_state_dict(plain: Callable[..., Any], module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    if module in _awaited:
        return without_copies(plain, module, *args, **kwargs)
    return plain(module, *args, **kwargs)


def without_copies(load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with libpager.torch.keep_mapped(convert=True):
        return load(*args, **kwargs)
