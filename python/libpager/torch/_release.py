"""Gives a paged model plain tensors again."""

import functools
from collections.abc import Callable
from mmap import mmap
from typing import TypeVar
from weakref import ref

import torch

from libpager.torch._buffers import forget_buffers
from libpager.torch._compressed import stop_keeping_compressed
from libpager.torch._content import Content, Resident, waiting
from libpager.torch._control import slots_of
from libpager.torch._files import File, confirm_reads
from libpager.torch._layout import empty_window
from libpager.torch._modes import Plainly
from libpager.torch._modules import held_tensors, modules_of, named_leaves, roots_of
from libpager.torch._patches import unpatch_modules
from libpager.torch._replaced import forget_parameters
from libpager.torch._storage import Paged, content_of, make_plain, replace_data, view_of
from libpager.torch._wrappers import follow_leaves

_Model = TypeVar("_Model")


def release(module: _Model) -> _Model:
    """Undoes `page()` or `from_pretrained()`, keeping any edits, and returns the module.

    Its tensors go back to the device that they came from. Those that came from a file go to the
    CPU, and are mapped from that file where they can be.

    Args:
        module: A module or a pipeline. If it is not paged, nothing happens.
    """
    roots = roots_of(module)
    tensors = [leaf for _, leaf in named_leaves(roots)]
    if paged := [tensor for tensor in tensors if isinstance(tensor, Paged)]:
        device = _device_for(content_of(paged[0]))
        with Plainly():
            mapping_of = functools.cache(File.map)
            contents = dict.fromkeys(map(content_of, paged))
            windows = {one.reference: _plain_window(one, device, mapping_of) for one in contents}
            del contents
            others = [one for one in tensors if not isinstance(one, Paged) and one.device != device]
            moved = [(tensor, tensor.detach().to(device)) for tensor in others]
        confirm_reads()

        # Nothing fails from here on.
        for tensor in paged:
            replace_data(tensor, _over(tensor, windows))
            make_plain(tensor)
        for other, data in moved:
            replace_data(other, data)
        for _, _, held in held_tensors(roots):
            follow_leaves(held, device)
        for reference, window in windows.items():
            if (content := reference()) is not None and content.device == device:
                _follow(content, window)
    modules = modules_of(roots)
    unpatch_modules(modules)
    forget_buffers(modules)
    forget_parameters(modules)
    stop_keeping_compressed(modules)
    return module


def _device_for(content: Content) -> torch.device:
    """A model that was moved since it was paged stays where it is."""
    slot = next(iter(slots_of(content)), None)
    if slot is None or slot.placement.device != content.device:
        return content.device
    return slot.declaration.came_from


def _plain_window(
    content: Content, device: torch.device, mapping_of: Callable[[File], mmap]
) -> torch.Tensor:
    if isinstance(content.backing, Resident) and content.device == device:
        return content.backing.window
    extents = slot.extents if (slot := content.unedited()) else ()
    if device.type == "cpu" and len(extents) == 1 and extents[0].file.is_at_its_path():
        return extents[0].window(mapping_of(extents[0].file))
    if content.device == device:
        return content.copy(0, content.size)
    return empty_window(content.size, device).copy_(content.on_host())


def _over(tensor: Paged, windows: dict[ref[Content], torch.Tensor]) -> torch.Tensor:
    content, layout = view_of(tensor)
    return layout.over(windows[content.reference])


def _follow(content: Content, window: torch.Tensor) -> None:
    """Views that someone still holds go on showing their weight, and hold its vbar no longer."""
    content.before_write()
    waiting.pop(content, None)
    content.home = content.origin = None
    content.move_to(Resident(window, is_ours=True))
