"""One tensor of a vbar, which a paged parameter and all its views share."""

import itertools
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import torch

from libpager import _core
from libpager._pager import Pager
from libpager.torch._backing import CPU_ALIGNMENT, Extent, backed_by_files, is_dense
from libpager.torch._budget import Budget
from libpager.torch._layout import Layout
from libpager.torch._mapped import stands_for_a_copy

if TYPE_CHECKING:
    from libpager.torch._tensor import PagedTensor

_numbers = itertools.count()
_by_number: "weakref.WeakValueDictionary[int, Home]" = weakref.WeakValueDictionary()


class Declaration(NamedTuple):
    data: torch.Tensor
    name: str
    weight: str
    flags: int = 0


@dataclass(eq=False)
class Home:
    pager: Pager
    vbar: _core.Vbar
    tensor: int
    weight: int
    routed: bool
    layout: Layout
    """Of the whole tensor."""
    came_from: torch.device
    source: Extent
    edited: bool = False
    views: "weakref.WeakValueDictionary[int, PagedTensor]" = field(
        default_factory=weakref.WeakValueDictionary
    )
    _handle: torch.Tensor | None = None

    def operand(self, layout: Layout) -> _core.Operand:
        return _core.Operand(
            self.vbar, self.tensor, self.weight, layout, layout.extent(), self.routed
        )

    @property
    def handle(self) -> torch.Tensor:
        """Stands for it among the inputs of a compiled graph."""
        if self._handle is None:
            number = next(_numbers)
            _by_number[number] = self
            with torch._C._DisableTorchDispatch(), torch.inference_mode(False):
                self._handle = torch.tensor([number], device="cpu")
        return self._handle

    @staticmethod
    def resolve(handle: torch.Tensor, layout: Layout) -> tuple["Home", Layout]:
        home = _by_number[handle.tolist()[0]]
        return home, layout._replace(lead=home.layout.lead)


def make_homes(models: list[list[Declaration]], budget: Budget) -> list[list[Home]]:
    """Opens a vbar for each list, whose tensors are in their order of use."""
    tensors = [_dense(declaration.data) for model in models for declaration in model]
    cores = [_core.Model() for _ in models]
    with backed_by_files(tensors) as extents:
        placed = zip(tensors, extents, strict=True)
        declared = [
            [_declare(core, declaration, budget.device, *next(placed)) for declaration in model]
            for core, model in zip(cores, models, strict=True)
        ]
    pager, vbars = budget.open(cores, sum(tensor.nbytes for tensor in tensors))
    return [
        [Home(pager, vbar, *fields) for fields in model]
        for vbar, model in zip(vbars, declared, strict=True)
    ]


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """A clone closes any gaps, and keeps the order of the strides."""
    is_plain = tensor.is_contiguous() or is_dense(tensor)
    return tensor if is_plain and not tensor.is_conj() else tensor.detach().clone()


def _declare(
    model: _core.Model,
    declaration: Declaration,
    device: torch.device,
    data: torch.Tensor,
    extent: Extent,
) -> tuple[int, int, bool, Layout, torch.device, Extent]:
    # The plain model computes on the CPU straight from where it is. For the same bits, page a few
    # bytes more, so that the tensor is misaligned just as it is there.
    computes_in_place = device.type == "cpu" and not stands_for_a_copy(data)
    lead = extent.offset % CPU_ALIGNMENT if computes_in_place else 0
    _, name, weight_name, flags = declaration
    shape, size = tuple(data.shape), data.nbytes
    tensor, weight = model.add_tensor(
        name,
        weight_name,
        str(data.dtype),
        shape,
        size + lead,
        extent.path,
        extent.offset - lead,
        flags,
    )
    layout = Layout(device, lead, size, data.dtype, shape, data.stride(), 0)
    return tensor, weight, flags == _core.TENSOR_ROUTED, layout, data.device, extent
