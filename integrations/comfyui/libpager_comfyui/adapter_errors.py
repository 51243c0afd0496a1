"""ComfyUI's adapters log any error and leave the weight unpatched, which the pager would keep."""

import contextlib
import logging
import sys
from collections.abc import Iterator

import torch

import libpager

# Any other, such as a LoRA of the wrong shape, comes every time, as it does without paging.
_PASSING = (torch.OutOfMemoryError, torch.AcceleratorError, MemoryError, libpager.Error)


@contextlib.contextmanager
def raising_passing_errors() -> Iterator[None]:
    outer = sys.exc_info()[1]

    def reraise(record: logging.LogRecord) -> bool:
        error = sys.exc_info()[1]
        if record.levelno >= logging.ERROR and error is not outer and isinstance(error, _PASSING):
            raise error
        return True

    logging.getLogger().addFilter(reraise)
    try:
        yield
    finally:
        logging.getLogger().removeFilter(reraise)
