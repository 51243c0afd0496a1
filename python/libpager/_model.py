"""What a model's files hold."""

import os
import warnings
from dataclasses import dataclass

from libpager import _core


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """One tensor of a `Model`, and where its bytes are."""

    name: str
    """Its name in the model."""
    dtype: str
    """Its element type as the file names it, such as "BF16" or "Q4_K"."""
    shape: tuple[int, ...]
    """Its dimensions, outermost first."""
    bytes: int
    """Its size."""
    weight: str
    """The name of its weight, the group of tensors that are brought to the device together."""
    path: str
    """The file that holds it."""
    offset: int
    """Where its first byte is, from the start of that file."""


class Model:
    """The list of a model's tensors, from the headers of its files. No weight is read.

    What is odd about the files, such as a choice between checkpoints, gives a `UserWarning`.

    Args:
        path: A safetensors or GGUF file, an index of such files, or a folder.

    Raises:
        NotFoundError: There is no such file or folder.
        BadFileError: A file is truncated, damaged or not a model.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        model = _core.Model(os.fsencode(path))
        for line in model.warnings():
            warnings.warn(line, stacklevel=2)
        self._tensors = tuple(TensorInfo(*fields) for fields in model.tensors())
        self._bytes = model.size

    @property
    def tensors(self) -> tuple[TensorInfo, ...]:
        """Every tensor, in the order of use that their names suggest."""
        return self._tensors

    @property
    def bytes(self) -> int:
        """The size of all tensors together."""
        return self._bytes

    def __repr__(self) -> str:
        return f"<libpager.Model of {len(self._tensors)} tensors, {self._bytes} bytes>"
