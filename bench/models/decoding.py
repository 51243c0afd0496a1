"""Greedy decoding with a static cache, by default with one CUDA graph for each token."""

from typing import Any

import torch
from transformers import StaticCache

import libpager.torch

DEVICE = "cuda"
CONTEXT = 256
WARM_UP_STEPS = 3


class Decoder:
    def __init__(self, model: Any, paged: bool, graph: bool = True) -> None:
        self.history: list[torch.Tensor] = []
        self._model = model
        self._cache = StaticCache(config=model.config, max_cache_len=CONTEXT)
        self._token = torch.ones(1, 1, dtype=torch.long, device=DEVICE)
        self._position = torch.zeros_like(self._token)
        for _ in range(WARM_UP_STEPS):
            self._advance()
        self._graph: libpager.torch.Graph | torch.cuda.CUDAGraph | None = None
        if graph and paged:
            with libpager.torch.capture(model) as self._graph:
                self._logits = self._advance()
        elif graph:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._logits = self._advance()

    def step(self) -> None:
        if self._graph is None:
            self._logits = self._advance()
        else:
            self._graph.replay()
        self.history.append(self._logits.clone())

    def _advance(self) -> torch.Tensor:
        visible = torch.arange(CONTEXT, device=DEVICE) <= self._position
        logits: torch.Tensor = self._model(
            self._token,
            position_ids=self._position,
            attention_mask=visible[None, None],
            past_key_values=self._cache,
        ).logits
        self._token.copy_(logits.argmax(-1))
        self._position += 1
        return logits
