"""Writes GPT-2 or SmolLM2 as a 16-bit GGUF file, for llama-quantize."""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
# libllama knows the ways to split a text into words by name.
SPLITTERS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm"}

Json = dict[str, Any]
Tensor = NDArray[Any]
Tensors = dict[str, Tensor]


def read_tensors(path: Path) -> Tensors:
    tensors: Tensors = {}
    entries = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call, unused-ignore]
    for name, entry in sorted(entries):
        if entry["dtype"] == "BF16":  # NumPy lacks it. It is the upper half of a float.
            values = (np.frombuffer(entry["data"], "<u2").astype("<u4") << 16).view("<f4")
        elif entry["dtype"] in ("F16", "F32"):
            values = np.frombuffer(entry["data"], "<f2" if entry["dtype"] == "F16" else "<f4")
        else:
            raise ValueError(f"{name} is {entry['dtype']}, not BF16, F16 or F32")
        tensors[name] = values.reshape(entry["shape"])
    return tensors


def add_gpt2(writer: gguf.GGUFWriter, config: Json, tensors: Tensors) -> None:
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    writer.add_block_count(config["n_layer"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, tensor in tensors.items():
        if name.endswith((".attn.bias", ".attn.masked_bias")):
            continue  # The causal mask.
        in_block = name.removeprefix("transformer.").startswith("h.")
        # The blocks store their matrices with the input dimension first.
        add_tensor(writer, names, name, tensor.T if in_block else tensor)


def add_llama(writer: gguf.GGUFWriter, config: Json, tensors: Tensors) -> None:
    rope = config.get("rope_parameters") or config
    if config.get("rope_scaling") or rope.get("rope_type", "default") != "default":
        raise ValueError("scaled rotary embeddings are not supported")
    head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_block_count(config["num_hidden_layers"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in tensors.items():
        if ".q_proj." in name or ".k_proj." in name:
            # transformers rotates row i of a head with row i + head / 2; libllama, neighbours.
            tensor = tensor[np.arange(len(tensor)).reshape(-1, 2, head // 2).swapaxes(1, 2).ravel()]
        add_tensor(writer, names, name, tensor)


ARCHITECTURES = {"gpt2": add_gpt2, "llama": add_llama}


def add_tensor(
    writer: gguf.GGUFWriter, names: gguf.TensorNameMap, name: str, tensor: Tensor
) -> None:
    ggml_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
    if ggml_name is None:
        raise ValueError(f"libllama has no place for the tensor {name}")
    # ggml adds vectors and positions in 32 bits only.
    wide = tensor.ndim == 1 or ggml_name == "position_embd.weight"
    writer.add_tensor(ggml_name, np.ascontiguousarray(tensor, np.float32 if wide else np.float16))


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    splitter = tokenizer.get("pre_tokenizer") or {}
    stages = tuple(stage.get("type") for stage in splitter.get("pretokenizers", [splitter]))
    if stages not in SPLITTERS:
        raise ValueError("the tokenizer is neither GPT-2's nor SmolLM2's")
    added = tokenizer["added_tokens"]
    texts = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    texts |= {token["id"]: token["content"] for token in added}
    special = {token["id"] for token in added if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(SPLITTERS[stages])
    writer.add_token_list([texts.get(number, f"<unused{number}>") for number in range(size)])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in range(size)]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def convert(folder: Path, output: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    architecture = config.get("model_type")
    if architecture not in ARCHITECTURES:
        raise ValueError(f"the model's type is {architecture}, not {' or '.join(ARCHITECTURES)}")
    writer = gguf.GGUFWriter(output, architecture)
    add_tokenizer(writer, folder, config["vocab_size"])
    tensors = read_tensors(folder / "model.safetensors")
    ARCHITECTURES[architecture](writer, config, tensors)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name such as openai-community/gpt2")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    try:
        folder = Path(arguments.model)
        if not folder.is_dir():
            folder = Path(snapshot_download(arguments.model, allow_patterns=FILES))
        convert(folder, arguments.output)
    except KeyError as key:
        parser.exit(2, f"{parser.prog}: {arguments.model} does not give {key}\n")
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
