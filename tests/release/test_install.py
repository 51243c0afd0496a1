"""`meson install`, and C and C++ programs that use libpager from outside the checkout."""

import json
import os
import re
import shlex
import shutil

import pytest
from stranger import ROOT, call, check_tools, project_version


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """Not where it was installed."""
    folder = tmp_path_factory.mktemp("install")
    call("meson", "install", "-C", build, "--no-rebuild", "--destdir", folder / "staged")
    (pagerctl,) = folder.rglob("pagerctl")
    return pagerctl.parents[1].rename(folder / "moved")


@pytest.fixture
def consumer(tmp_path):
    folder = shutil.copytree(ROOT / "tests/release/consumer", tmp_path / "consumer")
    shutil.copy(ROOT / "examples/walk.c", folder)
    return folder


def check_programs(folder, model):
    assert "bytes of weights ran in" in call(folder / "from_c", model, "8MiB")
    assert call(folder / "from_cpp", model) == "62 tensors are right\n"


def test_what_is_installed(build, prefix):
    version = project_version(build)
    soname = f"libpager.so.{version.split('.')[0]}"
    assert {path.name for path in prefix.rglob("*") if not path.is_dir()} == {
        *["pagerctl", "pagerd", "pagerd.service", "libpager-preload.so"],
        *[
            "libpager.so",
            soname,
            f"libpager.so.{version}",
        ],
        *["alloc.h", "experts.h", "pager.h", "pager.hpp"],
        *["libpager.pc", "libpager-config.cmake", "libpager-config-version.cmake"],
        *["LICENSE", "THIRD_PARTY_NOTICES"],
    }
    (library,) = prefix.rglob("libpager.so")
    dynamic = call("readelf", "--dynamic", library, LC_ALL="C")
    assert f"soname: [{soname}]" in dynamic
    assert "PATH)" not in dynamic


def test_what_is_installed_is_optimized_like_the_library(build):
    """The linker takes a program's own copies of templates, such as strings, for all its code."""
    targets = json.loads((build / "meson-info/intro-targets.json").read_text())

    def levels(target):
        flags = [flag for part in target["target_sources"] for flag in part.get("parameters", [])]
        return {flag for flag in flags if flag.startswith("-O")}

    (expected,) = (levels(target) for target in targets if target["name"] == "pager-base")
    others = {t["name"] for t in targets if t["installed"] and levels(t) - expected}
    assert others <= {"pagerd"}  # It only waits for messages.


def test_the_library_exports_what_the_headers_declare_and_no_more(prefix):
    headers = "".join(path.read_text() for path in prefix.rglob("*.h"))
    declared = set(re.findall(r"^PAGER_API [^(]*?(\w+)\(", headers, re.MULTILINE))
    (library,) = prefix.rglob("libpager.so")
    exported = re.findall(r" [^A] (\w+)", call("nm", "--dynamic", "--defined-only", library))
    assert set(exported) == declared


def test_the_tools(build, prefix, model):
    check_tools(prefix / "bin", build, model)


def test_pkg_config(build, prefix, consumer, model):
    (file,) = prefix.rglob("libpager.pc")

    def ask(*question):
        return shlex.split(call("pkg-config", *question, "libpager", PKG_CONFIG_PATH=file.parent))

    assert ask("--modversion") == [project_version(build)]
    flags = [*ask("--cflags", "--libs"), f"-Wl,-rpath,{ask('--variable=libdir')[0]}"]
    call("cc", "walk.c", "-o", "from_c", *flags, cwd=consumer)
    call("c++", "-std=c++20", "main.cc", "-o", "from_cpp", *flags, cwd=consumer)
    check_programs(consumer, model)


def test_cmake(build, prefix, consumer, model):
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWANTED={project_version(build)}"]
    call("cmake", "-GNinja", "-Bout", *settings, cwd=consumer)
    call("cmake", "--build", "out", cwd=consumer)
    check_programs(consumer / "out", model)


def test_a_meson_subproject(consumer, model):
    (consumer / "subprojects").mkdir()
    (consumer / "subprojects/libpager").symlink_to(ROOT)
    call("meson", "setup", "out", "--wrap-mode=forcefallback", "-Ddebug=false", cwd=consumer)
    steps = call("ninja", "-Cout", "-tcommands", cwd=consumer)
    assert "libpager.so" in steps
    assert "pagerctl" not in steps
    if os.environ.get("PAGER_TEST_FROM_SOURCE"):
        call("ninja", "-Cout", cwd=consumer)
        check_programs(consumer / "out", model)
