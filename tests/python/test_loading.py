"""from_pretrained takes what transformers takes, and pages from the files wherever it can."""

import json
import shutil
import struct
import warnings
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import libpager.torch
from libpager.torch._order import weights_in_order
from tiny_models import build, load_paged, load_plain, logits, same_bits, tokens


def is_mapped_writable(folder):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return any(str(folder) in line and "w" in line.split()[1] for line in lines)


@pytest.mark.linux("procfs")
def test_shards_variant_subfolder_and_generation_config(device, tmp_path):
    model = build("llama")
    model.generation_config.max_new_tokens = 3
    model.save_pretrained(tmp_path / "inner", max_shard_size="9MB", variant="small")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*private RAM")
        paged, report = load_paged(
            tmp_path, device, subfolder="inner", variant="small", output_loading_info=True
        )
    assert not report["missing_keys"]
    assert not is_mapped_writable(tmp_path)
    assert paged.generation_config.max_new_tokens == 3
    assert same_bits(logits(paged), logits(load_plain(tmp_path / "inner", device, variant="small")))


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_converted_parameters_are_paged_from_memory(saved, device, name):
    options = {"dtype": torch.bfloat16}
    with pytest.warns(UserWarning, match=r"MiB of private RAM") as caught:
        paged = load_paged(saved(name), device, budget="75%", **options)
    assert sum("private RAM" in str(warning.message) for warning in caught) == 1
    assert same_bits(logits(paged), logits(load_plain(saved(name), device, **options)))


@pytest.mark.filterwarnings("error:.*private RAM")
def test_a_pickled_checkpoint_is_paged_from_its_file(saved, plain, device, tmp_path):
    shutil.copy(saved("llama") / "config.json", tmp_path)
    torch.save(load_plain(saved("llama"), "cpu").state_dict(), tmp_path / "pytorch_model.bin")
    assert same_bits(logits(load_paged(tmp_path, device)), logits(load_plain(tmp_path, device)))


@pytest.mark.filterwarnings("error:.*private RAM")  # It is too small to warn of.
def test_a_missing_head_is_initialized(saved, device):
    cls, folder = transformers.AutoModelForSequenceClassification, saved("llama")
    torch.manual_seed(1)
    plain = cls.from_pretrained(folder).to(device)
    torch.manual_seed(1)
    paged = libpager.torch.from_pretrained(cls, folder, budget="50%", device=device)
    assert same_bits(logits(paged), logits(plain))


def test_a_parameter_that_the_loader_edits_in_place_keeps_the_edit(saved, plain, device):
    class Edited(transformers.LlamaForCausalLM):
        def eval(self):
            self.model.norm.weight.data.mul_(2)
            return super().eval()

    paged = libpager.torch.from_pretrained(Edited, saved("llama"), budget="50%", device=device)
    assert same_bits(paged.model.norm.weight, plain.model.norm.weight * 2)


@pytest.mark.parametrize("padding", [0, 4, 8, 16])
def test_the_files_alignment_does_not_change_the_bits(saved, device, tmp_path, padding):
    shutil.copytree(saved("llama"), tmp_path, dirs_exist_ok=True)
    path = tmp_path / "model.safetensors"
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header = content[8 : 8 + length] + b" " * padding
    path.write_bytes(struct.pack("<Q", len(header)) + header + content[8 + length :])
    plain, paged = load_plain(tmp_path, device), load_paged(tmp_path, device)
    assert same_bits(logits(paged, 1), logits(plain, 1))


def test_renamed_tensors_are_paged_from_the_file(saved, plain, device, tmp_path):
    shutil.copy(saved("llama") / "config.json", tmp_path)
    tensors = load_file(saved("llama") / "model.safetensors")
    renamed = {name.replace("mlp", "ffn"): tensor for name, tensor in tensors.items()}
    save_file(renamed, tmp_path / "model.safetensors")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*private RAM")
        paged = load_paged(tmp_path, device, key_mapping={"ffn": "mlp"})
    assert all(map(same_bits, paged.parameters(), plain.parameters()))


@pytest.mark.linux("procfs")
def test_a_model_larger_than_ram_loads_without_being_read(tmp_path):
    config = transformers.LlamaConfig(
        hidden_size=16384, intermediate_size=65536, num_hidden_layers=16, dtype="bfloat16"
    )
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        shapes = transformers.LlamaForCausalLM(config).state_dict()
    entries, end = {}, 0
    for name, tensor in shapes.items():
        start, end = end, end + 2 * tensor.numel()
        entries[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode().ljust(2**16 - 8)
    with open(tmp_path / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(2**16 + end)

    pager = libpager.Pager("4GiB", "cpu", pinning_budget=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*private RAM")
        paged = load_paged(tmp_path, "cpu", pager)
    stats = libpager.torch.stats(paged)
    assert stats["model_bytes"] == end > 128 * 2**30
    assert stats["uploaded_bytes"] == 0
    assert not is_mapped_writable(tmp_path)


@pytest.mark.linux("procfs")
def test_buffers_from_the_file_go_to_the_device(device, tmp_path):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    model = transformers.ResNetModel(config)
    images = torch.randn(2, 3, 32, 32)
    model(images)  # In training mode, this gives the batch norms their statistics.
    model.save_pretrained(tmp_path)
    cls = transformers.AutoModel
    paged = libpager.torch.from_pretrained(cls, tmp_path, budget="64MiB", device=device)
    assert not is_mapped_writable(tmp_path)
    plain = cls.from_pretrained(tmp_path).to(device)
    with torch.no_grad():
        assert same_bits(paged(images.to(device))[0], plain(images.to(device))[0])


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_weights_are_declared_in_their_order_of_use(name):
    model, called = build(name), []
    for prefix, module in model.named_modules():
        if hasattr(module, "weight"):
            module.register_forward_hook(lambda *_, prefix=prefix: called.append(prefix))
    model(tokens(model))
    declared = dict.fromkeys(use.weight for use in weights_in_order(model))
    # GPT-2's token table is tied, so it is declared at the head.
    assert list(declared) == [f"{prefix}.weight" for prefix in called if "wte" not in prefix]
