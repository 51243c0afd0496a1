"""A shorter way from a linear layer to the extension's fast path.

Most paged operations are linear layers. When a step is bound by Python, PyTorch's detour through
__torch_function__ is half of what paging costs. The result is the same either way.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from libpager.torch._fast_path import call_directly
from libpager.torch._tensor import PagedTensor

_is_compiling = torch.compiler.is_dynamo_compiling


class Linear(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        try:
            weight: Any = self._parameters["weight"]
            bias = self._parameters["bias"]
        except KeyError:  # Such as after pruning.
            return super().forward(input)
        if _is_compiling() or type(weight) is not PagedTensor:
            return super().forward(input)
        result: torch.Tensor = call_directly(PagedTensor, functional.linear, input, weight, bias)
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy has plain parameters, so it is a plain layer, which loads without libpager."""
        if type(self) is not Linear:
            return super().__reduce_ex__(protocol)
        return object.__new__, (nn.Linear,), vars(self)
