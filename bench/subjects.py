"""Models of the shape of Llama-3.1-8B: plainly on the GPU, in files, and paged from those."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import machine
import networks
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM

import libpager
import libpager.torch

TIMED_STEPS = 5

Budget = int | str | libpager.Pager


class Subject:
    """It keeps the plain model's logits and step times for each number of tokens in `counts`."""

    def __init__(
        self, model: Any, path: Path, paged: Callable[[Budget], Any], counts: Collection[int]
    ) -> None:
        self.model, self.path, self.paged = model, path, paged
        self.files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
        self.bytes = sum(parameter.nbytes for parameter in model.parameters())
        vocabulary = networks.LLAMA["vocab_size"]
        self._inputs = {n: torch.randint(vocabulary, (1, n), device="cuda") for n in counts}
        self._logits: dict[int, torch.Tensor] = {}
        self.seconds: dict[int, float] = {}
        for tokens in counts:
            step = self.stepper(model, tokens)
            step()
            self._logits[tokens] = self._latest
            self.seconds[tokens] = machine.median_time(step, TIMED_STEPS)

    def stepper(self, model: Any, tokens: int) -> Callable[[], None]:
        def step() -> None:
            self._latest: torch.Tensor = model(self._inputs[tokens], use_cache=False).logits

        return step

    def latest_is_equal(self) -> bool:
        expected = self._logits[self._latest.shape[1]]
        return machine.same_bits(self._latest, expected) and bool(expected.isfinite().all())

    def bytes_read(self, tokens: int) -> int:
        table = self.model.get_input_embeddings().weight
        return int(self.bytes - table.nbytes + tokens * table[0].nbytes)


def bf16(folder: Path, counts: Collection[int], seed: int = 1) -> Subject:
    model = networks.llama(seed)
    networks.save_unless_there(model, folder)

    def paged(budget: Budget) -> Any:
        load = libpager.torch.from_pretrained
        return load(AutoModelForCausalLM, folder, budget=budget, device="cuda")

    return Subject(model, folder, paged, counts)


def fp8(file: Path, counts: Collection[int]) -> Subject:
    model = networks.with_fp8_layers(networks.llama(seed=1))
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_file(model.state_dict(), file)

    def paged(budget: Budget) -> Any:
        empty = networks.with_fp8_layers(networks.llama(seed=1, device="meta"))
        return libpager.torch.page(empty, budget, "cuda", weights=file)

    return Subject(model, file, paged, counts)
