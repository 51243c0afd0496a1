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
from libpager.torch._deferred import as_their_sources
from libpager.torch._diffusers import off_the_gpu
from libpager.torch._gguf import mapping_gguf
from libpager.torch._modules import roots_of
from libpager.torch._paging import page_modules, warn_of_copies

_PLACING_OPTIONS = ("device_map", "max_memory", "offload_folder", "offload_buffers")
_PARALLEL_OPTIONS = ("tp_plan", "tp_size", "device_mesh", "distributed_config")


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
    """Loads a transformers or diffusers model with its weights paged, and returns it.

    The result is what `cls.from_pretrained(name_or_folder, **kwargs)` gives, paged as by `page()`.
    Weights that need no conversion stay in their files, so the model need not fit in RAM either.

    Args:
        cls: A model class of transformers or diffusers, such as `AutoModelForCausalLM`, or a
            diffusers pipeline class, whose parts then share the budget.
        name_or_folder: The model's name on the Hugging Face Hub, or its folder. A diffusers model
            also loads from a single file, such as a GGUF one.
        budget: The most device memory that the weights take: "auto" for what is free, bytes, a size
            such as "8GiB", a share of the model such as "25%", or a `libpager.Pager` to share with
            other models.
        device: "cpu", "cuda", "cuda:N" or a GPU's UUID. By default it is the Pager's, or else a GPU
            if there is one.
        priority: Among models of one Pager that run at the same time, the higher is served first.
        **kwargs: Options for the framework's loader, such as `dtype`. Those that place the weights
            themselves, such as `device_map`, are refused.

    Raises:
        libpager.BudgetTooSmallError: The budget cannot hold the largest weight.
        libpager.NoDeviceError: The device is not there, or cannot page.
    """
    is_transformer = _transformers.is_model_class(cls)
    load = _loader_of(cls, is_transformer, name_or_folder, kwargs)
    _check_options(kwargs)
    granted = Budget(budget, _device_of_this_rank(budget, device, kwargs), priority)
    on_first_file = granted.start_early if is_transformer and granted.locks_files else None
    with torch.inference_mode(False), _on_cpu():
        with (
            _transformers.mapping_files(granted.device, on_first_file),
            off_the_gpu(granted.device),
            mapping_gguf(),
        ):
            loaded = load(name_or_folder, **kwargs)
        model = loaded[0] if kwargs.get("output_loading_info") else loaded
        with as_their_sources(roots_of(model)):
            slots = page_modules(roots_of(model), granted, {}, may_have_aliases=False)
    warn_of_copies(slots)
    return loaded


def _loader_of(
    cls: Any, is_transformer: bool, name_or_folder: str | os.PathLike[str], kwargs: dict[str, Any]
) -> Any:
    if not is_transformer and not _is_of_diffusers(cls):
        given = (
            f"an instance of {type(cls).__name__}"
            if isinstance(cls, torch.nn.Module)
            else repr(cls)
        )
        raise InvalidArgumentError(
            f"{given} is not a transformers model class, such as AutoModelForCausalLM, nor a "
            "diffusers model or pipeline class: load it yourself, and call page()"
        )
    path = os.fspath(name_or_folder)
    could_be_on_a_hub = path.count("/") <= 1 and not path.startswith((".", "/", "~"))
    if not os.path.exists(path) and not (isinstance(name_or_folder, str) and could_be_on_a_hub):
        raise NotFoundError(f"{path}: no such folder")
    if os.path.isfile(path) and not is_transformer and hasattr(cls, "from_single_file"):
        return lambda _, **options: cls.from_single_file(path, **options)
    if os.path.isfile(path) and "config" not in kwargs:
        raise InvalidArgumentError(f"{path} is a file: give the folder that has its config.json")
    return cls.from_pretrained


def _check_options(kwargs: dict[str, Any]) -> None:
    for name in _PLACING_OPTIONS:
        if kwargs.get(name) is not None and kwargs[name] is not False:
            raise InvalidArgumentError(
                f"cannot page with `{name}`: the pager places the weights, by `device` and `budget`"
            )
    for name in kwargs.keys() & {"host_budget", "pinning_budget", "memory_path"}:
        raise InvalidArgumentError(
            f"`{name}` is the Pager's: give `budget=libpager.Pager({name}=...)`"
        )
    parallel = kwargs.get("distributed_config") or {}
    fields = parallel if isinstance(parallel, dict) else vars(parallel)
    if any((fields.get(name) or 1) > 1 for name in ("fsdp_size", "dp_replicate_size")):
        raise InvalidArgumentError(
            "cannot page with the FSDP of `distributed_config`, which moves the weights itself"
        )


def _device_of_this_rank(
    budget: int | str | Pager, device: str | torch.device | None, kwargs: dict[str, Any]
) -> str | torch.device | None:
    """The GPU that transformers will choose for it."""
    is_parallel = any(kwargs.get(name) is not None for name in _PARALLEL_OPTIONS)
    is_open = device in (None, "auto", "cuda") and not isinstance(budget, Pager)
    if is_parallel and is_open and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        return f"cuda:{os.environ['LOCAL_RANK']}"
    return device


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
