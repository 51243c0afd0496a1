"""Experts that transformers fuses as it loads stay in their files, and run on the expert cache."""

import copy
import gc
import pickle
import weakref
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

import libpager.torch
from libpager.torch import stats
from libpager.torch._control import slots_in
from libpager.torch._joined import Joining, pieces_of
from libpager.torch._patches import install
from libpager.torch._routers import routers_in
from tiny_models import (
    build,
    generate,
    load_paged,
    load_plain,
    logits,
    same_bits,
    same_state,
    tokens,
)

pytestmark = pytest.mark.filterwarnings("error:.*private RAM")


def experts_of(model, layer=1):
    return model.model.layers[layer].mlp.experts


@pytest.mark.parametrize("memory_path", ["auto", "plain"])
def test_they_are_paged_from_their_shards(device, tmp_path, memory_path):
    build("mixtral").save_pretrained(tmp_path, max_shard_size="1MB")
    plain = load_plain(tmp_path, device)
    paged = load_paged(tmp_path, device, libpager.Pager("16MiB", device, memory_path=memory_path))
    assert same_bits(logits(paged), logits(plain))
    assert same_state(paged, plain)
    ours, theirs = (experts_of(one).gate_up_proj.view(-1) for one in (paged, plain))
    for part in (slice(65535, 65537), slice(65536, 65536), slice(200_000, None), slice(-1, None)):
        assert same_bits(ours[part].clone(), theirs[part])


def on_meta(plain):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(plain.config).eval()
    model.model.rotary_emb = copy.deepcopy(plain.model.rotary_emb)
    return model


def test_a_module_on_the_meta_device_takes_them_from_their_files(saved, device):
    plain = load_plain(saved("mixtral"), device)
    paged = libpager.torch.page(on_meta(plain), "50%", device, weights=saved("mixtral"))
    assert same_bits(logits(paged), logits(plain))


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("1.w2.weight_scale_inv", (1,), "which this MixtralExperts would not use"),
        ("1.w2.weight", (256, 128), "do not make up model.layers.0.mlp.experts.down_proj: .*size"),
        ("4.w2.weight", (256, 256), r"down_proj has the shape \(5, 256, 256\), not \(4,"),
    ],
)
def test_experts_that_do_not_fit_the_module_are_named(saved, tmp_path, name, shape, message):
    tensors = load_file(saved("mixtral") / "model.safetensors")
    tensors[f"model.layers.0.block_sparse_moe.experts.{name}"] = torch.ones(shape)
    save_file(tensors, tmp_path / "model.safetensors")
    module = on_meta(load_plain(saved("mixtral"), "cpu"))
    with pytest.raises(libpager.InvalidArgumentError, match=message):
        libpager.torch.page(module, "50%", "cpu", weights=tmp_path)


@torch.no_grad()
def test_they_are_edited_reverted_sent_and_released_like_any_weight(saved, device):
    plain, paged = load_plain(saved("mixtral"), device), load_paged(saved("mixtral"), device)
    first = logits(plain)
    for model in (plain, paged):
        experts_of(model).down_proj[2, 5:].mul_(2)
    libpager.torch.derive(lambda weight: weight * 3, experts_of(paged, 2).gate_up_proj)
    experts_of(plain, 2).gate_up_proj.mul_(3)
    libpager.torch.unload(paged)
    assert same_bits(logits(paged), logits(plain))

    originals = libpager.torch.originals(experts_of(paged))
    libpager.torch.revert(paged)
    assert same_bits(logits(paged), first)
    stack = experts_of(paged).down_proj
    assert same_bits(originals["down_proj"], stack.cpu())
    message = ForkingPickler.dumps(stack)
    assert len(message) < stack.nbytes / 10
    assert same_bits(pickle.loads(message), stack)
    assert same_bits(logits(libpager.torch.release(paged).to(device)), first)


def test_a_loader_that_edits_one_keeps_the_edit(saved, device):
    class Edited(transformers.MixtralForCausalLM):
        def eval(self):
            experts_of(self).down_proj.data.mul_(2)
            return super().eval()

    with pytest.warns(UserWarning, match=r"\(1, such as model.layers.1.mlp.experts.down_proj"):
        paged = libpager.torch.from_pretrained(
            Edited, saved("mixtral"), budget="50%", device=device
        )
    assert same_state(paged, Edited.from_pretrained(saved("mixtral")).to(device))


@pytest.mark.parametrize("dim", [0, 1, 2, -1, -3])
@pytest.mark.parametrize("function", [torch.cat, torch.stack])
def test_joining_gives_what_the_function_would(tmp_path, function, dim):
    install()
    save_file({name: torch.randn(2, 3, 4096) for name in "abcd"}, tmp_path / "file")
    a, b, c, d = load_file(tmp_path / "file").values()

    def join():
        return function([function([a, b], dim), function([d, c], dim=dim)], 1)

    with Joining():
        result = join()
        with pytest.raises(RuntimeError):
            function([a, b[0]], dim)
    assert pieces_of(result) or (function, dim) == (torch.stack, -1)
    assert same_bits(result, join())


@pytest.mark.parametrize("implementation", ["auto", "grouped_mm", "batched_mm"])
@pytest.mark.parametrize("name", ["qwen-moe", "shared-experts", "gpt-oss"])
@pytest.mark.usefixtures("cached")
def test_the_cache_gives_the_plain_bits(saved, device, name, implementation):
    if implementation not in ALL_EXPERTS_FUNCTIONS:
        pytest.skip(f"this transformers has no {implementation}")
    plain = copy.deepcopy(load_plain(saved(name), device, experts_implementation=implementation))
    paged = libpager.torch.page(copy.deepcopy(plain).cpu(), "90%", device)
    for length in (1, 40):
        ids = tokens(plain, length)
        assert same_bits(generate(paged, 3, input_ids=ids), generate(plain, 3, input_ids=ids))
    assert stats(paged)["experts"]["bank_bytes"] > 0
    assert stats(paged)["peak_device_bytes"] <= stats(paged)["budget_bytes"]


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm"])
@pytest.mark.usefixtures("cached")
def test_the_cache_serves_only_what_it_can(saved, device, implementation):
    options = {"experts_implementation": implementation}
    plain = load_plain(saved("qwen-moe"), device, **options)
    paged = load_paged(saved("qwen-moe"), device, "70%", **options)

    def swap(model):
        one, other = experts_of(model, 0), experts_of(model, 3)
        one.down_proj, other.down_proj = other.down_proj, one.down_proj

    @torch.no_grad()
    def edit(model):
        experts_of(model, 1).down_proj.mul_(2)

    def convert(model):
        model.float()

    for change in (lambda model: None, swap, edit, convert):
        change(plain)
        change(paged)
        assert same_bits(logits(paged), logits(plain))
    assert stats(paged)["experts"] is not None


@pytest.mark.usefixtures("cached")
def test_gradients_a_small_budget_and_the_compiler_go_around_it(saved, device):
    plain, paged = load_plain(saved("mixtral"), device), load_paged(saved("mixtral"), device)
    least = stats(paged)["minimum_budget_bytes"]
    for budget in ("70%", least, "70%"):
        libpager.torch.set_budget(paged, budget)
        assert same_bits(logits(paged), logits(plain))
        assert (stats(paged)["experts"] is None) == (budget == least)
    for model in (plain, paged):
        model(tokens(model)).logits.sum().backward()
    assert same_bits(experts_of(paged).down_proj.grad, experts_of(plain).down_proj.grad)
    block = plain.model.layers[0].mlp
    with torch.no_grad():
        hidden = torch.randn(1, 3, 256, device=device)
        compiled = torch.compile(block, backend="eager", fullgraph=True)
        assert torch.allclose(compiled(hidden), block(hidden), atol=1e-6)


@pytest.mark.usefixtures("cached")
def test_the_cache_ends_with_its_model(saved, device):
    pager = libpager.Pager("40MiB", device)
    paged = load_paged(saved("qwen-moe"), device, pager)
    logits(paged)
    mixture = weakref.ref(next(one.stack[0] for one in slots_in(paged) if one.stack))
    del paged
    gc.collect()
    assert mixture() is None
    assert pager.stats()["device_bytes"] == 0


def test_only_a_gpu_keeps_a_cache_and_there_no_layer_waits(saved, device):
    paged = load_paged(saved("qwen-moe"), device, "70%", experts_implementation="batched_mm")
    for _ in range(4):
        logits(paged, 1)
    before = stats(paged)
    if device == "cpu":
        assert before["experts"] is None
        return
    hidden = torch.randn(1, 1, 256, device=device, dtype=torch.bfloat16)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.no_grad():
            paged.model.layers[0].mlp(hidden)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    assert stats(paged)["experts"]["lookups"] == 4 * 4 * 2 + 2
    assert stats(paged)["host_waits"] == before["host_waits"]


def test_a_plain_router_is_found_and_guesses_what_it_would_choose():
    for name in ("qwen-moe", "shared-experts", "gpt-oss", "mixtral"):
        model = build(name)
        block = model.model.layers[1].mlp
        hidden = torch.randn(3, 256, dtype=model.dtype) * 50
        chosen = (getattr(block, "gate", None) or block.router)(hidden)[-1]
        router = routers_in(list(model.modules()))[block.experts]
        assert torch.equal(router.guess(hidden, 2, block.experts.num_experts)[:, 0], chosen[:, 0])
    block.gate.register_buffer("e_score_correction_bias", torch.zeros(4))
    assert block.experts not in routers_in(list(model.modules()))


@pytest.mark.parametrize("implementation", ["batched_mm", "grouped_mm"])
def test_a_graph_fetches_by_a_guess(saved, device, implementation):
    if device == "cpu":
        pytest.skip("a graph needs a GPU")
    options = {"experts_implementation": implementation, "num_experts_per_tok": 4}
    plain = load_plain(saved("qwen-moe"), device, **options)
    paged = load_paged(saved("qwen-moe"), device, "40%", **options)
    static = {"cache_implementation": "static", "input_ids": tokens(plain)}
    expected = generate(plain, 24, **static, disable_compile=True)
    assert same_bits(generate(paged, 24, **static), expected)
    assert stats(paged)["experts"]["guessed_bytes"] > 0
