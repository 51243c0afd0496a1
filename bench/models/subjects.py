"""Models of the shape of Llama-3.1-8B: plainly on the GPU, in files, and paged from those."""

import statistics
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import libpager
import libpager.torch
from bench.harness import machine
from bench.models import networks

TIMED_STEPS = 5

Budget = int | str | libpager.Pager


class Subject:
    """It keeps the plain model's logits and step times for each number of tokens in `counts`."""

    def __init__(
        self, model: Any, path: Path, paged: Callable[[Budget], Any], counts: Collection[int]
    ) -> None:
        self.model, self.path, self.paged = model, path, paged
        self.files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
        self.bytes = sum(tensor.nbytes for tensor in model.state_dict().values())
        vocabulary = networks.LLAMA["vocab_size"]
        self._inputs = {n: torch.randint(vocabulary, (1, n), device="cuda") for n in counts}
        self._logits: dict[int, torch.Tensor] = {}
        self.seconds: dict[int, float] = {}
        for tokens in counts:
            self.plain_step(tokens)
            self._logits[tokens] = self._latest
            self.seconds[tokens] = statistics.median(
                self.plain_step(tokens) for _ in range(TIMED_STEPS)
            )

    def stepper(self, model: Any, tokens: int) -> Callable[[], None]:
        def step() -> None:
            self._latest: torch.Tensor = model(self._inputs[tokens], use_cache=False).logits

        return step

    def plain_step(self, tokens: int) -> float:
        return machine.timed_without_hooks(self.stepper(self.model, tokens))

    def latest_is_equal(self) -> bool:
        expected = self._logits[self._latest.shape[1]]
        return machine.same_bits(self._latest, expected) and bool(expected.isfinite().all())

    def bytes_read(self, tokens: int) -> int:
        table = self.model.get_input_embeddings().weight
        return int(self.bytes - table.nbytes + tokens * table[0].nbytes)


def bf16(folder: Path, counts: Collection[int], seed: int = 1) -> Subject:
    return _saved(networks.llama(seed), folder, counts)


def nf4(folder: Path, unquantized: Path, counts: Collection[int]) -> Subject:
    return _saved(in_nf4(unquantized), folder, counts)


def in_nf4(unquantized: Path) -> Any:
    config = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
    )
    return AutoModelForCausalLM.from_pretrained(unquantized, quantization_config=config)


def _saved(model: Any, folder: Path, counts: Collection[int]) -> Subject:
    networks.save_unless_there(model, folder)

    def paged(budget: Budget) -> Any:
        load = libpager.torch.from_pretrained
        return load(AutoModelForCausalLM, folder, budget=budget, device="cuda")

    return Subject(model, folder, paged, counts)


def fp8(file: Path, counts: Collection[int]) -> Subject:
    model = networks.with_fp8_layers(networks.llama(seed=1))
    if not file.exists():
        safetensors.torch.save_file(model.state_dict(), file)

    def paged(budget: Budget) -> Any:
        empty = networks.with_fp8_layers(networks.llama(seed=1, device="meta"))
        return libpager.torch.page(empty, budget, "cuda", weights=file)

    return Subject(model, file, paged, counts)
