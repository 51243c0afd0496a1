import csv
import os

import pytest
from model_files import (
    HOSTILE_NAME,
    answer,
    blocks,
    has_control_characters,
    pagerctl,
    refusal,
    sample,
    write_llama,
    write_pipeline,
    write_safetensors,
)

COMMANDS = [["inspect"], ["plan", "--budget=64MiB", "--device=host"]]


@pytest.mark.parametrize(
    "name",
    [
        "sharded/model.safetensors.index.json",
        "gptq.safetensors",
        "bnb_nf4.safetensors",
        "tiny_lora.safetensors",
        "moe_q8_0.gguf",
        "split/dummy-00002-of-00002.gguf",
        "test-be-v3.gguf",
    ],
)
def test_counts_of_other_programs_files(name):
    with sample("EXPECTED.tsv").open(newline="") as rows:
        expected = {row["file"]: row for row in csv.DictReader(rows, delimiter="\t")}[name]
    found = answer("inspect", sample(name))
    assert found["tensor_count"] == len(found["tensors"]) == int(expected["tensors"])
    assert found["tensor_bytes"] == int(expected["tensor_bytes"])
    assert answer("plan", sample(name), "--budget=1GiB")["model_bytes"] == found["tensor_bytes"]


def test_quantized_tensors_name_their_weight():
    found = answer("inspect", sample("gptq.safetensors"))
    packed = [t for t in found["tensors"] if t["name"].endswith(("qweight", "qzeros", "scales"))]
    assert len(packed) == 3
    assert len({tensor["weight"] for tensor in packed}) == 1
    assert found["quantization"] == ["gptq"]


def test_describes_a_mixture(tmp_path):
    model = write_llama(tmp_path, experts=4, num_experts=4, num_experts_per_tok=1)
    found = answer("inspect", model)
    assert (found["format"], found["block_count"]) == ("safetensors", 8)
    assert (found["experts"], found["active_experts"]) == (4, 1)
    assert found["largest_weight"]["bytes"] == 1024 * 256 * 2
    assert found["tensors"][-1] == {
        "name": "lm_head.weight",
        "dtype": "BF16",
        "shape": [1024, 256],
        "bytes": 1024 * 256 * 2,
        "weight": "lm_head",
    }
    assert "4 in a block, of which a token uses 1" in pagerctl("inspect", model).stdout


def test_lists_the_components_of_a_pipeline(tmp_path):
    found = answer("inspect", write_pipeline(tmp_path))
    listed = [(part["name"], part["block_count"]) for part in found["components"]]
    assert listed == [("text_encoder", 4), ("transformer", 16), ("vae", 1)]


def test_a_file_with_no_tensors_can_be_inspected_but_not_planned(tmp_path):
    model = write_safetensors(tmp_path / "empty.safetensors", {})
    assert answer("inspect", model)["largest_weight"] is None
    assert "0 tensors" in pagerctl("inspect", model).stdout
    assert "no weights" in refusal("plan", model, "--budget=1GiB")


def test_names_stay_text(tmp_path):
    model = write_safetensors(tmp_path / "odd.safetensors", {HOSTILE_NAME: [64]})
    assert answer("inspect", model)["tensors"][0]["name"] == HOSTILE_NAME
    text = pagerctl("inspect", model).stdout
    assert "\\x1b[2J" in text
    assert not has_control_characters(text)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_padded_file_warns_and_a_cut_one_is_refused_with_sizes(tmp_path, command):
    model = write_safetensors(tmp_path / "model.safetensors", blocks())
    size = model.stat().st_size
    assert pagerctl(*command, model).stderr == ""
    os.truncate(model, size + 64)
    assert "warning" in pagerctl(*command, model).stderr
    assert "64 bytes" in answer(*command, model)["warnings"][0]
    os.truncate(model, size - 64)
    message = refusal(*command, model)
    assert str(size) in message
    assert str(size - 64) in message


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("dtype", ["F8_E4M3", "F8_E5M2", "F8_E8M0", "F7_INVENTED"])
def test_only_an_unknown_type_warns(tmp_path, command, dtype):
    model = write_safetensors(tmp_path / "model.safetensors", {"w": [64, 64]}, dtype, 1)
    done = pagerctl(*command, model)
    assert "4.00 KiB" in done.stdout
    assert (dtype in done.stderr) == (dtype == "F7_INVENTED")


@pytest.mark.parametrize("command", COMMANDS)
def test_says_what_a_foreign_file_is(tmp_path, command):
    model = tmp_path / "model.safetensors"
    assert "model.safetensors" in refusal(*command, model)
    model.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n")
    assert "LFS" in refusal(*command, model)


@pytest.mark.parametrize("command", ["inspect", "plan"])
def test_help_has_an_example(command):
    assert f"Example:\n  pagerctl {command} " in pagerctl(command, "--help").stdout
