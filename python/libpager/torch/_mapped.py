"""Keeps a loader that copies its checkpoint into a module from doing so."""

import contextlib
import mmap
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from libpager._system import Mapping
from libpager.torch._budget import is_disabled
from libpager.torch._deferred import deferred, show
from libpager.torch._files import (
    Extent,
    File,
    extent_in,
    file_of,
    holds,
    is_as_in_file,
    mappings_of,
)
from libpager.torch._gguf import mapping_gguf
from libpager.torch._layout import Layout, window_of
from libpager.torch._modes import Plainly
from libpager.torch._patches import install
from libpager.torch._storage import Paged, is_plain, like_it, new_tensor, set_data

_SMALLEST_DEFERRED = 1 << 20  # Converting at each read would cost the smaller more than it saves.
_in_place_of_copies: "weakref.WeakSet[torch.UntypedStorage]" = weakref.WeakSet()


@contextlib.contextmanager
def keep_mapped(*, convert: bool = False) -> Iterator[None]:
    """A context in which `load_state_dict()` leaves a checkpoint's tensors in their files.

    It is for a loader that you cannot change, and acts on this thread only. A parameter on the CPU
    takes a mapping of the file in place of a copy, if its dtype and layout are the file's, so
    `page()` then pages it from there.

    Args:
        convert: Whether to do the same for a parameter of 1 MiB or more that has another floating
            dtype than the file. It is then converted at each read, which saves RAM and costs time.
    """
    convert = convert and not is_disabled()
    if convert:
        install()
    with _Adopting(convert), mapping_gguf():
        yield


def stands_for_a_copy(tensor: torch.Tensor) -> bool:
    """Whether the plain model would have it in memory of its own, which is aligned."""
    return tensor.untyped_storage() in _in_place_of_copies


def in_place_of_a_copy(tensor: torch.Tensor) -> torch.Tensor:
    _in_place_of_copies.add(tensor.untyped_storage())
    return tensor


class _Adopting(TorchFunctionMode):
    def __init__(self, converts: bool) -> None:
        super().__init__()
        self._converts = converts
        # A tensor in each of the loader's mappings is kept, so that no other takes its addresses.
        self._theirs: dict[Mapping, tuple[File | None, torch.Tensor]] = {}
        self._ours: dict[File, tuple[mmap.mmap, list[range]]] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.copy_ and len(args) >= 2 and self._adopt(*args[:2]):
            return args[0]
        is_to = func is torch.Tensor.to and type(args[0]) is torch.Tensor
        if is_to and self._converts and _is_mapped_whole(args[0]):
            like = func(args[0].new_empty((0,) * args[0].dim()), *args[1:], **kwargs)
            is_cast = like.is_cpu and "memory_format" not in kwargs
            defers = is_cast and self._defers(args[0], like.dtype)
            if defers and (data := self._mapped_anew(args[0])) is not None:
                return new_tensor(deferred(data, like.dtype), Paged._view_type)
        return func(*args, **kwargs)

    def _adopt(self, parameter: torch.Tensor, source: torch.Tensor) -> bool:
        if not _could_adopt(parameter, source):
            return False
        is_alike = parameter.dtype == source.dtype
        if not is_alike and not self._defers(source, parameter.dtype):
            return False
        if (data := self._mapped_anew(source)) is None:
            return False
        if is_alike:
            set_data(parameter, like_it(parameter, data))
        else:
            show(parameter, deferred(data, parameter.dtype))
        torch.autograd.graph.increment_version(parameter)
        return True

    def _defers(self, source: torch.Tensor, dtype: torch.dtype) -> bool:
        is_cast = dtype != source.dtype and dtype.is_floating_point and source.is_floating_point()
        return self._converts and is_cast and source.numel() * dtype.itemsize >= _SMALLEST_DEFERRED

    def _mapped_anew(self, source: torch.Tensor) -> torch.Tensor | None:
        window, layout = window_of(source)
        with Plainly():
            extent = self._extent_of(window)
        return extent and in_place_of_a_copy(layout.over(self._window_of_its_own(extent)))

    def _extent_of(self, window: torch.Tensor) -> Extent | None:
        mapping = next((one for one in self._theirs if holds(one, window)), None)
        if mapping is None:
            if (mapping := mappings_of([window])[0]) is None:
                return None
            self._theirs[mapping] = file_of(mapping), window
        file = self._theirs[mapping][0]
        extent = file and extent_in(file, mapping, window)
        return extent if extent and is_as_in_file(window, extent) else None

    def _window_of_its_own(self, extent: Extent) -> torch.Tensor:
        """Edits to it must reach neither the loader's tensor nor another parameter."""
        file, start, size = extent
        mapping, taken = self._ours.get(file, (None, []))
        if mapping is None or any(start < one.stop and one.start < start + size for one in taken):
            mapping, taken = self._ours[file] = file.map(), []
        taken.append(range(start, start + size))
        return extent.window(mapping)


def _could_adopt(parameter: torch.Tensor, source: torch.Tensor) -> bool:
    return (
        type(parameter) is nn.Parameter
        and not (parameter.requires_grad and torch.is_grad_enabled())
        and _is_whole_on_cpu(parameter)
        and _is_mapped_whole(source)
        and parameter.shape == Layout.of(source).shape
        # A copy would reach whatever else views the parameter.
        and torch._C._storage_Use_Count(parameter.untyped_storage()._cdata) == 2
    )


def _is_mapped_whole(source: Any) -> bool:
    """PyTorch cannot resize memory that is not its own, such as a mapping."""
    is_whole = _copies_plainly(source) and _is_whole_on_cpu(source)
    return is_whole and not source.requires_grad and not source.untyped_storage().resizable()


def _copies_plainly(source: object) -> bool:
    """A subclass may be no more than a label on a tensor."""
    handler = getattr(getattr(source, "__torch_function__", None), "__func__", None)
    is_usual = handler is vars(torch.Tensor)["__torch_function__"].__func__
    return is_usual and isinstance(source, torch.Tensor) and is_plain(source)


def _is_whole_on_cpu(tensor: torch.Tensor) -> bool:
    is_strided = tensor.is_cpu and tensor.layout == torch.strided
    return is_strided and tensor.is_contiguous() and tensor.numel() > 0
