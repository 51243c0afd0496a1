"""The model in pinned RAM, from which each offloader starts.

Two things are done for the peers that they would not do by themselves. The embedding table stays on
the host, as libpager too moves only its rows. And the driver's tables for the pinned memory are not
counted against them.
"""

import contextlib
import copy
import mmap
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoModelForCausalLM

from bench.harness import machine
from bench.race.course import DEVICE


def pinned(tensor: torch.Tensor) -> torch.Tensor:
    """Unlike pin_memory(), this fills huge pages on all cores, and does not round the size up."""
    memory = mmap.mmap(-1, tensor.nbytes, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # The kernel may have none.
        memory.madvise(mmap.MADV_HUGEPAGE)
    result = torch.frombuffer(memory, dtype=tensor.dtype).view(tensor.shape).copy_(tensor)
    cudart = torch.cuda.cudart()
    torch.cuda.check_error(cudart.cudaHostRegister(result.data_ptr(), result.nbytes, 0))
    assert result.is_pinned()
    return result


class HostEmbedding(nn.Module):
    """Its table is no parameter, so offloaders leave it where it is."""

    def __init__(self, table: torch.Tensor) -> None:
        super().__init__()
        self.table = table

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        shape = inputs.numel(), self.table.shape[1]
        rows = torch.empty(shape, dtype=self.table.dtype, pin_memory=True)
        torch.index_select(self.table, 0, inputs.cpu().flatten(), out=rows)
        return rows.to(DEVICE, non_blocking=True).view(*inputs.shape, -1)


class HostModel:
    def __init__(self, checkpoint: Path) -> None:
        self._model = AutoModelForCausalLM.from_pretrained(checkpoint)
        self._table = self._model.get_input_embeddings().weight.data
        self._model.set_input_embeddings(HostEmbedding(self._table))
        for parameter in self._model.parameters():
            parameter.data = pinned(parameter.data)

    def fresh(self) -> Any:
        """A model with no hooks, on the same memory."""
        shared: dict[int, Any] = {id(self._table): self._table}
        for parameter in self._model.parameters():
            shared[id(parameter)] = nn.Parameter(parameter.data, requires_grad=False)
        return copy.deepcopy(self._model, shared)

    def link_rate(self) -> float:
        """To show that this memory is as fast as any."""
        source = self._model.lm_head.weight.data
        target = torch.empty_like(source, device=DEVICE)
        seconds = machine.median_time(lambda: target.copy_(source, non_blocking=True), runs=3)
        return float(source.nbytes / seconds)
