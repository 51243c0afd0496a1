"""Between PyTorch's devices and streams and the pager's."""

import functools
import logging
from collections.abc import Callable

import torch

from libpager._errors import InvalidArgumentError, NoDeviceError
from libpager._pager import Pager, gpu_vendor


def choose_device(device: str | torch.device | None, shared: Pager | None) -> torch.device:
    """The CPU, or a CUDA device with its index."""
    automatic = device is None or device == "auto"
    if shared is not None:
        owned = _resolve(_of_pager(shared))
        asked = owned if device is None or automatic else _parse(device)
        if asked.type != owned.type or asked.index not in (None, owned.index or 0):
            raise InvalidArgumentError(f"device is {device}, but the Pager is on {shared.device}")
        return owned
    if device is not None and not automatic:
        return _resolve(_parse(device))
    if _gpu_count() > 0:
        return _resolve(torch.device("cuda"))
    logging.getLogger("libpager").warning("libpager: no GPU found, so the model runs on the CPU")
    return torch.device("cpu")


def is_available(device: str | int | torch.device | None = None) -> bool:
    """Returns whether weights can be paged on a device. It never raises.

    Args:
        device: The device, or a GPU's number. None asks about the current GPU. "auto" is always
            available, since it falls back to the CPU.
    """
    try:
        target = _resolve(_parse("cuda" if device is None or device == "auto" else device))
        Pager(1, str(target))
    except Exception:
        return device == "auto"  # Which falls back to the host.
    return True


def stream_getter(device: torch.device) -> Callable[[], int] | None:
    """A function that gives the calling thread's CUstream. The host device has none."""
    if device.type == "cpu":
        return None
    return functools.partial(torch._C._cuda_getCurrentRawStream, device.index)


def current_stream(device: torch.device) -> int:
    return torch._C._cuda_getCurrentRawStream(device.index) if device.type == "cuda" else 0


def _gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _of_pager(pager: Pager) -> torch.device:
    vendor, _, index = pager.device.partition(":")
    if vendor == "host":
        return torch.device("cpu")
    if vendor != gpu_vendor():
        raise NoDeviceError(f"this build of PyTorch cannot use {pager.device}")
    return torch.device("cuda", int(index))


def _parse(device: str | int | torch.device) -> torch.device:
    if isinstance(device, str) and device.startswith(("GPU-", "MIG-", "hip")):
        return _of_pager(Pager(1, device))
    try:
        if isinstance(device, int):
            return torch.device("cuda", device)
        return torch.device("cpu" if device == "host" else device)
    except (RuntimeError, TypeError):
        raise InvalidArgumentError(
            f'{device!r} is not a device: give "cpu", "cuda" or "cuda:N"'
        ) from None


def _resolve(device: torch.device) -> torch.device:
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise NoDeviceError(f'cannot page on {device}: give "cpu", "cuda" or "cuda:N"')
    count = _gpu_count()
    if (device.index or 0) >= count:
        raise NoDeviceError(f"there is no device {device}: PyTorch sees {count} CUDA devices")
    torch.cuda.init()
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())
