"""The tools on each kind of machine, and `pagerctl doctor`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROCM_BUGS = ["leaks", "leaks_while_reserved", "fresh_mappings"]
HARMLESS_ROCM_BUGS = ["fragile_ranges", "mixed_sizes", "incoherent_aliases"]
MACHINES = [
    *((profile, "cuda", "aliased") for profile in ("v100", "turing", "gb10", "no_kernels")),
    ("eight", "cuda:7", "aliased"),
    ("vgpu", "cuda", "plain"),
    ("geforce", "cuda", "aliased"),
    ("wsl", "cuda", "aliased"),
    ("wddm", "cuda", "aliased"),
    ("rocm_wddm", "hip", "plain"),
    ("rocm", "hip", "plain"),
    ("strix_halo", "hip", "plain"),
    ("rocm_quick_unmap", "hip", "unaliased"),
    ("rocm_6_0", "hip", "plain"),
    *((f"rocm_{bug}", "hip", "plain") for bug in ROCM_BUGS),
    *((f"rocm_{bug}", "hip", "unaliased") for bug in HARMLESS_ROCM_BUGS),
]


def report_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def doctor(run, tmp_path):
    def call(**variables):
        report = report_of(run("doctor", "--json", "--folder", tmp_path, **variables))
        assert [backend["name"] for backend in report["backends"]] == ["cuda", "hip", "host"]
        assert list(tmp_path.iterdir()) == []
        return report | {backend["name"]: backend for backend in report["backends"]}

    return call


@pytest.mark.parametrize(("profile", "device", "path"), MACHINES)
def test_stress_passes(run, profile, device, path):
    arguments = ("stress", "--device", device, "--operations", 1500, "--models", 2, "--json")
    report = report_of(run(*arguments, gpus=8, PAGER_SIM_PROFILE=profile))
    assert report["memory_path"] == path
    assert report["reads"] > 0 == report["mismatches"]


@pytest.mark.parametrize("profile", ["geforce", "wsl", "wddm", "rocm", "strix_halo"])
def test_stress_passes_with_an_automatic_budget(run, profile):
    arguments = ("stress", "--budget=auto", "--operations=1000", "--models=2", "--json")
    device = next(device for name, device, _ in MACHINES if name == profile)
    machine = {"PAGER_SIM_PROFILE": profile, "PAGER_SIM_MEMORY": "8MiB"}
    report = report_of(run(*arguments, "--device", device, **machine))
    assert 2 << 20 < report["budget_bytes"] < 7 << 20
    assert report["uploaded_bytes"] > 6 * report["budget_bytes"]


def test_stress_refuses_a_budget_that_the_card_does_not_have(run):
    result = run("stress", "--budget=1GiB", PAGER_SIM_MEMORY="128MiB")
    assert result.returncode != 0
    assert "is more than the 128 MiB of cuda:0: try --budget auto" in result.stderr


@pytest.mark.parametrize(
    ("variables", "copied_back"),
    [
        ({"PAGER_SIM_PROFILE": "v100"}, False),
        ({"PAGER_SIM_PROFILE": "no_kernels"}, True),
        ({"PAGER_KERNELS": "0"}, True),
    ],
)
def test_bytes_are_copied_back_where_the_kernel_cannot_run(
    run, small_model, variables, copied_back
):
    report = report_of(run("run", small_model, "--budget", "50%", "--json", **variables))
    assert (report["copied_back"], report["mismatches"]) == (copied_back, 0)


def test_copying_back_catches_wrong_bytes(run):
    arguments = ("stress", "--device=host", "--misuse=early-unpin", "--operations=300", "--json")
    result = run(*arguments, PAGER_KERNELS="0")
    assert result.returncode == 1
    assert json.loads(result.stdout)["mismatches"] > 0


@pytest.mark.parametrize("path", ["unaliased", "plain"])
def test_the_planner_agrees_with_a_run_on_each_path(run, small_model, path):
    arguments = (small_model, "--budget", "40%", "--device", "host", "--json")
    planned, ran = (
        report_of(run(one, *arguments, PAGER_MEMORY_PATH=path)) for one in ("plan", "run")
    )
    assert ran["memory_path"] == path
    for key in ("resident_bytes", "ring_bytes"):
        assert planned[key] == ran[key] > 0


def test_a_plan_for_a_radeon_is_of_the_path_that_it_takes(run, small_model):
    arguments = ("plan", small_model, "--budget", "64MiB", "--device", "hip", "--json")
    assert "It takes the plain memory path." in report_of(run(*arguments))["assumptions"]


def test_doctor_with_no_gpu(doctor, run, tmp_path):
    report = doctor(gpus=0)
    assert [backend["available"] for backend in report["backends"]] == [False, False, True]
    assert "CUDA_ERROR_NO_DEVICE" in report["cuda"]["reason"]
    assert "hipErrorNoDevice" in report["hip"]["reason"]
    assert report["disk_bytes_per_second"] > 0
    assert 0 < report["pinning_budget_bytes"] < report["available_ram_bytes"] <= report["ram_bytes"]
    assert report["advice"][0].startswith("No GPU is usable")
    text = run("doctor", "--folder", tmp_path, gpus=0)
    assert (text.returncode, text.stdout.split()[:2]) == (0, ["cuda", "unavailable:"])


def test_doctor_gives_each_path_with_its_reason_and_what_to_change(doctor):
    report = doctor(PAGER_SIM_PROFILE="rocm_fresh_mappings")
    (device,) = report["hip"]["devices"]
    assert (report["hip"]["version"], device["memory_path"]) == ("7.1", "plain")
    assert device["wddm"] is None
    assert "lost what was written" in device["memory_path_reason"]
    assert device["link_bytes_per_second"] > 0 and device["runs_kernels"]
    assert any(line.startswith("hip:0: weights move whole") for line in report["advice"])


def test_doctor_gives_all_that_is_needed_of_a_gpu_under_wddm(doctor, run, build, tmp_path):
    report = doctor(PAGER_SIM_PROFILE="wddm")
    assert Path(report["cuda"]["library"]).samefile(build / "tests/sim/libcuda.so.1")
    found = report["cuda"]["devices"][0]["wddm"]
    assert 10 << 30 < found["video_memory"]["budget_bytes"] < found["driver_free_bytes"]
    assert (found["margin_bytes"], found["hardware_scheduling"]) == (512 << 20, False)
    assert report["pinning_budget_bytes"] <= found["pinning_cap_bytes"] <= 0.4 * report["ram_bytes"]
    assert len(found["mapping"]) == 4 and min(found["mapping"].values()) > 0
    text = run("doctor", "--folder=/proc", PAGER_SIM_PROFILE="wddm").stdout
    for words in "WDDM", "video memory budget", "margin 512 MiB", "pinning cap", "unmap", "libcuda":
        assert words in text


def test_doctor_names_cards_by_uuid_whatever_is_visible(doctor):
    report = doctor(gpus=8, PAGER_SIM_PROFILE="eight", CUDA_VISIBLE_DEVICES="5,2")
    seen = [
        (one["name"], one["uuid"][:8], one["total_bytes"] >> 30)
        for one in report["cuda"]["devices"]
    ]
    assert seen == [("cuda:0", "GPU-a5a5", 13), ("cuda:1", "GPU-a2a2", 10)]
    assert any("CUDA_VISIBLE_DEVICES is '5,2'" in line for line in report["advice"])


def test_doctor_reports_a_device_that_is_unusable_and_a_folder_that_is_read_only(run):
    arguments = ("doctor", "--json", "--folder", "/proc")
    report = report_of(run(*arguments, PAGER_SIM_PROFILE="vgpu", PAGER_MEMORY_PATH="aliased"))
    cuda = report["backends"][0]
    assert not cuda["available"] and "no virtual memory" in cuda["devices"][0]["reason"]
    assert report["disk_bytes_per_second"] is None
    assert run("doctor", "--folder", "/no/such/folder").returncode == 2


def real_hip_runtimes():
    folders = [Path("/usr/lib") / f"{os.uname().machine}-linux-gnu"]
    folders += map(Path, filter(None, os.environ.get("PAGER_TEST_HIP_RUNTIMES", "").split(":")))
    return [path for folder in folders for path in folder.glob("libamdhip64.so.[0-9]")]


@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this machine has an AMD card")
@pytest.mark.parametrize("library", real_hip_runtimes() or [None], ids=str)
def test_a_real_hip_runtime_with_no_card_is_unavailable(doctor, run, library):
    if library is None:
        pytest.skip("no HIP runtime is installed, or named in PAGER_TEST_HIP_RUNTIMES")
    variables = {"LD_LIBRARY_PATH": str(library.parent)}
    hip = doctor(**variables)["hip"]
    assert not hip["available"] and hip["reason"].startswith("hipInit failed with hipError")
    result = run("stress", "--device", "hip", **variables)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)


def test_the_runtime_that_the_process_has_is_preferred(build, tmp_path):
    older = tmp_path / "bundled.so"
    runtime = (build / "tests/hip/libamdhip64.so.7").read_bytes()
    older.write_bytes(runtime.replace(b"libamdhip64.so.7", b"libamdhip64.so.6"))
    program = """
import ctypes, sys, libpager
for path in sys.argv[1:]:
    ctypes.CDLL(path)
print(libpager.Pager(1).device, "libamdhip64" in open("/proc/self/maps").read())
"""
    environment = os.environ | {"LD_LIBRARY_PATH": f"{build}/tests/sim:{build}/tests/hip"}
    for loaded, expected in (([], "cuda:0 False\n"), ([older], "hip:0 False\n")):
        command = [sys.executable, "-c", program, *loaded]
        assert subprocess.check_output(command, env=environment, text=True) == expected


def test_a_default_pager_finds_an_amd_card_whose_runtime_is_not_loaded_yet(run, build, tmp_path):
    script = """
import ctypes, sys
library, pager = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
library.pager_device.restype = ctypes.c_char_p
assert library.pager_get_default(0, ctypes.byref(pager)) == 0
print(library.pager_device(pager).decode())
"""
    # NVIDIA's driver finds no card, except for the stand-in HIP runtime, which runs on it.
    source = f"""#include <dlfcn.h>
#include <string.h>
int cuGetProcAddress(const char* name, void** found, int version, long flags) {{
  Dl_info caller;
  dladdr(__builtin_return_address(0), &caller);
  if (!strstr(caller.dli_fname, "amdhip")) return 100;
  void* simulated = dlopen("{build}/tests/sim/libcuda.so.1", RTLD_NOW);
  return ((__typeof__(&cuGetProcAddress))dlsym(simulated, __func__))(name, found, version, flags);
}}"""
    compiler = [
        "cc",
        "-D_GNU_SOURCE",
        "-shared",
        "-fPIC",
        "-xc",
        "-",
        "-o",
        tmp_path / "libcuda.so.1",
    ]
    subprocess.run(compiler, input=source, text=True, check=True)
    path = f"{tmp_path}:{build}/tests/hip"
    result = run(
        "-c", script, build / "libpager/libpager.so", program=sys.executable, LD_LIBRARY_PATH=path
    )
    assert result.stdout == "hip:0\n", result.stderr
