"""The tensor that stands in for a paged parameter, or for a view of one."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import torch

from libpager import _core
from libpager._errors import UnsupportedError
from libpager.torch._dispatch import dispatch, read_only_error
from libpager.torch._fast_path import make_torch_function
from libpager.torch._layout import Layout

_Result = TypeVar("_Result")
_storage_address = torch._C._storage_address  # type: ignore[attr-defined]

_NO_ADDRESS = (
    "a paged tensor has no address or storage of its own: use a clone() of it, "
    "or a copy.deepcopy() of its model"
)


class PagedTensor(torch.Tensor):
    """Has a shape, a dtype and a device, but no memory.

    An address that is not pinned may show another weight, so none is ever given out: each
    operation pins what it reads for as long as it takes to queue the work.
    """

    _operand: "_core.Operand[Layout]"
    _transposed: "_core.Operand[Layout] | None" = None
    _is_param = False  # What isinstance(tensor, torch.nn.Parameter) asks of a subclass.

    def __new__(
        cls, operand: "_core.Operand[Layout]", requires_grad: bool = False
    ) -> "PagedTensor":
        layout = operand.layout
        # A view shares its parameter's version counter, which an inference tensor cannot.
        with torch.inference_mode(False):
            tensor = torch.Tensor._make_wrapper_subclass(
                cls,
                layout.shape,
                strides=layout.strides,
                storage_offset=layout.storage_offset,
                dtype=layout.dtype,
                device=layout.device,
                requires_grad=requires_grad,
            )
        # For native code that bypasses dispatch, and would otherwise read a null pointer.
        torch._C._set_storage_data_ptr_access_error_msg(_storage_address(tensor), _NO_ADDRESS)
        tensor._operand = operand
        return tensor

    __torch_function__ = classmethod(make_torch_function())

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        # Another subclass unwraps itself first, so that it never sees pinned memory.
        if any(kind is not cls for kind in types):
            return NotImplemented
        return dispatch(cls, func, args, kwargs or {})

    def _view_like(self, view: torch.Tensor) -> "PagedTensor":
        return PagedTensor(self._operand.with_layout(self._operand.layout.like(view)))

    def _read(self, reader: Callable[[torch.Tensor], _Result]) -> _Result:
        """Calls `reader`, which must keep no view, on the pinned tensor."""
        return _core.call_pinned(lambda pinned: reader(pinned[0]), [(self._operand, False)])

    def _plain_copy(self) -> torch.Tensor:
        copy = self._read(torch.clone)
        if self._is_param:
            return torch.nn.Parameter(copy, self.requires_grad)
        return copy.requires_grad_(self.requires_grad)

    # What follows reaches a plain tensor's memory without an operator.

    def __repr__(self) -> str:  # type: ignore[override]
        text = _core.call_pinned(
            lambda pinned: repr(pinned[0]), [(self._operand, self.requires_grad)]
        )
        return f"Parameter containing:\n{text}" if self._is_param else text

    def __format__(self, format_spec: str) -> str:
        return format(self.item() if self.dim() == 0 else repr(self), format_spec)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self._plain_copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain_copy().__reduce_ex__(protocol)

    def tolist(self) -> Any:
        return self._read(torch.Tensor.tolist)

    def numpy(self, *, force: bool = False) -> Any:
        array = self.clone().numpy(force=force)
        array.flags.writeable = False  # Writing to the copy would silently miss the parameter.
        return array

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        # Module.to() assigns every parameter, also when there is nothing to convert.
        if not isinstance(value, PagedTensor) or value._operand is not self._operand:
            raise UnsupportedError(
                "a paged parameter cannot be moved, converted or given other data: "
                "choose the device and the dtype in from_pretrained()"
            )

    def _refuse_address(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(_NO_ADDRESS)

    data_ptr = const_data_ptr = _refuse_address
    storage = untyped_storage = share_memory_ = __dlpack__ = _refuse_address

    @property
    def __cuda_array_interface__(self) -> NoReturn:
        raise AttributeError(_NO_ADDRESS)  # Libraries probe for it with hasattr().

    def is_shared(self) -> bool:
        return False

    def _refuse_callback(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise read_only_error("an element-wise callback")

    apply_ = map_ = map2_ = _refuse_callback
