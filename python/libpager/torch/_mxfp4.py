"""Pages MXFP4 experts, which transformers keeps in objects of Triton's and not in parameters."""

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from libpager.torch._fused_experts import MXFP4_EXPERTS, cached_layer, run_cached, twin_of
from libpager.torch._patches import wrap_once
from libpager.torch._replacing import replacing

_PROJECTIONS = ("gate_up_proj", "down_proj")


def keeping_in_files(device: torch.device) -> contextlib.AbstractContextManager[None]:
    """The loader would move every layer to the GPU, to lay it out for that GPU's kernels."""
    from transformers.integrations import mxfp4

    return replacing(mxfp4, "swizzle_mxfp4_convertops", functools.partial(_lay_out, device))


def _lay_out(
    device: torch.device,
    plain: Callable[..., None],
    blocks: torch.Tensor,
    scales: torch.Tensor,
    module: nn.Module,
    projection: str,
    _: object,
    kernels: Any,
) -> None:
    """For all but Hopper, the result is only a view of the file's bytes."""
    sources = blocks.contiguous(), scales.contiguous()
    shapes = [torch.empty_like(one, device="meta") for one in sources]
    with torch.cuda.device(device if device.type == "cuda" else -1):
        plain(*shapes, module, projection, torch.device("meta"), kernels)
    holders = _holders(module, projection).values()
    if any(holder.data._base is not shape for holder, shape in zip(holders, shapes, strict=True)):
        plain(blocks, scales, module, projection, device, kernels)
        take_off_the_gpu(module)
        return
    for holder, source in zip(holders, sources, strict=True):
        view = holder.data
        holder.data = source.as_strided(view.shape, view.stride(), source.storage_offset())


def take_off_the_gpu(module: nn.Module) -> None:
    for _, holder in _all_holders(module):
        holder.data = holder.data.cpu()


def show_weights(modules: list[nn.Module]) -> None:
    """As buffers that are in no state dict, so that they are paged like any other weight."""
    for module in modules:
        for name, holder in _all_holders(module):
            if name not in module._buffers:
                holder.data = holder.data.detach()
                module.register_buffer(name, holder.data, persistent=False)
    kind = getattr(sys.modules.get("transformers.integrations.mxfp4"), MXFP4_EXPERTS, None)
    method = "forward_routed" if hasattr(kind, "forward_routed") else "forward"
    wrap_once(kind, method, _forward)


def _holders(module: nn.Module, projection: str) -> dict[str, Any]:
    """The objects whose `data` are its values and its scales, by the names of their buffers."""
    scales = getattr(module, f"{projection}_precision_config").weight_scale
    return {
        f"{projection}_weight": getattr(module, projection).storage,
        f"{projection}_scale_weight": scales.storage,
    }


def _all_holders(module: nn.Module) -> Iterator[tuple[str, Any]]:
    for projection in _PROJECTIONS if type(module).__name__ == MXFP4_EXPERTS else ():
        if getattr(module, f"{projection}_precision_config") is not None:
            yield from _holders(module, projection).items()


def _forward(
    plain: Callable[..., Any], module: Any, hidden: Any, routing: Any, *args: Any, **kwargs: Any
) -> Any:
    def run(experts: Any, ids: torch.Tensor | None) -> Any:
        return plain(_over_its_buffers(experts), hidden, routing, *args, **kwargs)

    if not module._buffers:
        return plain(module, hidden, routing, *args, **kwargs)
    counts = routing.expt_hist
    is_whole = not getattr(module, "_is_hooked", False)  # Or other ranks have some of the experts.
    if not is_whole or (layer := cached_layer(module, hidden, counts)) is None:
        return run(module, None)
    ids = torch.repeat_interleave(counts, output_size=len(routing.gate_scal))
    return run_cached(run, module, layer, hidden, ids.view(-1, routing.n_expts_act), gathers=False)


def _over_its_buffers(module: nn.Module) -> Any:
    def showing(tensor: Any, buffer: str) -> Any:
        tensor = copy.copy(tensor)
        tensor.storage = copy.copy(tensor.storage)
        tensor.storage.data = getattr(module, buffer)
        return tensor

    attributes = {}
    for projection in _PROJECTIONS:
        values, scales = _holders(module, projection)
        config = copy.copy(getattr(module, f"{projection}_precision_config"))
        config.weight_scale = showing(config.weight_scale, scales)
        attributes[projection] = showing(getattr(module, projection), values)
        attributes[f"{projection}_precision_config"] = config
    return twin_of(module, attributes)
