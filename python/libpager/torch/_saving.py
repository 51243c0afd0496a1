"""Lets a paged model be saved, also over the files that it is paged from."""

import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from libpager.torch._copies import on_host
from libpager.torch._files import confirm_reads, step_aside
from libpager.torch._modes import never_compiled
from libpager.torch._storage import Paged
from libpager.torch._wrappers import leaves, rebuilt

_Plain = Callable[..., Any]
_Wrap = Callable[[Any, str, _Plain], None]


def guard_saving(wrap: _Wrap) -> None:
    sys.addaudithook(_before_python_opens)
    wrap(torch.serialization, "_open_zipfile_writer", _open_writer)
    wrap(torch.serialization, "_save", _confirmed)
    wrap(torch.serialization, "_legacy_save", _confirmed)
    if importlib.util.find_spec("safetensors") and importlib.util.find_spec("numpy"):
        saver = importlib.import_module("safetensors.torch")
        wrap(saver, "serialize_file", _write)
        wrap(saver, "serialize", _confirmed)
        wrap(
            saver, "_flatten_as_ptr" if hasattr(saver, "_flatten_as_ptr") else "_flatten", _flatten
        )


def guard_torchao(wrap_once: _Wrap) -> None:
    """It refuses a tensor of a type that it does not know. transformers imports it on first use."""
    quantizer = sys.modules.get("transformers.quantizers.quantizer_torchao")
    wrap_once(quantizer, "flatten_tensor_state_dict", _flatten)


@never_compiled
def _before_python_opens(event: str, arguments: tuple[Any, ...]) -> None:
    """As in `torch.save(state, open(path, "wb"))`, which empties the file before it reads."""
    if event == "open" and arguments[2] & os.O_TRUNC and not isinstance(arguments[0], int):
        step_aside(arguments[0])


def _open_writer(plain: _Plain, target: Any) -> Any:
    if isinstance(target, str | os.PathLike):
        step_aside(target)
    return plain(target)


def _write(plain: _Plain, tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
    step_aside(filename)
    return _confirmed(plain, tensors, filename, *args, **kwargs)


def _confirmed(plain: _Plain, *args: Any, **kwargs: Any) -> Any:
    result = plain(*args, **kwargs)
    confirm_reads()
    return result


def _flatten(plain: _Plain, tensors: Any, *args: Any) -> Any:
    """It would read a CPU tensor at its address, and copy a GPU's into RAM."""
    if isinstance(tensors, dict):
        tensors = {name: _on_host(one) for name, one in tensors.items()}
    return plain(tensors, *args)


def _on_host(value: Any) -> Any:
    parts = leaves(value) if isinstance(value, torch.Tensor) else ()
    if not any(isinstance(leaf, Paged) for _, leaf in parts):
        return value
    return rebuilt(value, lambda leaf: on_host(leaf) if isinstance(leaf, Paged) else leaf.cpu())
