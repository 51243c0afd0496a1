"""Decides, once, whether libpager or ComfyUI manages the models' memory."""

import functools
import importlib
import logging
import sys
from typing import Any

from . import variables

_OFF = ("", "0", "false", "no", "off")


class Declined(Exception):
    """Why ComfyUI keeps its own memory management."""


def precede_dynamic_vram() -> None:
    """Dynamic VRAM cannot be stopped once it has started, so the decision comes just before."""
    control: Any = sys.modules.get("comfy_aimdo.control")
    original = getattr(control, "init_devices", None)
    if original is None:
        return

    @functools.wraps(original)
    def init_devices(*args: Any, **kwargs: Any) -> Any:
        if not start():
            return original(*args, **kwargs)
        # ComfyUI takes this answer for a broken installation, and would say so.
        logging.getLogger().addFilter(
            lambda record: "No working comfy-aimdo" not in str(record.msg)
        )
        return False

    control.init_devices = init_devices


@functools.cache
def start() -> bool:
    """Returns whether libpager has taken over. If not, ComfyUI is as it was."""
    try:
        if variables.read("PAGER_DISABLE").lower() not in _OFF:
            raise Declined("PAGER_DISABLE is set")
        place = importlib.import_module(".takeover", __package__).take_over()
    except Exception as error:
        cause = str(error) if isinstance(error, Declined) else f"{type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError) and error.name == "libpager":
            cause = f"{sys.executable} has no libpager: install it with that Python"
        logging.warning("libpager: leaving memory to ComfyUI, since %s", " ".join(cause.split()))
        return False
    logging.info("libpager: paging models on %s", place)
    return True
