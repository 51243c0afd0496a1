"""CUDA graphs over paged weights."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from libpager import _core
from libpager._errors import InvalidArgumentError, UnsupportedError
from libpager.torch._control import slots_in, vbars_of


class Graph:
    """A CUDA graph that `capture()` recorded. It keeps its models' pager alive."""

    def __init__(self) -> None:
        self._captured: tuple[torch.cuda.CUDAGraph, list[_core.Graph]] | None = None

    def replay(self) -> None:
        """Launches it on the current stream, after bringing back whatever weights it needs.

        This is refused while the budget is smaller than at the capture, and for good once a model
        that does not fit its budget has been edited.
        """
        if self._captured is None:
            raise InvalidArgumentError("this graph's capture has not ended, or has failed")
        graph, scopes = self._captured
        _core.launch(graph.replay, scopes)


_graphs: weakref.WeakSet[Graph] = weakref.WeakSet()


@contextlib.contextmanager
def capture(model: Any, *models: Any, **options: Any) -> Iterator[Graph]:
    """A context that records a CUDA graph of paged models, in place of `torch.cuda.graph()`.

    The graph includes the copies of the weights. Run the same step three times first, so that the
    pager knows its order.

    Args:
        model: A module or pipeline that is paged on a GPU.
        *models: Any other paged models that the step uses.
        **options: Passed to `torch.cuda.graph()`.

    Yields:
        The `Graph`, which can be replayed once the context has ended.
    """
    slots = [slot for each in (model, *models) for slot in slots_in(each)]
    if any(slot.placement.device.type != "cuda" for slot in slots):
        raise UnsupportedError("a CUDA graph needs a model that is paged on a GPU")
    graph, recording = Graph(), torch.cuda.CUDAGraph()
    # `as graph` drops that name's last graph inside the capture, where destroying it would end it.
    earlier = list(_graphs)
    _graphs.add(graph)
    scopes: list[_core.Graph] = []
    try:
        scopes.extend(_core.Graph(vbar) for vbar in vbars_of(slots))
        with torch.cuda.graph(recording, **options):
            yield graph
        for scope in scopes:
            scope.end_capture()
        graph._captured = recording, list(scopes)
    finally:
        scopes.clear()  # Ends them now, even if a traceback keeps this frame.
        earlier.clear()
