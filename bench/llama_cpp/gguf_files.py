"""Writes GGUF language models with random weights, and a vocabulary of bytes."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

DEVIATION = 0.02
DISTINCT_ROWS = 1021  # Quantizing is slow. With a prime, no two experts are alike.

Tensor = tuple[str, tuple[int, ...], str]
"""Its name, its shape with the outermost dimension first, and its type."""


@dataclass(frozen=True)
class Shape:
    architecture: str
    """qwen3, qwen3moe, qwen2moe (a shared expert) or gpt-oss (experts with biases)."""
    layers: int
    width: int
    hidden: int
    heads: int = 4
    kv_heads: int = 2
    head_width: int = 64
    vocabulary: int = 512
    experts: int = 0
    routed: int = 0
    context: int = 40960
    kind: str = "Q4_K"
    down_kinds: Sequence[str] = ()
    """Layers take turns with these, as they do in Q4_K_M."""
    routes_by_token: bool = False
    """Large embeddings spread a prompt over every expert. Otherwise attention picks a few."""


QWEN3_32B = Shape("qwen3", 64, 5120, 25600, 64, 8, 128, 151936)
QWEN3_30B_A3B = Shape("qwen3moe", 48, 2048, 768, 32, 4, 128, 151936, experts=128, routed=8)


def _block_of(shape: Shape, layer: int) -> Iterator[Tensor]:
    width, hidden, kind, is_oss = (
        shape.width,
        shape.hidden,
        shape.kind,
        shape.architecture == "gpt-oss",
    )
    queries, keys = shape.heads * shape.head_width, shape.kv_heads * shape.head_width
    yield "attn_norm.weight", (width,), "F32"
    for name, rows in {"q": queries, "k": keys, "v": keys}.items():
        yield f"attn_{name}.weight", (rows, width), kind
        if is_oss:
            yield f"attn_{name}.bias", (rows,), "F32"
        elif shape.architecture.startswith("qwen3") and name != "v":
            yield f"attn_{name}_norm.weight", (shape.head_width,), "F32"
    yield "attn_output.weight", (width, queries), kind
    yield "post_attention_norm.weight" if is_oss else "ffn_norm.weight", (width,), "F32"
    down = shape.down_kinds[layer % len(shape.down_kinds)] if shape.down_kinds else kind
    matrices = [
        ("gate", hidden, width, kind),
        ("up", hidden, width, kind),
        ("down", width, hidden, down),
    ]
    for name, rows, columns, its_kind in matrices:
        if not shape.experts:
            yield f"ffn_{name}.weight", (rows, columns), its_kind
            continue
        yield f"ffn_{name}_exps.weight", (shape.experts, rows, columns), its_kind
        if is_oss:
            yield f"ffn_{name}_exps.bias", (shape.experts, rows), "F32"
        elif shape.architecture == "qwen2moe":
            yield f"ffn_{name}_shexp.weight", (rows, columns), its_kind
    if shape.experts:
        yield "ffn_gate_inp.weight", (shape.experts, width), "F32"
    if shape.architecture == "qwen2moe":
        yield "ffn_gate_inp_shexp.weight", (width,), "F32"
    if is_oss:
        yield "attn_output.bias", (width,), "F32"
        yield "attn_sinks.weight", (shape.heads,), "F32"
        yield "ffn_gate_inp.bias", (shape.experts,), "F32"


def tensors_of(shape: Shape) -> Iterator[Tensor]:
    yield (
        "token_embd.weight",
        (shape.vocabulary, shape.width),
        "F32" if shape.width < 1024 else shape.kind,
    )
    yield "output_norm.weight", (shape.width,), "F32"
    yield "output.weight", (shape.vocabulary, shape.width), shape.kind
    for layer in range(shape.layers):
        for name, sizes, kind in _block_of(shape, layer):
            yield f"blk.{layer}.{name}", sizes, kind


def _values(random: np.random.Generator, tensor: Tensor, deviation: float) -> Any:
    name, sizes, kind = tensor
    if kind != "Q4_K":
        rows = math.prod(sizes[:-1])
        values = random.normal("norm" in name, deviation, (min(rows, DISTINCT_ROWS), sizes[-1]))
        distinct = gguf.quants.quantize(values.astype(np.float32), gguf.GGMLQuantizationType[kind])
        return distinct[np.arange(rows) % DISTINCT_ROWS]
    # Every part of a block has a scale and a minimum of 1, and 4-bit values deviate by 4.6.
    blocks = random.bit_generator.random_raw((math.prod(sizes) // 256, 18)).view(np.uint8)
    scales = np.array([1, 7.5], np.float16) * np.float16(deviation / 4.6)
    blocks[:, :16] = [*scales.view(np.uint8), *[1] * 8, *[0x11] * 4]
    return blocks


def bytes_of(tensor: Tensor) -> int:
    count, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[tensor[2]]]
    return int(math.prod(tensor[1]) // count * size)


def write_tensors(
    writer: Any, tensors: Sequence[Tensor], seed: int | None = 0, embedding: float = DEVIATION
) -> None:
    """One at a time, after the writer's other fields. With no seed they are a hole in the file."""
    for tensor in tensors:
        name, sizes, kind = tensor
        raw = gguf.GGMLQuantizationType[kind]
        writer.add_tensor_info(name, sizes, np.float32, bytes_of(tensor), raw)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = np.random.default_rng(seed)
    for tensor in tensors if seed is not None else ():
        deviation = embedding if tensor[0] == "token_embd.weight" else DEVIATION
        writer.write_tensor_data(_values(random, tensor, deviation))
    writer.close()
    if seed is None:
        total = sum(bytes_of(one) + writer.data_alignment for one in tensors)
        os.truncate(writer.path, os.path.getsize(writer.path) + total)


def write_model(path: Path, shape: Shape, seed: int | None = 0) -> Path:
    writer = gguf.GGUFWriter(path, shape.architecture)
    writer.add_block_count(shape.layers)
    writer.add_context_length(shape.context)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_width)
    writer.add_value_length(shape.head_width)
    writer.add_layer_norm_rms_eps(1e-6)
    if shape.architecture == "gpt-oss":
        writer.add_sliding_window(128)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.routed)
        writer.add_expert_feed_forward_length(shape.hidden)
        writer.add_expert_shared_feed_forward_length(shape.hidden)
    kinds = gguf.TokenType
    words = {"<unk>": kinds.UNKNOWN, "<s>": kinds.CONTROL, "</s>": kinds.CONTROL}
    words |= {f"<0x{byte:02X}>": kinds.BYTE for byte in range(256)}
    words |= {f"w{number}": kinds.NORMAL for number in range(len(words), shape.vocabulary)}
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(words))
    writer.add_token_types(list(words.values()))
    writer.add_token_scores([0.0] * len(words))
    write_tensors(
        writer, list(tensors_of(shape)), seed, 100 if shape.routes_by_token else DEVIATION
    )
    return path
