"""The inputs, the clock and the memory meter, which are the same for every contestant."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from bench.harness import machine
from bench.harness.machine import release_memory
from bench.race.results import TOKENS, Entry, Lap, Load, Plain

DEVICE = torch.device("cuda", 0)
SLOW_SECONDS = 0.45  # A slower step is timed once.
LOADING_RUNS, LOADING_SECONDS = 3, 1.5

Step = Callable[[torch.Tensor], torch.Tensor]  # From token numbers to logits.


def stepper(model: Any) -> Step:
    return lambda inputs: model(inputs, use_cache=False).logits


class Course:
    def __init__(self, checkpoint: Path, scratch: Path, steps: int, plain: Plain | None) -> None:
        self.checkpoint = checkpoint
        self._scratch = scratch
        self._steps = steps
        self._plain = plain
        self._inputs: dict[int, torch.Tensor] = {}
        self._baseline = self._peak = 0
        self._is_slow = False

    @property
    def plain(self) -> Plain:
        assert self._plain is not None
        return self._plain

    @property
    def files(self) -> list[Path]:
        return sorted(self.checkpoint.glob("*.safetensors"))

    def open(self) -> None:
        """Starts CUDA and loads the model's kernels, which cost everyone the same."""
        config = AutoConfig.from_pretrained(self.checkpoint, num_hidden_layers=1)
        generator = torch.Generator().manual_seed(0)
        for tokens in TOKENS:
            inputs = torch.randint(config.vocab_size, (1, tokens), generator=generator)
            self._inputs[tokens] = inputs.to(DEVICE)
        # cuBLAS keeps its workspace, and with it any larger cached block that it is cut from.
        square = torch.ones(64, 64, dtype=torch.bfloat16, device=DEVICE)
        torch.mm(square, square)
        with DEVICE:
            model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        for inputs in self._inputs.values():
            stepper(model)(inputs)

    def zero_meter(self) -> None:
        release_memory()
        self._baseline = machine.used_bytes()

    def warm_up(self, step: Step, tokens: int, steps: int) -> int:
        """Returns the peak, without what the first step leaves in PyTorch's cache."""
        self._time(step, tokens, 1)
        release_memory()
        self._peak = 0
        for _ in range(steps - 1):
            self._is_slow = self._time(step, tokens, 1)[0][0] > SLOW_SECONDS
            self._read_meter()
        return self._peak

    def lap(self, entry: Entry, step: Step, percent: int, tokens: int) -> Lap:
        """Follows warm_up() at once, so that the link gets no idle time for free."""
        times, logits = self._time(step, tokens, 1 if self._is_slow else self._steps)
        self._read_meter()
        return Lap(
            **vars(entry),
            percent=percent,
            tokens=tokens,
            times=times,
            peak_bytes=self._peak,
            allowed_bytes=self.plain.allowed_bytes(percent, tokens),
            equal_bits=self._is_expected(logits),
        )

    def loads(
        self, entry: Entry, load: Callable[[], Any], make_step: Callable[[Any], Step]
    ) -> Iterator[Load]:
        """Times `load`, and a step of the model that `make_step` makes of its result."""
        spent = 0.0
        for _ in range(LOADING_RUNS):
            release_memory()
            run = self._load_once(entry, load, make_step)
            yield run
            spent += run.seconds
            if spent > LOADING_SECONDS:
                return

    def _load_once(
        self, entry: Entry, load: Callable[[], Any], make_step: Callable[[Any], Step]
    ) -> Load:
        made = list[Any]()
        seconds = machine.timed(lambda: made.append(load()))
        rest = machine.timed(lambda: made.append(make_step(made[0])(self._inputs[TOKENS[0]])))
        equal = self._is_expected(made[1])
        return Load(**vars(entry), seconds=seconds, to_output=seconds + rest, equal_bits=equal)

    def set_expected(self, step: Step, tokens: int) -> list[float]:
        """Keeps this model's logits as the right ones, and returns its times."""
        times, logits = self._time(step, tokens, self._steps)
        if not logits.isfinite().all():
            raise ValueError("the plain model's logits are not finite")
        self._expected(logits).copy_(logits)
        return times

    def _time(self, step: Step, tokens: int, steps: int) -> tuple[list[float], torch.Tensor]:
        latest: list[torch.Tensor] = []

        def work() -> None:
            latest.clear()  # The logits are most of the activations.
            latest.append(step(self._inputs[tokens]))

        return [machine.timed(work) for _ in range(steps)], latest.pop()

    def _read_meter(self) -> None:
        self._peak = max(self._peak, machine.peak_device_bytes() - self._baseline)

    def _expected(self, like: torch.Tensor) -> torch.Tensor:
        file = str(self._scratch / f"logits-{like.shape[1]}")
        mapped = torch.from_file(file, shared=True, size=like.numel(), dtype=torch.bfloat16)
        return mapped.view(like.shape)

    def _is_expected(self, logits: torch.Tensor) -> bool:
        return machine.same_bits(logits, self._expected(logits).to(DEVICE))
