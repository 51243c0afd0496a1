"""What needs no PyTorch."""

import json
import re
import shutil
import struct
import subprocess
import sys
import sysconfig
import threading
import zipfile
from _winapi import CreateJunction
from pathlib import Path

import pytest
from test_binding_on_the_simulated_gpu import ALLOCATING

import libpager
from libpager import _core

ROOT = Path(__file__).parents[2]
PAGERCTL = Path(sysconfig.get_path("scripts"), "pagerctl.exe")
# What every Windows 10 has, and the stable ABI.
EVERYWHERE = re.compile(r"api-ms-win-[\w-]+|advapi32|kernel32|ole32|shell32|python3")


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture
def model(folder):
    path = folder / "вес.safetensors"
    run(sys.executable, ROOT / "tools/lib/generate_model.py", path, "128", "12")
    return path


def imports_of(image):
    """The DLLs in the import table of a 64-bit PE file."""
    [header] = struct.unpack_from("<I", image, 0x3C)
    count, optional_size = struct.unpack_from("<H12xH", image, header + 6)
    table = header + 24 + optional_size
    sections = sorted(struct.iter_unpack("<12xI4xI16x", image[table : table + 40 * count]))

    def in_file(address):
        start, offset = [one for one in sections if one[0] <= address][-1]
        return address - start + offset

    entry = in_file(*struct.unpack_from("<I", image, header + 144))
    while name := struct.unpack_from("<12xI", image, entry)[0]:
        yield image[in_file(name) : image.index(0, in_file(name))].decode().lower()
        entry += 20


def test_it_needs_only_windows_and_the_stable_abi(given):
    path = given("PAGER_TEST_WHEEL")
    assert path.name.endswith("-cp312-abi3-win_amd64.whl")
    with zipfile.ZipFile(path) as wheel:
        names = [name for name in wheel.namelist() if name.endswith((".pyd", ".exe", ".dll"))]
        imports = {Path(name).name: set(imports_of(wheel.read(name))) for name in names}
        [notices] = (wheel.read(name) for name in wheel.namelist() if "NOTICES" in name)
    assert set(imports) == {"_core.pyd", "pagerctl.exe"}
    assert "python3.dll" in imports["_core.pyd"]
    needed = set.union(*imports.values())
    assert [name for name in needed if not EVERYWHERE.fullmatch(name.removesuffix(".dll"))] == []
    assert b"MinGW-w64" in notices and b"winpthreads" in notices


def test_paths_may_have_any_letters(model):
    assert {tensor.path for tensor in libpager.Model(model).tensors} == {str(model)}
    with pytest.raises(FileNotFoundError, match="模型"):
        libpager.Model(model.with_name("absent"))


def test_pagerctl_is_installed(model):
    report = json.loads(run(PAGERCTL, "inspect", model, "--json"))
    assert report["tensor_bytes"] == libpager.Model(model).bytes
    assert "Linux only" in run(PAGERCTL, "exec", "--", "cmd", status=2)


def test_threads_that_had_scopes_can_end():
    seen = []

    def work():
        seen.append(_core.call_scoped(lambda: len(_core.scopes()), (), {}))

    for _ in range(20):
        threads = [threading.Thread(target=work) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert seen == [1] * 160


@pytest.mark.parametrize("way", ["Plain", "Async"])
def test_weights_give_way_before_pytorch_allocates(given, model, folder, monkeypatch, way):
    libraries = shutil.copytree(given("PAGER_TEST_ALLOCATING"), folder / "lib")
    monkeypatch.setenv("PAGER_SIM_GRANULARITY", "4k")
    monkeypatch.setenv("PAGER_SIM_MEMORY", "128k")
    arguments = model, libraries / "runtime.dll", libraries / "user.dll", way
    assert run(sys.executable, "-c", ALLOCATING, *arguments).splitlines() == [
        "cudaMalloc cudaMallocAsync cuMemCreate",
        *("0 16", "0 9", "0 0"),
        "refused 0 of 32",
    ]


def manage(python, *arguments, status=0):
    return run(python, "-s", ROOT / "integrations/comfyui/manage.py", *arguments, status=status)


@pytest.fixture
def portable(folder):
    """Laid out as ComfyUI's, whose Python takes its search path from a file alone."""
    python = folder / "python_embeded"
    (python / "Lib/site-packages/torch").mkdir(parents=True)
    (folder / "ComfyUI/custom_nodes").mkdir(parents=True)
    home = Path(sys.base_prefix)
    needed = ["python.exe", "python3*.dll", "*runtime*.dll", "ucrtbase.dll", "zlib.dll"]
    for pattern in [*needed, "DLLs/*.pyd", "Library/bin/*.dll"]:
        for file in home.glob(pattern):
            shutil.copy(file, python)
    for file in home.glob("Lib/site-packages/wine.pth"):
        shutil.copy(file, python / "Lib/site-packages")
    search = [home / "Lib", ".", Path(pytest.__file__).parents[1], "import site"]
    name = f"python{sysconfig.get_config_var('py_version_nodot')}._pth"
    (python / name).write_text("\n".join(map(str, search)), encoding="utf-8")
    return python / "python.exe"


def test_it_installs_into_a_portable_comfyui(given, portable, model):
    comfyui = portable.parents[1] / "ComfyUI"
    manage(portable, "install", comfyui, "--wheel", given("PAGER_TEST_WHEEL"))
    assert [one.name for one in (comfyui / "custom_nodes").iterdir()] == ["libpager-nodes"]
    code = "import sys, libpager; print(sys.prefix in libpager.__file__, sys.flags.isolated)"
    assert run(portable, "-c", code) == "True 1\n"
    run(portable.parent / "Scripts/pagerctl.exe", "inspect", model)

    manage(portable, "remove", comfyui)
    assert list((comfyui / "custom_nodes").iterdir()) == []
    assert "No module named 'libpager'" in run(portable, "-c", code, status=1)


def test_removing_a_junction_leaves_what_it_points_to(folder):
    package, link = folder / "checkout/libpager_comfyui", folder / "custom_nodes/libpager-nodes"
    package.mkdir(parents=True)
    link.parent.mkdir()
    try:
        CreateJunction(str(package.parent), str(link))
    except OSError as error:
        pytest.skip(f"a junction cannot be made here: {error}")
    manage(sys.executable, "remove", folder, "--nodes-only")
    assert package.exists() and not link.exists()
