"""Moves a module's parameters into a vbar."""

import math
import os
import warnings
from typing import Any, NamedTuple

import torch
from torch import nn

from libpager import _core
from libpager._errors import InvalidArgumentError
from libpager._pager import parse_size
from libpager.torch._budget import Budget
from libpager.torch._checkpoint import Checkpoint
from libpager.torch._layout import Layout
from libpager.torch._linear import shorten_linear_layers
from libpager.torch._order import Use, parameters_in_order
from libpager.torch._tensor import PagedTensor

# CPU kernels split their sums by the alignment of their operands, up to a vector register's width.
_CPU_ALIGNMENT = 64


class _Declared(NamedTuple):
    use: Use
    tensor: int
    weight: int
    layout: Layout
    memory: torch.Tensor | None
    """What it is paged from, if not from a file."""


def page_parameters(
    module: nn.Module,
    checkpoint: Checkpoint,
    budget: Budget,
    priority: int,
    table: torch.Tensor | None,
) -> None:
    """Pages the parameters of a module on the CPU, and moves the rest of it to the device.

    `table` is the input embedding, if there is one.
    """
    device = budget.device
    uses = parameters_in_order(module)
    model = _core.Model()
    declared = [
        _declare(model, use, checkpoint, device, use.parameter is table and use.only_looked_up)
        for use in uses
        if use.parameter.numel() > 0
    ]
    sources = [entry.memory for entry in declared if entry.memory is not None]
    vbar = budget.open(model, sum(entry.layout.storage_bytes for entry in declared), sources)
    vbar.set_priority(priority)

    for use, tensor, weight, layout, _ in declared:
        operand = _core.Operand(vbar, tensor, weight, layout)
        paged = PagedTensor(operand, use.parameter.requires_grad)
        vars(paged).update(vars(use.parameter), _is_param=True)
        for holder, attribute in use.holders:
            holder._parameters[attribute] = paged  # type: ignore[assignment]
    for use in uses:
        if use.parameter.numel() == 0:
            use.parameter.data = use.parameter.to(device)
    _copy_buffers(module, device)
    shorten_linear_layers(module)
    _warn_of_copies([entry for entry in declared if entry.memory is not None])


def stats(model: nn.Module) -> dict[str, Any]:
    """`device` and the fields of pager_stats, for a model that from_pretrained() returned."""
    operands = _operands(model)
    fields = operands[0].vbar.stats()
    fields["model_bytes"] -= sum(operand.layout.lead for operand in operands)
    return fields


def set_budget(model: nn.Module, budget: int | str) -> None:
    """Changes the budget of the model's pager, which other models may share.

    A percentage is of this model's bytes.
    """
    size = parse_size(budget, stats(model)["model_bytes"])
    _operands(model)[0].vbar.pager.set_budget(size)


def _operands(model: nn.Module) -> "list[_core.Operand[Layout]]":
    parameters = model.parameters() if isinstance(model, nn.Module) else ()
    operands = [tensor._operand for tensor in parameters if isinstance(tensor, PagedTensor)]
    if not operands:
        raise InvalidArgumentError(
            f"this {type(model).__name__} is not paged: load it with libpager.torch.from_pretrained"
        )
    if any(operand.vbar is not operands[0].vbar for operand in operands):
        raise InvalidArgumentError(f"this {type(model).__name__} holds several paged models")
    return operands


def _declare(
    model: _core.Model, use: Use, checkpoint: Checkpoint, device: torch.device, table: bool
) -> _Declared:
    data = use.parameter.detach()
    if not data.is_contiguous():
        data = data.clone()  # Closes any gaps, and keeps the order of the strides.
    address, size, shape = data.data_ptr(), data.nbytes, tuple(data.shape)
    extent = checkpoint.locate(address, size)
    path, offset = (os.fsencode(extent[0]), extent[1]) if extent else (None, address)
    # The plain model computes on the CPU straight from the file's mapping. For the same bits, page
    # a few bytes more, so that the tensor is misaligned just as it is there.
    lead = address % _CPU_ALIGNMENT if device.type == "cpu" else 0
    tensor, weight = model.add_tensor(
        use.name, use.weight, str(data.dtype), shape, size + lead, path, offset - lead, table
    )
    layout = Layout(device, lead, size, data.dtype, shape, data.stride(), 0)
    return _Declared(use, tensor, weight, layout, None if extent else data)


def _copy_buffers(root: nn.Module, device: torch.device) -> None:
    """Copies even on the CPU, where a buffer would keep its whole file mapped."""
    held = [
        (module, name, buffer)
        for module in root.modules()
        for name, buffer in module._buffers.items()
        if buffer is not None
    ]
    distinct = {id(buffer): buffer for _, _, buffer in held}
    copies = {key: buffer.to(device, copy=True) for key, buffer in distinct.items()}
    for module, name, buffer in held:
        module._buffers[name] = copies[id(buffer)]


def _warn_of_copies(copied: list[_Declared]) -> None:
    if not copied:
        return
    mebibytes = math.ceil(sum(entry.layout.storage_bytes for entry in copied) / 2**20)
    warnings.warn(
        f"Parameters that were converted or initialized on loading ({len(copied)}, such as "
        f"{copied[0].use.name}) take {mebibytes} MiB of private RAM, and are paged from there. "
        "To page them from files, load a checkpoint that has them in this dtype and layout.",
        stacklevel=4,
    )
