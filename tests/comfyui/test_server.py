"""Who manages the memory of a real server, and what that says as it starts."""

import pytest
import torch
from bench.comfyui.server import Workflow, serving

from workflows import BUDGET, sample, unet, with_lora


def workflow():
    flow = Workflow()
    prompt = flow.add("RandomPrompt", tokens=77, width=768)
    latent = sample(flow, with_lora(flow, unet(flow), "first"), prompt=prompt)
    flow.add("Digest", latent=latent)
    return flow


def run(started, *flags, **variables):
    """The digest of the result, and the server's log."""
    flags = [*started.flags, *flags]
    log = started.base / "server.log"
    with serving(started.sources, started.base, log, flags, **variables) as server:
        return server.run(workflow()).digest, server.log.read_text()


def our_lines(log):
    return [line[line.index("libpager: ") :] for line in log.splitlines() if "libpager: " in line]


@pytest.fixture(scope="module")
def expected(started):
    digest, log = run(started, "--disable-dynamic-vram", PAGER_DISABLE="1")
    assert our_lines(log) == ["libpager: leaving memory to ComfyUI, since PAGER_DISABLE is set"]
    return digest


@pytest.mark.parametrize("flag", ["--enable-dynamic-vram", "--disable-dynamic-vram"])
def test_it_takes_over_whatever_dynamic_vram_would_do(started, expected, flag):
    digest, log = run(started, flag, PAGER_COMFYUI_BUDGET=str(BUDGET))
    assert digest == expected
    start, report = our_lines(log)
    assert start.startswith("libpager: paging models on ") and f"{BUDGET >> 20} MiB" in start
    assert "MiB streams in a step" in report
    assert "DynamicVRAM support" not in log and "Torch already imported" not in log


def test_with_a_mistyped_budget_it_steps_aside(started):
    _, log = run(started, PAGER_COMFYUI_BUDGET="lots")
    [line] = our_lines(log)
    assert "leaving memory to ComfyUI" in line and "PAGER_COMFYUI_BUDGET" in line
    assert ("DynamicVRAM support detected" in log) == torch.cuda.is_available()
