"""embed.py OUTPUT NAME FILE...: writes C++ in which each NAME points to its FILE and a zero."""

import array
import sys
from pathlib import Path


def definition(name: str, contents: bytes) -> str:
    # As words, since compilers take long over each number, and MSVC takes no long string.
    words = array.array("Q", contents + bytes(8 - len(contents) % 8))
    numbers = "".join(f"{word:#x},\n" for word in words)
    return (
        f"alignas(4096) static const unsigned long long {name}Words[] = {{\n{numbers}}};\n"
        f"const void* const {name} = {name}Words;\n"
    )


if __name__ == "__main__":
    output, *pairs = sys.argv[1:]
    parts = map(definition, pairs[::2], (Path(file).read_bytes() for file in pairs[1::2]))
    Path(output).write_text('#include "libpager/device/kernels.h"\n' + "".join(parts))
