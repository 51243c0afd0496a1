"""The Python package and its commands, in an environment that has nothing else."""

import os
import re
import sys
import zipfile

import pytest
from stranger import ROOT, call, check_tools, project_version

SYSTEM_LIBRARY = r"ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so\.\d"


@pytest.fixture
def wheel(build):
    wheels = list(build.glob("libpager-*linux*.whl"))
    if not wheels:
        pytest.skip("tools/test has not built a wheel")
    (only,) = wheels
    return only


def check_install(venv, build, model, *requirement):
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin/python"
    call(sys.executable, "-m", "pip", "--python", python, "install", *requirement)

    version = call(python, "-c", "import libpager; print(libpager.__version__)")
    assert version.strip() == project_version(build)
    plan = f"libpager.plan('{model}', budget='25%', device='host')"
    assert call(python, "-c", f"import libpager; print({plan}.fits)") == "True\n"
    check_tools(venv / "bin", build, model)

    binaries = [*venv.glob("bin/pager*"), *venv.rglob("*.so")]
    needed = re.findall(r"NEEDED +(\S+)", call("objdump", "--private-headers", *binaries))
    assert needed
    assert [name for name in needed if not re.fullmatch(SYSTEM_LIBRARY, name)] == []


def test_the_wheel_has_every_module_and_the_licences(build, wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    modules = {str(path.relative_to(ROOT / "python")) for path in ROOT.glob("python/**/*.py")}
    assert {name for name in names if name.endswith(".py")} == modules
    licences = f"libpager-{project_version(build)}.dist-info/licenses"
    assert {f"{licences}/LICENSE", f"{licences}/THIRD_PARTY_NOTICES"} <= names


def test_one_wheel_serves_every_python_from_3_12(wheel):
    assert ("-abi3-" in wheel.name) == (sys.version_info >= (3, 12))


def test_it_needs_only_glibc_2_28_where_that_compiler_is_installed(build, wheel):
    if not (build / "manylinux").exists():
        pytest.skip("tools/test found no micromamba, and so used the system's compiler")
    assert wheel.name.endswith("-cp312-abi3-manylinux_2_28_x86_64.whl")
    report = " ".join(call(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert int(re.search(r'following platform tag: "manylinux_2_(\d+)', report)[1]) <= 28


def test_the_wheel(build, wheel, model, tmp_path):
    check_install(tmp_path / "venv", build, model, "--no-index", wheel)


slow = pytest.mark.skipif(
    not os.environ.get("PAGER_TEST_FROM_SOURCE"),
    reason="PAGER_TEST_FROM_SOURCE=1 asks for the slow installs, which compile everything",
)
QUICKLY = "--config-settings=setup-args=-Doptimization=0"


@slow
def test_from_git(build, model, tmp_path):
    check_install(tmp_path / "venv", build, model, QUICKLY, f"git+{ROOT.as_uri()}")


@slow
def test_from_a_source_package(build, model, tmp_path):
    call(sys.executable, "-m", "build", "--sdist", "--outdir", tmp_path, ROOT)
    check_install(tmp_path / "venv", build, model, QUICKLY, *tmp_path.glob("*.tar.gz"))
