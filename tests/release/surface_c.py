"""What compiled programs rely on, as one line for each fact."""

import re

from stranger import ROOT, call

INCLUDES = '#include <stdio.h>\n#include "pager/alloc.h"\n#include "pager/experts.h"\n'


def symbols(build):
    for path in "libpager/libpager.so", "libpager/preload/libpager-preload.so":
        for name in re.findall(r" [^A] (\S+)", call("nm", "-D", "--defined-only", build / path)):
            yield f"symbol {path.split('/')[-1]} {name}"


def headers():
    text = "".join(path.read_text() for path in ROOT.glob("include/pager/*.h"))
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def signatures():
    """Without the names of parameters, which are free to change."""
    for kind, start in [("function", "PAGER_API"), ("callback", r"typedef(?= \w+ \(\*)")]:
        for declaration in re.findall(rf"^{start} ([^;]+);", headers(), re.MULTILINE):
            yield f"{kind} " + re.sub(r" \w+(?=[,)])", "", " ".join(declaration.split()))


def numbers():
    """Each as a description, and the C expression for its value."""
    text = headers()
    for name in re.findall(r"^(?:#define|  ) ?(PAGER_(?!API)\w+) +\S", text, re.MULTILINE):
        yield f"constant {name} is", name
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", text, re.DOTALL):
        if "struct_size" not in body:  # The others may grow.
            yield f"struct {name} has size", f"sizeof({name})"
        for declaration in body.split(";")[:-1]:
            kind, field = re.fullmatch(r"\s*(.+) (\w+)", declaration).groups()
            yield f"field {name}.{field} is {kind} at", f"offsetof({name}, {field})"


def layouts(folder):
    lines = (f'printf("{what} %lld\\n", (long long)({value}));\n' for what, value in numbers())
    (folder / "layouts.c").write_text(f"{INCLUDES}int main(void) {{\n{''.join(lines)}}}\n")
    call("cc", f"-I{ROOT}/include", "layouts.c", "-o", "layouts", cwd=folder)
    return call(folder / "layouts").splitlines()
