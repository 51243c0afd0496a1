"""How a tensor views a run of bytes. A window is a plain tensor of such bytes."""

from typing import Any, NamedTuple

import torch

from libpager.torch._modes import Plainly

_C: Any = torch._C
_Tensor = _C.TensorBase
_dtype_of, _shape_of = _Tensor.dtype.__get__, _Tensor.shape.__get__

# Kernels are chosen, and split their sums, by the alignment of their operands up to these.
_ALIGNMENTS = {"cpu": 64, "cuda": 256}
LARGEST_ALIGNMENT = max(_ALIGNMENTS.values())


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    """In elements."""
    is_conj: bool = False
    is_neg: bool = False

    @staticmethod
    def of(tensor: torch.Tensor) -> "Layout":
        """Of its memory. A quantized subclass may claim the shape and dtype of its values."""
        with _C.DisableTorchFunction():
            return Layout(
                _dtype_of(tensor),
                tuple(_shape_of(tensor)),
                _Tensor.stride(tensor),
                _Tensor.storage_offset(tensor),
                tensor.is_conj(),
                tensor.is_neg(),
            )

    @staticmethod
    def flat(first: int, count: int, dtype: torch.dtype = torch.uint8) -> "Layout":
        return Layout(dtype, (count,), (1,), first)

    def extent(self) -> tuple[int, int]:
        """The offset and size of the bytes that it spans."""
        if 0 in self.shape:
            return 0, 0
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return self.offset * self.dtype.itemsize, (last + 1) * self.dtype.itemsize

    def is_dense(self) -> bool:
        """Whether its elements fill its bytes, in some order of the dimensions."""
        expected = 1
        for step, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size != 1 and step != expected:
                return False
            expected *= size
        return True

    def starting_at(self, start: int) -> "Layout":
        """The same view, with its first element at that byte."""
        return self._replace(offset=start // self.dtype.itemsize)

    def over(self, window: torch.Tensor) -> torch.Tensor:
        with Plainly():
            storage, start = window.untyped_storage(), int(window.storage_offset())
            if start % self.dtype.itemsize:
                storage, start = storage[start:], 0
            return self.in_storage(storage, start)

    def in_storage(self, storage: torch.UntypedStorage, start: int = 0) -> torch.Tensor:
        """Call it plainly."""
        tensor = torch.empty(0, dtype=self.dtype, device=storage.device)
        tensor.set_(storage, start // self.dtype.itemsize + self.offset, self.shape, self.strides)
        if self.is_conj or self.is_neg:
            _C._set_conj(tensor, self.is_conj)
            _C._set_neg(tensor, self.is_neg)
        return tensor

    def on_meta(self, storage_bytes: int) -> torch.Tensor:
        """A tensor with no data, on which to work out shapes."""
        with Plainly():
            return self.in_storage(torch.UntypedStorage(storage_bytes, device="meta"))


def window_of(tensor: torch.Tensor) -> tuple[torch.Tensor, Layout]:
    """The bytes that a plain tensor spans, and how it views them."""
    layout = Layout.of(tensor)
    with Plainly():
        window = Layout.flat(*layout.extent()).in_storage(tensor.untyped_storage())
    return window, layout.starting_at(0)


def window_at(address: int, size: int, device: torch.device) -> torch.Tensor:
    """It does not own the memory."""
    with Plainly():
        storage = _C._construct_storage_from_data_pointer(address, device, size)
        return Layout.flat(0, size).in_storage(storage)


def empty_window(size: int, device: torch.device, lead: int = 0) -> torch.Tensor:
    """`lead` bytes past an aligned address."""
    with Plainly():
        storage = torch.empty(lead + size, dtype=torch.uint8, device=device).untyped_storage()
        return Layout.flat(0, size).in_storage(storage[lead:] if lead else storage)


def lead_of(window: torch.Tensor) -> int:
    """How far it is from being aligned, which a copy must keep to compute the same bits."""
    return window.data_ptr() % _ALIGNMENTS.get(window.device.type, 1)
