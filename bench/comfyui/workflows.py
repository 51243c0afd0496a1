"""Times stock workflows through a real ComfyUI server: libpager beside its dynamic VRAM.

A ballast leaves both the same memory free, of which the server's own context takes a part, as on a
small card. A third server, in which all fits, gives the bits. With no GPU the models are small, and
only the bits are compared.
"""

import contextlib
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from bench.comfyui.server import Output, Run, Server, Workflow, add_nodes, serving
from bench.harness import machine
from bench.harness.arguments import parser_of
from bench.harness.report import Report
from bench.harness.units import GIB

RUNS = 6
TIMED_RUNS = 3
"""The last of them. A model packs itself in those before."""
HAS_GPU = torch.cuda.is_available()
SIDES = (512, 1024) if HAS_GPU else (64, 128)

FREE_GIB = {"bf16": 12, "fp8": 8, "video": 12}
# Of speed over dynamic VRAM's, for each of SIDES.
WARM_TARGETS = {
    ("bf16", None): (2.0, 1.6),
    ("bf16", "first"): (2.5, 2.0),
    ("fp8", None): (1.4, 1.25),
    ("fp8", "first"): (2.5, 1.8),
}

Results = dict[object, list[Run]]


def sample(flow: Workflow, model: Output, prompt: Output, canvas: Output, seed: int) -> Output:
    sources = {"model": model, "positive": prompt, "negative": prompt, "latent_image": canvas}
    sampler = {"sampler_name": "euler", "scheduler": "simple", "cfg": 1.0, "denoise": 1.0}
    return flow.add("KSampler", seed=seed, steps=4, **sources, **sampler)


def flux(name: str, lora: str | None, side: int, seed: int) -> Workflow:
    flow = Workflow()
    model = flow.add("UNETLoader", unet_name=f"{name}.safetensors", weight_dtype="default")
    if lora is not None:
        file = f"{lora}.safetensors"
        model = flow.add("LoraLoaderModelOnly", model=model, lora_name=file, strength_model=0.1)
    prompt = flow.add("RandomPrompt", tokens=512, width=4096)
    canvas = flow.add("EmptySD3LatentImage", width=side, height=side, batch_size=1)
    flow.add("Digest", latent=sample(flow, model, prompt, canvas, seed))
    return flow


def video(seed: int) -> Workflow:
    """Each has another text, so that all three models run."""
    flow = Workflow()
    model = flow.add("UNETLoader", unet_name="wan.safetensors", weight_dtype="default")
    encoder = flow.add("CLIPLoader", clip_name="umt5.safetensors", type="wan")
    prompt = flow.add("CLIPTextEncode", clip=encoder, text=f"a fox jumps over {seed} dogs")
    width, height, length = (832, 480, 33) if HAS_GPU else (32, 32, 5)
    size = {"width": width, "height": height, "length": length, "batch_size": 1}
    latent = sample(flow, model, prompt, flow.add("EmptyHunyuanLatentVideo", **size), seed)
    vae = flow.add("VAELoader", vae_name="wan_vae.safetensors")
    flow.add("Digest", image=flow.add("VAEDecode", vae=vae, samples=latent))
    return flow


def run_flux(server: Server, name: str, loras: tuple[str | None, ...]) -> Results:
    results: Results = {}
    for lora in loras:
        for side in SIDES:
            results[lora, side] = [server.run(flux(name, lora, side, seed)) for seed in range(RUNS)]
    if "first" in loras:
        results["change"] = [server.run(flux(name, "second", SIDES[0], 0))]
    return results


def run_video(server: Server) -> Results:
    return {"video": [server.run(video(seed)) for seed in range(1 + TIMED_RUNS if HAS_GPU else 1)]}


def leaving_free(gib: int | None) -> contextlib.AbstractContextManager[None]:
    return machine.leaving_free(gib * GIB) if gib and HAS_GPU else contextlib.nullcontext()


def warm(runs: list[Run]) -> float:
    return statistics.median(run.seconds for run in runs[-TIMED_RUNS:])


class Race:
    def __init__(self, comfyui: Path, base: Path, logs: Path) -> None:
        self.comfyui, self.base, self.logs, self.report = comfyui, base, logs, Report()
        add_nodes(base)

    @contextlib.contextmanager
    def models(self, family: str) -> Iterator[None]:
        """They are deleted afterwards, since each family takes 20 to 35 GB."""
        folder, writer = self.base / "models", [sys.executable, "-m", "bench.comfyui.write_models"]
        size = "full" if HAS_GPU else "small"
        folder.mkdir()
        try:
            subprocess.run([*writer, self.comfyui, folder, family, size], check=True)
            yield
        finally:
            shutil.rmtree(folder)

    def run(self, case: str, work: Callable[[Server], Results]) -> tuple[Results, Results] | None:
        """Checks the bits. Returns libpager's results and dynamic VRAM's, if there is a GPU."""

        def serve(name: str, free: int | None, *flags: str, **variables: str) -> Results:
            flags = flags if HAS_GPU else (*flags, "--cpu")
            log = self.logs / f"{case}-{name}.log"
            with (
                leaving_free(free),
                serving(self.comfyui, self.base, log, flags, **variables) as s,
            ):
                results = work(s)
            expected = {"libpager": "libpager: paging models", "dynamic": "detected and enabled"}
            if expected.get(name, "") not in s.log.read_text():
                sys.exit(f"{name} did not manage the memory: see {s.log}")
            return results

        # First, so that neither contestant is the one to read CUDA's libraries from disk.
        whole = serve("whole", None, "--disable-dynamic-vram", PAGER_DISABLE="1")
        ours = serve("libpager", FREE_GIB.get(case))
        for key, runs in ours.items():
            is_equal = [one.digest for one in runs] == [one.digest for one in whole[key]]
            self.report.require_equal_bits(is_equal, f"in {case}, {key}")
        print(f"{case}: compared the bits of {sum(map(len, ours.values()))} runs", flush=True)
        return (ours, serve("dynamic", FREE_GIB.get(case), PAGER_DISABLE="1")) if HAS_GPU else None

    def speed(self, name: str, ours: float, theirs: float, target: float) -> None:
        self.report.time(name, "libpager", ours)
        self.report.time(name, "dynamic VRAM", theirs)
        self.report(name, theirs / ours, "at least", target, f"{ours:.2f} s; theirs {theirs:.2f} s")

    def flux(self, name: str) -> None:
        if (results := self.run(name, lambda s: run_flux(s, name, (None, "first")))) is None:
            return
        ours, theirs = results
        for lora in (None, "first"):
            for side, target in zip(SIDES, WARM_TARGETS[name, lora], strict=True):
                label = f"{name}{', LoRA' * bool(lora)}, {side} pixels"
                self.speed(label, warm(ours[lora, side]), warm(theirs[lora, side]), target)
        firsts: dict[str, tuple[object, float]] = {
            "loading": ((None, SIDES[0]), 2.5),
            "adding a LoRA": (("first", SIDES[0]), 0.8),
            "a change of LoRA": ("change", 0.8),
        }
        for after, (key, target) in firsts.items():
            seconds = ours[key][0].seconds, theirs[key][0].seconds
            self.speed(f"{name}, the first run after {after}", *seconds, target)
        with_lora = [*(("first", side) for side in SIDES), "change"]
        ram = [max(r.private_bytes for key in with_lora for r in one[key]) / GIB for one in results]
        detail = f"{ram[0]:.1f} GiB; theirs {ram[1]:.1f} GiB"
        self.report(f"{name}, LoRA, private RAM", ram[0] / ram[1], "at most", 0.5, detail)

    def fits(self) -> None:
        if results := self.run("fits", lambda server: run_flux(server, "bf16", (None,))):
            for side in SIDES:
                ours, theirs = (warm(one[None, side]) for one in results)
                self.speed(f"all fits, {side} pixels", ours, theirs, 0.99)

    def video(self) -> None:
        if results := self.run("video", run_video):
            ours, theirs = (warm(one["video"]) for one in results)
            self.speed("video, prompt to frames", ours, theirs, 1.2)


def main() -> int:
    parser = parser_of(__doc__)
    parser.add_argument("--comfyui", type=Path, required=True, help="the folder with ComfyUI")
    arguments = parser.parse_args()
    if not (arguments.comfyui / "comfy/model_patcher.py").exists():
        parser.error(f"{arguments.comfyui} holds no ComfyUI")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as base:
        race = Race(arguments.comfyui, Path(base), arguments.out)
        if on_flux := [part for part in arguments.only if part != "video"]:
            with race.models("flux"):
                for part in on_flux:
                    if part == "fits":
                        race.fits()
                    else:
                        race.flux(part)
        if "video" in arguments.only:
            with race.models("wan"):
                race.video()
    return race.report.close()


if __name__ == "__main__":
    sys.exit(main())
