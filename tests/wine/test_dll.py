"""What an installation gives a program in C or C++."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def prefix(windows, tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    install = ["meson", "install", "-C", windows.build, "--no-rebuild", "--quiet"]
    subprocess.run([*install, "--destdir", root], check=True)
    return next(root.rglob("bin")).parent


def tables_of(windows, binary):
    return subprocess.check_output([windows.tool("objdump"), "-p", binary], text=True)


@pytest.mark.parametrize("name", ["libpager.dll", "pagerctl.exe"])
def test_it_needs_only_what_windows_has(windows, prefix, name):
    needed = re.findall(r"DLL Name: (\S+)", tables_of(windows, prefix / "bin" / name).lower(), re.I)
    assert "kernel32.dll" in needed
    others = {one for one in needed if not one.startswith("api-ms-win-")}
    assert others <= {"advapi32.dll", "kernel32.dll", "shell32.dll"}


def test_the_dll_exports_the_headers_calls_alone(windows, prefix):
    headers = "".join(path.read_text() for path in (prefix / "include/pager").glob("*.h"))
    declared = set(re.findall(r"^PAGER_API [^(]*?(\w+)\(", headers, re.MULTILINE))
    table = tables_of(windows, prefix / "bin/libpager.dll").split("[Ordinal/Name Pointer] Table")[1]
    exported = re.findall(r"^\s*\[.* (\S+)$", table.split("\n\n")[0], re.MULTILINE)
    assert "pager_pin" in declared
    assert set(exported) == declared


def test_a_cmake_project_links_it_and_pages_a_model(windows, prefix, model, tmp_path):
    source = shutil.copytree(ROOT / "tests/release/consumer", tmp_path / "consumer")
    shutil.copy(ROOT / "examples/walk.c", source)
    options = {
        "SYSTEM_NAME": "Windows",
        "C_COMPILER": windows.tool("gcc"),
        "CXX_COMPILER": windows.tool("g++"),
        "EXE_LINKER_FLAGS": "-static",
        "PREFIX_PATH": prefix,
    }
    defines = [f"-DCMAKE_{name}={value}" for name, value in options.items()]
    out = tmp_path / "out"
    subprocess.run(["cmake", "-S", source, "-B", out, "-GNinja", *defines], check=True)
    subprocess.run(["cmake", "--build", out], check=True)
    path = model.rename(tmp_path / "model.safetensors")
    done = windows.run(out / "from_c.exe", path, WINEPATH=windows.path(prefix / "bin"))
    assert "bytes of weights ran in" in done.stdout
    windows.run(out / "from_cpp.exe", path, WINEPATH=windows.path(prefix / "bin"))
