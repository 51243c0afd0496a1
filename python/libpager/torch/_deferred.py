"""Tensors that a loader has converted to another dtype, and that are yet to be paged.

Each is computed from its mapped source whenever it is read. page() pages that source instead.
"""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

from libpager import _core
from libpager.torch._assignment import converting
from libpager.torch._content import Resident, View
from libpager.torch._conversion import Conversion, converted, layout_after
from libpager.torch._joined import pieces_of
from libpager.torch._modules import paged_tensors
from libpager.torch._storage import (
    Paged,
    adopt,
    make_plain,
    origin_of,
    origins,
    point_at,
    replace_data,
    resident_view,
    view_of,
)


def deferred(source: torch.Tensor, dtype: torch.dtype) -> View:
    view = resident_view(source)
    layout = layout_after(view.layout, dtype)
    return View(converted(view, layout, source.device), layout)


def show(tensor: torch.Tensor, view: View) -> None:
    point_at(tensor, view)
    adopt(tensor)


@contextlib.contextmanager
def as_their_sources(roots: list[nn.Module]) -> Iterator[None]:
    """Within it such tensors are plain and unconverted. Paged there, they are converted again."""
    unpaged = (one for one in paged_tensors(roots) if origin_of(one) is None)
    views = [(one, view_of(one)) for one in unpaged if not pieces_of(one)]
    try:
        for tensor, view in views:
            replace_data(tensor, _source_of(view))
            make_plain(tensor)
        yield
    except BaseException:
        for tensor, view in views:
            show(tensor, view)
        raise
    for tensor, view in views:
        if tensor.dtype != view.layout.dtype:
            _convert(tensor, view.layout.dtype)


def _source_of(view: View) -> torch.Tensor:
    """Or its own values, if it has been edited or converted further."""
    backing = view.content.backing
    if (
        isinstance(backing, Conversion)
        and backing.layout == view.layout
        and backing.keeps_order
        and isinstance(backing.source.content.backing, Resident)
    ):
        view = backing.source
    return view.content.plain(view.layout)


def _convert(tensor: torch.Tensor, dtype: torch.dtype) -> None:
    with torch.inference_mode(tensor.is_inference()), torch.no_grad(), converting():
        tensor.data = tensor.to(dtype)
    if isinstance(tensor, Paged) and (origin := origin_of(tensor)) is not None:
        origins[_core.impl_of(tensor)] = origin._replace(loaded_as=dtype)
