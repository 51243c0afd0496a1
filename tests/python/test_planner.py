"""libpager.plan(), which needs neither PyTorch nor a GPU."""

import json
import os
import struct

import pytest

import libpager

GIB = 2**30
LAYERS, LAYER_BYTES = 32, 2**25
GPU = {"device": "cuda", "ram": "64GiB"}


def write_model(folder, dtype="U8", config=None):
    """A sparse file of 1 GiB."""
    header = {
        f"model.layers.{i}.mlp.weight": {
            "dtype": dtype,
            "shape": [LAYER_BYTES],
            "data_offsets": [i * LAYER_BYTES, (i + 1) * LAYER_BYTES],
        }
        for i in range(LAYERS)
    }
    text = json.dumps(header).encode()
    folder.mkdir(exist_ok=True)
    path = folder / "model.safetensors"
    path.write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(path, 8 + len(text) + GIB)
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    return path


@pytest.fixture
def model(tmp_path):
    config = {"num_hidden_layers": LAYERS, "num_attention_heads": 4, "hidden_size": 256}
    return write_model(tmp_path / "main", config=config | {"max_position_embeddings": 2**18})


def test_strings_and_numbers_mean_the_same(model):
    plan = libpager.plan(model, budget="50%", compute="5ms", link="10GB/s", **GPU)
    assert plan == libpager.plan(model, budget=GIB // 2, compute=0.005, link=10e9, **GPU)
    assert (plan.fits, plan.complete, plan.limited_by) == (True, True, "link")
    assert plan.step_seconds == pytest.approx(plan.streamed_bytes_per_step / 10e9, rel=0.05)
    blocks = plan.models[0].parts[0].blocks
    assert sum(block.streamed_bytes for block in blocks) == plan.streamed_bytes_per_step


def test_a_type_that_packs_streams_less(model, tmp_path):
    raw = libpager.plan(model, budget="50%", compute="5ms", **GPU)
    packed = libpager.plan(write_model(tmp_path / "fp8", "F8_E4M3"), budget="50%", **GPU)
    assert raw.tokens_per_second == pytest.approx(1 / raw.step_seconds)
    assert packed.streamed_bytes_per_step < raw.streamed_bytes_per_step
    assert packed.models[0].parts[0].packed_bytes == packed.packed_bytes > raw.packed_bytes


def test_a_miss_rate_is_a_fraction_or_a_percentage(model):
    for rate in (0.17, "17%"):
        assert libpager.plan(model, budget="50%", miss_rate=rate, **GPU).fits
    with pytest.raises(libpager.InvalidArgumentError, match="at most 1"):
        libpager.plan(model, budget="50%", miss_rate=17, **GPU)


def test_not_fitting_is_an_answer(model):
    plan = libpager.plan(model, budget="1MiB", **GPU)
    assert (plan.fits, plan.step_seconds) == (False, None)
    assert libpager.plan(model, budget=plan.minimum_budget_bytes, **GPU).fits


@pytest.mark.parametrize(("context", "assumed"), [(None, 4096), (8192, 8192)])
def test_a_card_is_divided(model, context, assumed):
    plan = libpager.plan(model, vram="2GiB", context=context, reserve=0, headroom="1MiB", **GPU)
    assert plan.models[0].context == assumed
    assert plan.kv_cache_bytes == assumed * LAYERS * 2 * 256 * 2
    assert plan.budget_bytes == 2 * GIB - plan.kv_cache_bytes - 2**20


def test_unknown_working_memory_is_flagged(model, tmp_path):
    tower = write_model(tmp_path / "tower")
    plan = libpager.plan(model, tower, vram=["2g", "2g"], compute=[1, 2], schedule="in-turn", **GPU)
    assert (plan.complete, plan.model_bytes, plan.compute_seconds) == (False, 2 * GIB, 3)
    assert (plan.schedule, len(plan.devices)) == ("in-turn", 2)
    assert any("working memory" in line and "tower" in line for line in plan.unknown)


def test_a_padded_file_warns_and_a_cut_one_is_refused(model):
    size = model.stat().st_size
    os.truncate(model, size + 64)
    with pytest.warns(UserWarning, match="64 bytes"):
        assert libpager.plan(model, budget="50%", **GPU).fits
    os.truncate(model, size - 64)
    with pytest.raises(libpager.BadFileError, match=str(size - 64)):
        libpager.plan(model, budget="50%", **GPU)


@pytest.mark.filterwarnings("ignore:.*F7_INVENTED")
@pytest.mark.parametrize("dtype", ["F8_E4M3", "F8_E5M2", "F8_E8M0", "F7_INVENTED"])
def test_only_an_unknown_type_warns(tmp_path, dtype):
    plan = libpager.plan(write_model(tmp_path, dtype), budget="50%", **GPU)
    assert plan.model_bytes == GIB
    assert len(plan.warnings) == (dtype == "F7_INVENTED")


@pytest.mark.parametrize(
    "options",
    [
        {"budget": "1g", "vram": "1g"},
        {"budget": "1g", "reserve": "1g"},
        {"budget": []},
        {"budget": 1.5},
        {"link": 25},
        {"link": "25Gbps"},
        {"disk": 0},
        {"compute": -1},
        {"compute": float("nan")},
        {"compute": [1, 2]},
        {"context": 0},
        {"batch": -1},
        {"schedule": "sometimes"},
    ],
)
def test_bad_arguments_are_refused(model, options):
    with pytest.raises(libpager.InvalidArgumentError):
        libpager.plan(model, **options)
