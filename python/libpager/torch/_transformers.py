"""Makes the loader of transformers map its files, whatever their size, and read none of them."""

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from libpager._errors import InvalidArgumentError
from libpager.torch import _mxfp4
from libpager.torch._budget import is_disabled
from libpager.torch._checkpoint import Checkpoint
from libpager.torch._joined import Joining
from libpager.torch._patches import install
from libpager.torch._replacing import replacing, shadowing


def is_model_class(cls: Any) -> bool:
    bases = cls.__mro__ if isinstance(cls, type) else ()
    names = {base.__name__ for base in bases if base.__module__.startswith("transformers.")}
    return not names.isdisjoint({"PreTrainedModel", "_BaseAutoModelClass"})


@contextlib.contextmanager
def mapping_files(
    device: torch.device, on_first_file: Callable[[str], None] | None
) -> Iterator[None]:
    """Holds on this thread only. `on_first_file` hears of a checkpoint before it is opened."""
    if "transformers" not in sys.modules:
        yield
        return
    from transformers import core_model_loading, modeling_utils

    checkpoint, is_changed = Checkpoint(), False

    def safe_open(plain: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> Any:
        return checkpoint.open(path)

    def resolve_files(plain: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        resolved = plain(*args, **kwargs)
        if resolved[0] and on_first_file and not is_changed:
            on_first_file(resolved[0][0])
        return resolved

    def choose_quantizer(plain: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A quantizer, or tensor parallelism, would load the whole model onto a GPU."""
        nonlocal is_changed
        quantizer, config, device_map = plain(*args, **kwargs)
        is_changed = device_map is not None or quantizer is not None
        if type(quantizer).__name__ == "Mxfp4HfQuantizer" and not is_disabled():
            stack.enter_context(_mxfp4.keeping_in_files(device))
        if quantizer is not None and not quantizer.pre_quantized and device.type == "cuda":
            operations = functools.partial(_operations_on, device, quantizer.get_quantize_ops)
            stack.enter_context(shadowing(quantizer, "get_quantize_ops", operations))
        return quantizer, config, None if device_map is None else {"": torch.device("cpu")}

    with contextlib.ExitStack() as stack:
        stack.enter_context(replacing(modeling_utils, "safe_open", safe_open))
        stack.enter_context(
            replacing(modeling_utils, "_get_resolved_checkpoint_files", resolve_files)
        )
        stack.enter_context(replacing(modeling_utils, "get_hf_quantizer", choose_quantizer))
        if hasattr(core_model_loading, "_dtensor_from_local_like"):
            stack.enter_context(replacing(core_model_loading, "_dtensor_from_local_like", _shard))
        stack.enter_context(_joining_in_files([]))
        yield


def _joining_in_files(failures: list[str]) -> contextlib.AbstractContextManager[None]:
    """The loader would copy each layer's experts into one tensor. It only logs its `failures`."""
    from transformers.core_model_loading import SkipParameters, WeightConverter

    def convert(
        plain: Callable[..., Any], converter: Any, name: str, *args: Any, **kwargs: Any
    ) -> Any:
        joins = not is_disabled() and converter.quantization_operation is None
        if joins:
            install()
        try:
            with Joining() if joins else contextlib.nullcontext():
                return plain(converter, name, *args, **kwargs)
        except SkipParameters as error:
            failures.append(f"its tensors do not make up {name}: {error.__context__}")
            raise

    return replacing(WeightConverter, "convert", convert)


def _operations_on(device: torch.device, get_quantize_ops: Callable[[], Any]) -> Any:
    """One tensor at a time. The CPU's kernels would round differently."""
    operation = get_quantize_ops()
    convert = operation.convert

    def convert_there(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        there = tree_map_only(torch.Tensor, lambda one: one.to(device), dict(tensors))
        converted = dict(convert(there, *args, **kwargs))
        _take_off(device, kwargs["model"], kwargs["full_layer_name"])
        return tree_map_only(torch.Tensor, lambda one: one.to("cpu"), converted)

    operation.convert = convert_there
    return operation


def _take_off(device: torch.device, model: Any, name: str) -> None:
    """Some operations put their result into the model, and do not return it."""
    path, _, attribute = name.rpartition(".")
    _mxfp4.take_off_the_gpu(model.get_submodule(path))
    parameters = model.get_submodule(path)._parameters
    left = parameters.get(attribute)
    if left is not None and left.device.type == device.type:
        parameters[attribute] = torch.nn.Parameter(left.to("cpu"), left.requires_grad)
        parameters[attribute]._is_hf_initialized = True


def _shard(plain: Callable[..., Any], local: torch.Tensor, like: Any) -> Any:
    """The loader's own would move it to the GPU of its mesh."""
    return type(like)(local.contiguous(), like._spec, requires_grad=False)


def converted_as_by_the_loader(
    model: Any, tensors: dict[str, torch.Tensor], label: str
) -> tuple[dict[str, torch.Tensor], set[str]]:
    """A checkpoint under the model's own names: renamed, fused and tied. And what is ignored."""
    from transformers.utils import logging

    config = copy.deepcopy(model.config)
    vars(config).pop("quantization_config", None)  # The model's own layers are what they are.
    failures: list[str] = []
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # What is missing or unused is judged by the caller.
    try:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"), _joining_in_files(failures):
            twin, report = type(model).from_pretrained(
                None,
                config=config,
                state_dict=dict(tensors),
                dtype=model.dtype,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
    except RuntimeError:
        if failures:
            raise InvalidArgumentError(f"{label}: {failures[0]}") from None
        raise
    finally:
        logging.set_verbosity(verbosity)
    absent = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    loaded = {name: one for name, one in twin.state_dict().items() if name not in absent}
    for name, shape, _ in report["mismatched_keys"]:  # The caller says what is wrong with it.
        loaded.setdefault(name, torch.empty(shape, dtype=model.dtype, device="meta"))
    return loaded, {*report["unexpected_keys"], *absent}
