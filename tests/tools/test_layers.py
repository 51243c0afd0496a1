"""A folder of the library includes only those before it."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SYSTEM_HEADER = re.compile(
    r"#include <(sys/\w+|linux/\w+|unistd|fcntl|dlfcn|poll|sched|signal|windows|io)\.h>"
)


def layers():
    """In the order in which the manual lists them."""
    manual = (ROOT / "docs/architecture.md").read_text()
    return re.findall(r"^\| `libpager/(\w+)/` \|", manual, re.MULTILINE)


def sources(folder):
    return [
        path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".hpp", ".cc", ".cu")
    ]


def includes(folder):
    return {
        (str(path.relative_to(ROOT)), included)
        for path in sources(folder)
        for included in re.findall(r'#include "(.+)"', path.read_text())
    }


def outside(folder, allowed):
    return sorted(pair for pair in includes(folder) if not pair[1].startswith(tuple(allowed)))


def test_the_manual_lists_every_layer():
    assert sorted(layers()) == sorted(
        path.name for path in (ROOT / "libpager").iterdir() if path.is_dir()
    )


def test_includes_run_one_way():
    allowed = ["pager/"]
    assert outside("include", allowed) == []
    for layer in layers():
        allowed.append(f"libpager/{layer}/")
        assert includes(f"libpager/{layer}")
        assert outside(f"libpager/{layer}", allowed) == []


def test_the_python_package_and_the_plug_in_use_the_c_abi_alone():
    assert outside("integrations/ggml", ["pager/", "integrations/ggml/"]) == []
    assert outside("python/src", ["pager/", "python/src/"]) == []


def test_only_a_systems_own_folder_and_the_shim_call_it():
    callers = {
        path.parent.name for path in sources("libpager") if SYSTEM_HEADER.search(path.read_text())
    }
    assert callers == {"linux", "windows", "preload"}


def test_no_code_asks_which_system_it_is_on():
    folders = ("libpager", "tools", "python/src", "integrations")
    asking = re.compile(r"\b(_WIN32|_WIN64|__linux__|__MINGW32__)\b")
    assert [
        path for one in folders for path in sources(one) if asking.search(path.read_text())
    ] == []


def test_the_python_package_has_no_import_cycle_and_inspects_no_stack():
    files = {
        ".".join(path.relative_to(ROOT / "python").with_suffix("").parts): path.read_text()
        for path in (ROOT / "python").rglob("_[a-z]*.py")
    }

    def imports(text):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom):
                yield from (node.module, *(f"{node.module}.{one.name}" for one in node.names))

    graph = {name: set(imports(text)) & set(files) for name, text in files.items()}
    assert "libpager.torch._storage" in graph["libpager.torch._tensor"]
    graphlib.TopologicalSorter(graph).prepare()  # Which raises at a cycle.
    assert [name for name, text in files.items() if re.search("_getframe|f_back", text)] == []
