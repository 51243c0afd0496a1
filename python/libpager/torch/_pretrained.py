"""Loads through a framework's own from_pretrained(), which maps its files, and pages the result."""

import contextlib
import os
import sys
from typing import Any

import torch

from libpager._errors import InvalidArgumentError, NotFoundError
from libpager._pager import Pager
from libpager.torch import _transformers
from libpager.torch._budget import Budget
from libpager.torch._modules import roots_of
from libpager.torch._paging import page_modules

_CONTRADICTIONS = {
    **dict.fromkeys(
        ("device_map", "max_memory", "offload_folder", "offload_buffers"),
        "the pager places the weights, by `device` and `budget`",
    ),
    **dict.fromkeys(
        ("tp_plan", "tp_size", "device_mesh", "distributed_config"),
        "a paged model runs on one device; give each rank its own part with page()",
    ),
}


def from_pretrained(
    cls: Any,
    name_or_folder: str | os.PathLike[str],
    /,
    *,
    budget: int | str | Pager = "auto",
    device: str | torch.device | None = None,
    priority: int = 0,
    **kwargs: Any,
) -> Any:
    """Returns `cls.from_pretrained(name_or_folder, **kwargs)`, paged as by page().

    `cls` is a model class of transformers or diffusers, or a diffusers pipeline, whose parts then
    share the budget.
    """
    _check_arguments(cls, name_or_folder, kwargs)
    granted = Budget(budget, device, priority)
    is_transformer = _transformers.is_model_class(cls)
    if is_transformer and not kwargs.keys() & {"use_safetensors", "gguf_file"}:
        kwargs["use_safetensors"] = True
    on_first_file = granted.start_early if is_transformer and granted.locks_files else None
    with torch.inference_mode(False), _on_cpu():
        with _transformers.mapping_files(on_first_file):
            loaded = cls.from_pretrained(name_or_folder, **kwargs)
        model = loaded[0] if kwargs.get("output_loading_info") else loaded
        page_modules(roots_of(model), granted, from_files=True)
    return loaded


def _check_arguments(
    cls: Any, name_or_folder: str | os.PathLike[str], kwargs: dict[str, Any]
) -> None:
    if not _transformers.is_model_class(cls) and not _is_of_diffusers(cls):
        raise InvalidArgumentError(
            f"{cls!r} is not a transformers model class, such as AutoModelForCausalLM, nor a "
            "diffusers model or pipeline class: load it yourself, and call page()"
        )
    for name, reason in _CONTRADICTIONS.items():
        if kwargs.get(name) is not None and kwargs[name] is not False:
            raise InvalidArgumentError(f"cannot page with `{name}`: {reason}")

    path = os.fspath(name_or_folder)
    could_be_on_a_hub = path.count("/") <= 1 and not path.startswith((".", "/", "~"))
    if not os.path.exists(path) and not (isinstance(name_or_folder, str) and could_be_on_a_hub):
        raise NotFoundError(f"{path}: no such folder")
    if os.path.isfile(path) and "config" not in kwargs:
        raise InvalidArgumentError(f"{path} is a file: give the folder that has its config.json")


def _is_of_diffusers(cls: Any) -> bool:
    diffusers = sys.modules.get("diffusers")
    if diffusers is None or not isinstance(cls, type) or not hasattr(cls, "from_pretrained"):
        return False
    is_automatic = cls.__name__.startswith("Auto") and cls.__module__.startswith("diffusers.")
    return is_automatic or issubclass(cls, (diffusers.ModelMixin, diffusers.DiffusionPipeline))


def _on_cpu() -> contextlib.AbstractContextManager[object]:
    """transformers loads onto the default device. The context slows every call, so it is rare."""
    is_cpu = torch.get_default_device().type == "cpu"
    return contextlib.nullcontext() if is_cpu else torch.device("cpu")
