"""Model files as tensors that cost no memory."""

import functools
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import torch

from libpager._errors import BadFileError, UnsupportedError
from libpager._model import Model, TensorInfo
from libpager._system import system
from libpager.torch._dtypes import DTYPES

# Each in its framework's order of preference.
_TRANSFORMERS_FILES = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)
_DIFFUSERS_FILES = tuple(
    f"diffusion_pytorch_model.{ending}"
    for ending in ("safetensors.index.json", "safetensors", "bin.index.json", "bin")
)
_PICKLES = (".bin", ".pt", ".pth", ".ckpt")


class MappedFile:
    """One file, with the part of safetensors.safe_open's interface that loaders use."""

    def __init__(self, path: str, tensors: list[TensorInfo]) -> None:
        self.path = path
        self._tensors = {tensor.name: tensor for tensor in tensors}
        with open(system.open_to_read(os.fsencode(path)), "rb") as file:
            self._mapping = system.map_privately(file.fileno())

    def __enter__(self) -> "MappedFile":
        return self

    def __exit__(self, *exception: object) -> None:
        """The mapping stays until the last tensor over it is gone."""

    def keys(self) -> list[str]:
        return sorted(self._tensors)

    def get_slice(self, name: str) -> "_Slice":
        return _Slice(self, self._tensors[name])

    def get_tensor(self, name: str) -> torch.Tensor:
        info = self._tensors[name]
        dtype = DTYPES.get(info.dtype)
        if dtype is None:
            raise UnsupportedError(f"{self.path}: cannot load {name}, whose dtype is {info.dtype}")
        # The file counts 4-bit values, and PyTorch their pairs.
        shape = (*info.shape[:-1], info.shape[-1] // 2) if info.dtype == "F4" else info.shape
        if info.bytes == 0:
            return torch.empty(shape, dtype=dtype)
        count = info.bytes // dtype.itemsize
        flat = torch.frombuffer(self._mapping, dtype=dtype, count=count, offset=info.offset)
        return flat.view(shape)


class _Slice:
    def __init__(self, file: MappedFile, info: TensorInfo) -> None:
        self._file = file
        self._info = info

    def get_dtype(self) -> str:
        return self._info.dtype

    def get_shape(self) -> list[int]:
        return list(self._info.shape)

    def __getitem__(self, index: Any) -> torch.Tensor:
        tensor = self._file.get_tensor(self._info.name)
        return tensor if index is ... else tensor[index]


class Checkpoint:
    """The files that one load opens."""

    def __init__(self) -> None:
        self._files: dict[str, MappedFile] = {}
        self._headers: dict[str, list[TensorInfo]] = {}

    def open(self, path: str | os.PathLike[str]) -> MappedFile:
        path = os.path.abspath(path)
        if path not in self._files:
            self._files[path] = MappedFile(path, self._header(path))
        return self._files[path]

    def _header(self, path: str) -> list[TensorInfo]:
        real_path = functools.cache(os.path.realpath)
        if real_path(path) not in self._headers:
            # Opening one shard reads the headers of all of them.
            found: dict[str, list[TensorInfo]] = {real_path(path): []}
            for tensor in Model(path).tensors:
                found.setdefault(real_path(tensor.path), []).append(tensor)
            self._headers |= found
        return self._headers[real_path(path)]


def read_checkpoint(path: str, module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Of a folder, it takes the files that the module's own framework would."""
    if os.path.isdir(path):
        is_of_diffusers = any(one.__module__.startswith("diffusers.") for one in type(module).mro())
        named = getattr(getattr(module, "config", None), "transformers_weights", None)
        names = _DIFFUSERS_FILES if is_of_diffusers else (named,) if named else _TRANSFORMERS_FILES
        files = (os.path.join(path, name) for name in names)
        path = next((file for file in files if os.path.isfile(file)), path)
    if path.endswith(".bin.index.json"):
        try:
            shards = dict.fromkeys(json.loads(Path(path).read_bytes())["weight_map"].values())
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise BadFileError(f"{path} is no index of shards: {error!r}") from None
        parts = (_unpickle(os.path.join(os.path.dirname(path), shard)) for shard in shards)
        return {name: tensor for part in parts for name, tensor in part.items()}
    if path.endswith(_PICKLES) and os.path.isfile(path):
        return _unpickle(path)
    by_file: dict[str, list[TensorInfo]] = {}
    for tensor in Model(path).tensors:
        by_file.setdefault(tensor.path, []).append(tensor)
    mapped = [MappedFile(file, tensors) for file, tensors in by_file.items()]
    return {name: file.get_tensor(name) for file in mapped for name in file.keys()}  # noqa: SIM118


def _unpickle(path: str) -> dict[str, torch.Tensor]:
    try:
        state = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:
        raise BadFileError(f"{path} is no checkpoint that PyTorch loads safely: {error}") from None
    if not isinstance(state, dict):
        raise BadFileError(f"{path} holds a {type(state).__name__}, and not a state dict")
    return state
