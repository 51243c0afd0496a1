"""Real requests to llama-server, on loopback."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import pytest
from bench.llama_cpp.gguf_files import write_tensors
from bench.llama_cpp.server import GRAMMAR
from daemon import until
from llama_cpp import PROMPT

SMALL = ("-c", 2048, "-ub", 16, "--no-repack")


def stock(llama, model, *arguments):
    return llama.serve(model, *SMALL, *arguments, device="CUDA0" if llama.on_gpu else "none")


@pytest.mark.parametrize("name", ["dense", "mixture", "shared expert", "biases"])
def test_it_answers_as_stock_does(llama, models, name):
    with stock(llama, models(name)) as server:
        expected = server.choices(PROMPT)
    with llama.serve(models(name), *SMALL, PAGER_BUDGET="55%") as server:
        assert server.choices(PROMPT) == server.choices(PROMPT) == expected
    assert len(expected) == 8


def mapped_bytes(server, model):
    lines = Path(f"/proc/{server.pid}/smaps").read_text()
    sizes = re.findall(rf"{re.escape(str(model))}\n(?:.*\n)*?Rss: +(\d+) kB", lines)
    return 1024 * sum(map(int, sizes))


@pytest.mark.parametrize("name", ["dense", "mixture"])
def test_a_file_that_cannot_be_registered_does_not_stay_in_ram(gpu, models, name):
    model = models(name)
    with gpu.serve(model, *SMALL, PAGER_BUDGET="55%", PAGER_SIM_PROFILE="geforce") as server:
        assert server.choices(PROMPT) == server.choices(PROMPT)
        assert 0 < mapped_bytes(server, model) < 0.25 * model.stat().st_size


def test_parallel_requests(llama, models):
    prompts = [PROMPT[start:] for start in (0, 10, 20)]
    with llama.serve(models("mixture"), *SMALL, "-np", 3, PAGER_BUDGET="55%") as server:
        alone = [server.choices(prompt) for prompt in prompts]
        with ThreadPoolExecutor() as pool:
            together = list(pool.map(server.choices, prompts))
    for one, other in zip(alone, together, strict=True):  # Other batches round otherwise.
        assert other[0][1] == pytest.approx(one[0][1], abs=0.05)
        assert len(other) == 8


def test_a_draft_model_shares_the_budget(llama, models):
    def tokens(server):
        answer = server.complete(PROMPT, 12, grammar=GRAMMAR)
        assert answer["timings"]["draft_n"] > 0
        return answer["content"]

    draft = ("-md", models("dense"), "--spec-type", "draft-simple", "-td", 1)
    draft += ("--spec-draft-p-min", 0)
    with stock(
        llama, models("mixture"), *draft, "-devd", "CUDA0" if llama.on_gpu else "none"
    ) as server:
        expected = tokens(server)
    with llama.serve(
        models("mixture"), *SMALL, *draft, "-devd", "PAGER0", PAGER_BUDGET="7MiB"
    ) as server:
        assert tokens(server) == expected


def write_projector(path):
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_string("clip.projector_type", "gemma3")
    writer.add_bool("clip.use_gelu", True)
    sizes = {"image_size": 32, "patch_size": 4, "embedding_length": 32, "feed_forward_length": 32}
    sizes |= {"projection_dim": 256, "block_count": 1, "attention.head_count": 1}
    for name, size in sizes.items():
        writer.add_uint32(f"clip.vision.{name}", size)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    for name in ("image_mean", "image_std"):
        writer.add_array(f"clip.vision.{name}", [0.5] * 3)
    shapes = {"v.patch_embd": (32, 3, 4, 4), "v.position_embd": (64, 32), "v.blk.0.ln1": (32,)}
    shapes |= {"v.blk.0.ln2": (32,), "mm.soft_emb_norm": (32,), "mm.input_projection": (32, 256)}
    for name in ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down"):
        shapes[f"v.blk.0.{name}"] = (32, 32)
    write_tensors(writer, [(f"{name}.weight", shape, "F32") for name, shape in shapes.items()])
    return path


def test_a_vision_projector(llama, models, tmp_path):
    def describe(server, shade):
        image = b"P6 8 8 255\n" + bytes(one * shade % 256 for one in range(192))
        prompt = {
            "prompt_string": "<image> is",
            "multimodal_data": [base64.b64encode(image).decode()],
        }
        return server.choices(prompt)

    llama.environment["LLAMA_MEDIA_MARKER"] = "<image>"
    projector = ("--mmproj", write_projector(tmp_path / "projector.gguf"), "--no-mmproj-offload")
    with stock(llama, models("dense"), *projector) as server:
        expected = describe(server, 1)
    with llama.serve(models("dense"), *SMALL, *projector, PAGER_BUDGET="55%") as server:
        assert describe(server, 7) != describe(server, 1) == expected


@pytest.mark.parametrize(("name", "budget"), [("dense", 5 << 20), ("mixture", 14 << 20)])
def test_an_idle_server_gives_its_memory_to_another_program(cpu, site, models, name, budget):
    """The mixture fits at first, and so changes between whole stacks and the cache."""
    site.start_daemon(budget)
    with cpu.serve(models(name), *SMALL, PAGER_SOCKET=site.socket, PAGER_NAME="llama") as server:

        def held():
            return site.clients()["llama"]["device_bytes"]

        expected = server.choices(PROMPT)
        assert held() > 0.8 * budget
        other = site.client("other")
        other.do("open")
        until(lambda: other.do("step").device_bytes > 3.5 * 2**20)
        assert held() < budget - 3.5 * 2**20
        [model] = site.clients()["llama"]["models"]
        assert model["resident_bytes"] <= model["budget_bytes"]
        assert server.choices(PROMPT) == expected
        until(lambda: server.choices(PROMPT) == expected and held() > 0.7 * budget)
        assert server.choices(PROMPT) == expected
