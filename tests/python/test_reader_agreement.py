"""Our readers against the packages that define the formats, on files that those packages write."""

from pathlib import Path

import pytest

import libpager

np = pytest.importorskip("numpy")


def stored_bytes(tensor):
    with Path(tensor.path).open("rb") as file:
        file.seek(tensor.offset)
        return file.read(tensor.bytes)


def read_with_libpager(path):
    return {
        tensor.name: (tensor.dtype, tuple(tensor.shape), stored_bytes(tensor))
        for tensor in libpager.Model(path).tensors
    }


def read_with_safetensors(paths):
    safetensors = pytest.importorskip("safetensors")
    return {
        name: (entry["dtype"], tuple(entry["shape"]), bytes(entry["data"]))
        for path in paths
        for name, entry in safetensors.deserialize(path.read_bytes())
    }


def read_with_gguf(paths):
    gguf = pytest.importorskip("gguf")
    return {
        tensor.name: (tensor.tensor_type.name, tuple(tensor.shape[::-1]), tensor.data.tobytes())
        for path in paths
        for tensor in gguf.GGUFReader(path).tensors
    }


def noise(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def test_every_dtype_that_torch_saves(tmp_path):
    torch = pytest.importorskip("torch")
    save_file = pytest.importorskip("safetensors.torch").save_file
    names = (
        "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 "
        "complex64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu "
        "float4_e2m1fn_x2"
    )
    tensors = {
        name: torch.from_numpy(noise(rows, 8)).view(getattr(torch, name))
        for rows, name in enumerate(names.split(), start=1)
        if hasattr(torch, name)
    }
    tensors |= {"scalar": torch.tensor(1.5), "empty": torch.zeros(3, 0), 'na"me é': torch.ones(1)}
    path = tmp_path / "model.safetensors"
    save_file(tensors, path, metadata={"format": "pt"})

    ours = read_with_libpager(path)
    assert ours.keys() == tensors.keys()
    assert ours == read_with_safetensors([path])


def test_shards_that_transformers_saves(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        hidden_size=32, intermediate_size=64, num_hidden_layers=2, vocab_size=99, head_dim=4
    )
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path, max_shard_size="40KB")
    shards = sorted(tmp_path.glob("*.safetensors"))

    assert len(shards) > 1
    for entry in (tmp_path, shards[-1]):
        assert read_with_libpager(entry) == read_with_safetensors(shards)


@pytest.mark.parametrize("layout", ["plain", "aligned", "split"])
def test_every_ggml_type(tmp_path, layout):
    gguf = pytest.importorskip("gguf")
    # The package sizes Q8_1 by an older layout. It is scratch for kernels, and no model stores it.
    types = [kind for kind in gguf.GGMLQuantizationType if kind.name != "Q8_1"]
    split = {"split_max_tensors": 9, "small_first_shard": True} if layout == "split" else {}
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama", **split)
    if layout == "aligned":
        writer.add_custom_alignment(256)
    writer.add_token_list(["a", "é", "ccc"])
    for kind in types:
        _, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        writer.add_tensor(f"{kind.name}.weight", noise(2, 3, 5 * block_bytes), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    parts = sorted(tmp_path.glob("*.gguf"))

    assert (len(parts) > 1) == (layout == "split")
    for entry in (tmp_path, parts[-1]):
        ours = read_with_libpager(entry)
        assert len(ours) == len(types)
        assert ours == read_with_gguf(parts)
