"""Which measurements each picture shows, and in which unit."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from bench.plots import bars
from bench.plots.measurements import Measurements

COLOURS = {"libpager": "#2f81f7", "libpager, packing off": "#86b6f5"}
PEER_COLOUR = "#9aa1a9"


class Unit(NamedTuple):
    direction: str
    of_seconds: Callable[[float], float]
    written: Callable[[float], str]


TOKENS = Unit("more is better", lambda seconds: 1 / seconds, "{:.1f}".format)
SECONDS = Unit("less is better", float, lambda s: f"{s:.2f} s" if s < 2.5 else f"{s:.1f} s")


def _prompt_of(tokens: int) -> Unit:
    return Unit(
        "more is better", lambda seconds: tokens / seconds, lambda n: f"{round(n, -2):,.0f}"
    )


class Chart(NamedTuple):
    title: str
    subject: str
    benchmark: str
    unit: Unit
    cases: Mapping[str, str]
    """The heading of each case that the benchmark times."""
    leaves_out: tuple[str, ...] = ()

    def panel(self, measured: Mapping[str, Measurements]) -> bars.Panel:
        own = measured[self.benchmark]
        if missing := [case for case in self.cases if case not in own.seconds]:
            raise LookupError(f"{self.benchmark} has no times at {own.commit} for {missing}")
        groups = [
            bars.Group(heading, self._bars(own.seconds[case]))
            for case, heading in self.cases.items()
        ]
        return bars.Panel(self.title, f"{self.subject}, {own.gpu}; {self.unit.direction}", groups)

    def _bars(self, times: Mapping[str, float]) -> list[bars.Bar]:
        """libpager's come first, and then the peers' from the fastest."""
        names = [name for name in COLOURS if name in times]
        names += sorted(times.keys() - {*COLOURS, *self.leaves_out}, key=lambda n: (times[n], n))
        values = {name: self.unit.of_seconds(times[name]) for name in names}
        return [
            bars.Bar(name, value, self.unit.written(value), COLOURS.get(name, PEER_COLOUR))
            for name, value in values.items()
        ]


_LLAMA, _FLUX = "Llama-3.1-8B in bf16", "4 sampling steps of FLUX in ComfyUI"
_HALF, _QUARTER = "GPU memory for half of the model", "GPU memory for a quarter of it"
_DECODING = Chart(
    "Tokens a second", _LLAMA, "race", TOKENS, {"50%, 1 token": _HALF, "25%, 1 token": _QUARTER}
)

PICTURES = {
    "results.svg": [
        _DECODING._replace(leaves_out=("diffusers by block",)),
        Chart(
            "Seconds an image",
            _FLUX,
            "comfyui",
            SECONDS,
            {
                "bf16, 1024 pixels": "bf16 in 12 GiB, 1024 pixels",
                "bf16, LoRA, 1024 pixels": "the same with a LoRA",
                "fp8, 1024 pixels": "fp8 in 8 GiB, 1024 pixels",
            },
        ),
    ],
    "performance-llama.svg": [
        _DECODING._replace(title="Generating: tokens a second"),
        Chart(
            "A prompt of 4096 tokens: tokens a second",
            _LLAMA,
            "race",
            _prompt_of(4096),
            {"50%, 4096 tokens": _HALF, "25%, 4096 tokens": _QUARTER},
        ),
    ],
    "performance-llama-cpp.svg": [
        Chart(
            f"{title}: tokens a second",
            "llama-server in Q4_K",
            "llama-cpp",
            unit,
            {
                f"narrow routing, {step}": "Qwen3-30B-A3B in 5.9 GiB, narrow routing",
                f"random routing, {step}": "the same with random routing",
                f"dense, {step}": "Qwen3-32B in 10.8 GiB",
            },
        )
        for title, unit, step in (
            ("Generating", TOKENS, "a token"),
            ("A prompt of 2048 tokens", _prompt_of(2048), "a prompt"),
        )
    ],
    "performance-comfyui.svg": [
        Chart(
            f"Seconds an image: {kind} in {free} GiB",
            _FLUX,
            "comfyui",
            SECONDS,
            {
                f"{kind}, {lora}{side} pixels": f"{side} pixels{', with a LoRA' * bool(lora)}"
                for lora in ("", "LoRA, ")
                for side in (512, 1024)
            },
        )
        for kind, free in (("bf16", 12), ("fp8", 8))
    ],
}


def draw_all(measured: Mapping[str, Measurements]) -> dict[str, str]:
    """The text of each picture, by the name of its file."""
    return {
        name: bars.draw([chart.panel(measured) for chart in charts])
        for name, charts in PICTURES.items()
    }
