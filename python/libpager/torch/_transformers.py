"""Makes the loader of transformers map its files, whatever their size, and read none of them."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from libpager._errors import UnsupportedError
from libpager.torch._checkpoint import Checkpoint

_loader_lock = threading.RLock()


def is_model_class(cls: Any) -> bool:
    if "transformers" not in sys.modules:
        return False
    from transformers import PreTrainedModel
    from transformers.models.auto.auto_factory import _BaseAutoModelClass

    return isinstance(cls, type) and issubclass(cls, PreTrainedModel | _BaseAutoModelClass)


@contextlib.contextmanager
def mapping_files(on_first_file: Callable[[str], None] | None) -> Iterator[None]:
    """Holds on this thread only. `on_first_file` hears of a checkpoint before it is opened."""
    if "transformers" not in sys.modules:
        yield
        return
    checkpoint = Checkpoint()

    def safe_open(plain: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> Any:
        return checkpoint.open(path)

    def resolve_files(plain: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        resolved = plain(*args, **kwargs)
        if resolved[0] and on_first_file:
            on_first_file(resolved[0][0])
        return resolved

    with (
        _loader_lock,
        _replacing("safe_open", safe_open),
        _replacing("_get_resolved_checkpoint_files", resolve_files),
    ):
        yield


@contextlib.contextmanager
def _replacing(name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """On this thread, calls `replacement` with the loader's own function and its arguments."""
    from transformers import modeling_utils

    plain = getattr(modeling_utils, name, None)
    if plain is None:
        raise UnsupportedError(f"cannot page with this transformers, whose loader has no {name}")
    thread = threading.get_ident()

    def choose(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == thread:
            return replacement(plain, *args, **kwargs)
        return plain(*args, **kwargs)

    setattr(modeling_utils, name, choose)
    try:
        yield
    finally:
        setattr(modeling_utils, name, plain)
