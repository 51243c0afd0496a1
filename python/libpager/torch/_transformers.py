"""Loads a transformers model through transformers' own loader, without reading its weights."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from libpager._errors import InvalidArgumentError, NotFoundError, UnsupportedError
from libpager._pager import Pager
from libpager.torch._budget import Budget
from libpager.torch._checkpoint import Checkpoint
from libpager.torch._device import choose_device
from libpager.torch._paging import page_parameters

_CONTRADICTIONS = {
    **dict.fromkeys(
        ("device_map", "max_memory", "offload_folder", "offload_buffers"),
        "the pager places the weights, by `device` and `budget`",
    ),
    **dict.fromkeys(
        ("tp_plan", "tp_size", "device_mesh", "distributed_config"),
        "a paged model runs on one device",
    ),
    **dict.fromkeys(
        ("quantization_config", "load_in_4bit", "load_in_8bit"),
        "quantized models cannot be paged",
    ),
    **dict.fromkeys(
        ("gguf_file", "state_dict", "disable_mmap"),
        "the weights are paged from safetensors files",
    ),
}

_loader_lock = threading.RLock()


def from_pretrained(
    cls: Any,
    name_or_folder: str | os.PathLike[str],
    /,
    *,
    budget: int | str | Pager,
    device: str | torch.device | None = None,
    priority: int = 0,
    **kwargs: Any,
) -> Any:
    """Returns `cls.from_pretrained(name_or_folder, **kwargs)`, with its parameters paged.

    `budget` is the most device memory that the parameters take: bytes, a size such as "8GiB", a
    share of the model such as "25%", or a Pager to share with other models, among which a higher
    `priority` is served first. `device` is "cpu", "cuda" or "cuda:N"; by default it is the Pager's,
    or else a GPU if there is one.
    """
    _check_arguments(cls, name_or_folder, priority, kwargs)
    target = choose_device(device, budget if isinstance(budget, Pager) else None)
    granted = Budget(budget, target)

    checkpoint = Checkpoint()
    with torch.inference_mode(False), _on_cpu():
        with _loading_from(checkpoint, granted):
            loaded = cls.from_pretrained(name_or_folder, **{**kwargs, "use_safetensors": True})
        model = loaded[0] if kwargs.get("output_loading_info") else loaded
        page_parameters(model, checkpoint, granted, priority, _input_table(model))
    if target.type == "cuda":
        # With a static cache, generate() would capture CUDA graphs, whose replays pin nothing.
        model._valid_auto_compile_criteria = _never
    return loaded


def _check_arguments(
    cls: Any, name_or_folder: str | os.PathLike[str], priority: int, kwargs: dict[str, Any]
) -> None:
    if not _is_model_class(cls):
        raise InvalidArgumentError(
            f"{cls!r} is not a transformers model class, such as AutoModelForCausalLM"
        )
    if not isinstance(priority, int) or not -(2**31) <= priority < 2**31:
        raise InvalidArgumentError(f"priority must be a 32-bit integer, not {priority!r}")
    for name, reason in _CONTRADICTIONS.items():
        if kwargs.get(name) is not None and kwargs[name] is not False:
            raise InvalidArgumentError(f"cannot page with `{name}`: {reason}")
    if kwargs.get("use_safetensors") is False:
        raise InvalidArgumentError("cannot page with `use_safetensors=False`")

    path = os.fspath(name_or_folder)
    could_be_on_a_hub = path.count("/") <= 1 and not path.startswith((".", "/", "~"))
    if not os.path.exists(path) and not (isinstance(name_or_folder, str) and could_be_on_a_hub):
        raise NotFoundError(f"{path}: no such folder")
    if os.path.isfile(path) and "config" not in kwargs:
        raise InvalidArgumentError(f"{path} is a file: give the folder that has its config.json")


def _is_model_class(cls: Any) -> bool:
    from transformers import PreTrainedModel
    from transformers.models.auto.auto_factory import _BaseAutoModelClass

    return isinstance(cls, type) and issubclass(cls, PreTrainedModel | _BaseAutoModelClass)


def _on_cpu() -> contextlib.AbstractContextManager[object]:
    """transformers loads onto the default device. The context slows every call, so it is rare."""
    is_cpu = torch.get_default_device().type == "cpu"
    return contextlib.nullcontext() if is_cpu else torch.device("cpu")


@contextlib.contextmanager
def _loading_from(checkpoint: Checkpoint, budget: Budget) -> Iterator[None]:
    """Makes transformers open its files through `checkpoint`, on this thread only."""

    def safe_open(plain: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> Any:
        return checkpoint.open(path)

    def get_quantizer(plain: Callable[..., Any], config: Any, *args: Any, **kwargs: Any) -> Any:
        parts = (config, config.get_text_config(decoder=True))
        if any(getattr(part, "quantization_config", None) for part in parts):
            raise UnsupportedError("this checkpoint is quantized, and cannot be paged")
        return plain(config, *args, **kwargs)

    def resolve_files(plain: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        resolved = plain(*args, **kwargs)
        if files := resolved[0]:
            budget.start_early(files[0])
        return resolved

    with (
        _loader_lock,
        _replacing("safe_open", safe_open),
        _replacing("get_hf_quantizer", get_quantizer),
        _replacing("_get_resolved_checkpoint_files", resolve_files),
    ):
        yield


@contextlib.contextmanager
def _replacing(name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """On this thread, calls `replacement` with the loader's own function and its arguments."""
    from transformers import modeling_utils

    plain = getattr(modeling_utils, name, None)
    if plain is None:
        raise UnsupportedError(f"cannot page with this transformers, whose loader has no {name}")
    thread = threading.get_ident()

    def choose(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == thread:
            return replacement(plain, *args, **kwargs)
        return plain(*args, **kwargs)

    setattr(modeling_utils, name, choose)
    try:
        yield
    finally:
        setattr(modeling_utils, name, plain)


def _input_table(model: Any) -> torch.Tensor | None:
    try:
        return getattr(model.get_input_embeddings(), "weight", None)
    except (NotImplementedError, AttributeError):
        return None


def _never(*args: object, **kwargs: object) -> bool:
    return False
