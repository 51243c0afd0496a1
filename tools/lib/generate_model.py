"""Writes a safetensors file with the layout of a small transformer and random bytes."""

import json
import math
import random
import sys
from pathlib import Path


def write_model(path: Path, width: int = 1024, blocks: int = 12) -> None:
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens.weight": (8 * width, width)}
    for block in range(blocks):
        for name, shape in {
            "input_layernorm": (width,),
            "self_attn.qkv_proj": (3 * width, width),
            "self_attn.o_proj": (width, width),
            "mlp.up_proj": (3 * width, width),
            "mlp.down_proj": (width, 3 * width),
        }.items():
            shapes[f"model.layers.{block}.{name}.weight"] = shape
    shapes["lm_head.weight"] = (8 * width, width)

    header, end = {}, 0
    for name, shape in shapes.items():
        begin, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    generator = random.Random(0)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for shape in shapes.values():
            file.write(generator.randbytes(2 * math.prod(shape)))


if __name__ == "__main__":
    write_model(Path(sys.argv[1]), *map(int, sys.argv[2:]))
