"""pagerctl pack, and what later runs make of its cache."""

import hashlib
import json
import os
import random
import stat
from pathlib import Path

import pytest
from model_files import answer, pagerctl, refusal, write_safetensors

RUN = ["--budget=25%", "--host-budget=1MiB", "--json"]


@pytest.fixture(autouse=True)
def caches(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    monkeypatch.setenv("PAGER_PACKING", "always")
    return tmp_path / "caches/libpager"


def write_model(path, first_block=0, blocks=40):
    """bf16, of which the high bytes take four values."""
    names = [f"model.layers.{first_block + block}.mlp.up_proj.weight" for block in range(blocks)]
    write_safetensors(path, dict.fromkeys(names, (512, 256)))
    generator = random.Random(first_block)
    data = bytearray().join(generator.randbytes(512 * 256 * 2) for _ in names)
    data[1::2] = data[1::2].translate(bytes(0x3C + byte % 4 for byte in range(256)))
    with path.open("r+b") as file:
        file.seek(-len(data), os.SEEK_END)
        file.write(data)
    return names


@pytest.fixture
def model(tmp_path):
    write_model(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_a_later_run_reads_less_from_disk_and_the_model_is_untouched(model, caches, run):
    before = model.read_bytes(), model.stat().st_mtime_ns
    pages = {"PAGER_SIM_GRANULARITY": "64k"}
    raw = json.loads(run("run", model, *RUN, **pages).stdout)
    packed = answer("pack", model)
    assert packed["model_bytes"] == raw["model_bytes"]
    assert packed["packed_bytes"] / packed["model_bytes"] == pytest.approx(10 / 16, abs=0.015)
    [cache] = caches.iterdir()
    assert packed["cache_files"] == [str(cache)]
    assert packed["cache_bytes"] == cache.stat().st_size
    assert stat.S_IMODE(cache.stat().st_mode) == 0o600
    assert (model.read_bytes(), model.stat().st_mtime_ns) == before
    plan = answer("plan", model, *RUN[:2])
    assert "read from the packed cache" in " ".join(plan["assumptions"])
    for device in "cuda", "hip":
        done = run("run", model, *RUN, "--device", device, PAGER_MEMORY_PATH="aliased", **pages)
        result = json.loads(done.stdout)
        assert (done.stderr, result["mismatches"]) == ("", 0)
        assert 0 < result["disk_bytes_per_step"] < 0.8 * raw["disk_bytes_per_step"]
        assert 0 < result["packed_bytes"] < result["peak_device_bytes"] <= result["budget_bytes"]


def test_the_planner_says_when_locked_files_leave_no_room_for_packed_copies(model, run):
    def says_so(*options, **variables):
        arguments = ("plan", model, "--budget=25%", "--json", *options)
        return "no room in RAM" in run(*arguments, PAGER_SIM_GRANULARITY="64k", **variables).stdout

    assert says_so("--host-budget=12MiB")
    assert not says_so("--host-budget=32MiB")
    assert not says_so("--host-budget=12MiB", PAGER_REGISTRATION="0")


def test_shards_that_were_rewritten_with_their_dates_give_one_warning_until_packed_again(tmp_path):
    shards = [tmp_path / f"m/model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    weights = {
        name: shard.name
        for n, shard in enumerate(shards)
        for name in write_model(shard, 20 * n, 20)
    }
    (tmp_path / "m/model.safetensors.index.json").write_text(json.dumps({"weight_map": weights}))
    assert len(answer("pack", tmp_path / "m")["cache_files"]) == 2
    for shard in shards:
        old = shard.stat()
        shard.write_bytes(shard.read_bytes().replace(b"\x3c\x3d\x3e", b"\x3e\x3d\x3c"))
        os.utime(shard, ns=(old.st_atime_ns, old.st_mtime_ns))
    done = pagerctl("run", tmp_path / "m", "--device=host", *RUN)
    assert done.stderr.count("\n") == 1
    assert "is stale" in done.stderr
    assert json.loads(done.stdout)["mismatches"] == 0
    pagerctl("pack", tmp_path / "m")
    assert pagerctl("run", tmp_path / "m", "--device=host", *RUN).stderr == ""


def test_a_link_to_the_model_has_the_same_cache_under_home_by_default(model, tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "link.safetensors").symlink_to(model)
    [cache] = answer("pack", tmp_path / "link.safetensors")["cache_files"]
    assert Path(cache).parent == tmp_path / ".cache/libpager"
    assert cache in pagerctl("pack", model).stdout


def test_bad_input_is_refused(model, tmp_path, monkeypatch):
    assert "nothing.gguf" in refusal("pack", tmp_path / "nothing.gguf")
    assert "no weights" in refusal(
        "pack", write_safetensors(tmp_path / "e.safetensors", {"a": [0]})
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(model))
    assert "Not a directory" in refusal("pack", model)
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.delenv("HOME")
    assert "set XDG_CACHE_HOME" in refusal("pack", model)


def test_a_cache_that_would_save_nothing_is_not_written(tmp_path, caches):
    shapes = {f"experts.{number}.qweight": [96, 1024] for number in range(8)}
    model = write_safetensors(tmp_path / "quantized.safetensors", shapes, "U8", 1)
    assert answer("pack", model)["cache_files"]  # It is all zeros.
    with model.open("r+b") as file:
        file.seek(-8 * 96 * 1024, os.SEEK_END)
        file.write(random.Random(0).randbytes(8 * 96 * 1024))
    packed = answer("pack", model)
    assert (packed["cache_files"], packed["cache_bytes"]) == ([], 0)
    assert packed["packed_bytes"] == packed["model_bytes"]
    assert list(caches.iterdir()) == []
    assert "would save nothing" in pagerctl("pack", model).stdout


def write_model_of_format_1(path):
    """format_1.pack is its cache, so no byte of it may change. It has tensors of each width."""
    header, data = {}, b""
    for number, (dtype, width) in enumerate([("U8", 1)] * 18 + [("BF16", 2), ("F32", 4)]):
        size = 2**16 // width + 8
        values = hashlib.shake_128(bytes([number])).digest(size)
        offsets = [len(data), len(data) + size]
        header[f"{number}.weight"] = {
            "dtype": dtype,
            "shape": [size // width],
            "data_offsets": offsets,
        }
        data += bytes(value % 2 for value in values)
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def test_a_cache_of_format_1_opens_whole(tmp_path, run):
    model = write_model_of_format_1(tmp_path / "model.safetensors")
    [cache] = answer("pack", model)["cache_files"]
    Path(cache).write_bytes(Path(__file__).with_name("format_1.pack").read_bytes())
    assert Path(cache).read_bytes()[8] == 1
    done = run("run", model, "--budget=70%", "--device=cuda", "--json", PAGER_SIM_GRANULARITY="32k")
    result = json.loads(done.stdout)
    assert (done.stderr, result["mismatches"]) == ("", 0)
    assert result["packed_bytes"] > 0
    [listed] = answer("cache", "--prune")["caches"]
    assert (listed["path"], listed["model"], listed["problem"]) == (cache, None, None)
    assert answer("cache", "--remove", model)["caches"] == []


def test_the_caches_of_models_that_are_gone_do_not_pile_up(tmp_path, caches):
    write_model(tmp_path / "kept.safetensors", blocks=1)
    [kept] = answer("pack", tmp_path / "kept.safetensors")["cache_files"]
    write_model(tmp_path / "old/model.safetensors", blocks=1)
    old = answer("pack", tmp_path / "old")["cache_files"]
    (tmp_path / "old").rename(tmp_path / "new")
    assert "has lost its model" in pagerctl("cache").stdout
    packed = answer("pack", tmp_path / "new")
    assert packed["removed_files"] == old
    assert sorted(map(str, caches.iterdir())) == sorted([kept, *packed["cache_files"]])


def test_caches_are_listed_and_removed(tmp_path, caches):
    assert answer("cache") == {"caches": [], "bytes": 0, "removed": []}
    models = [tmp_path / name / "model.safetensors" for name in ("a", "ab", "c", "d", "e")]
    for model in models:
        write_model(model, blocks=1)
    files = [answer("pack", model)["cache_files"][0] for model in models]
    listing = answer("cache")
    assert {one["model"]: one["path"] for one in listing["caches"]} == dict(
        zip(map(str, models), files, strict=True)
    )
    assert listing["bytes"] == sum(map(os.path.getsize, files))

    def removed(*options):
        return [one["path"] for one in answer("cache", *options)["removed"]]

    assert "neither a cache nor" in refusal("cache", "--remove", models[0], tmp_path / "nothing")
    models[0].unlink()
    assert removed("--remove", tmp_path / "a") == files[:1]
    assert removed("--remove", files[1]) == files[1:2]
    models[2].unlink()
    Path(files[3]).write_bytes(b"damaged")
    assert removed("--prune") == files[2:3]
    assert "which is damaged" in pagerctl("cache").stdout
    (caches / "notes.txt").write_text("mine")
    assert sorted(removed("--clear")) == sorted(files[3:])
    assert [path.name for path in caches.iterdir()] == ["notes.txt"]
    assert models[1].exists()
