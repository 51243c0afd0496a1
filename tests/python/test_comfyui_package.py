"""ComfyUI's package, as far as it runs without ComfyUI. tests/comfyui has the rest."""

import contextlib
import gc
import logging
import subprocess
import sys
import types
import uuid
import weakref
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import libpager
from tiny_models import Stack, same_bits

PACKAGE = Path(__file__).parents[2] / "integrations/comfyui"
sys.path.append(str(PACKAGE))

from libpager_comfyui import budget, interface, loading, report, self_test, startup  # noqa: E402
from libpager_comfyui.patcher import with_paging  # noqa: E402

CPU = torch.device("cpu")
KEY = "1.weight"


class Patcher:
    """Stands in for ComfyUI's. A patch is a list of numbers, which are added to a parameter."""

    forced_hooks = None

    def __init__(self, model, load_device, patches=(), backup=None):
        self.model, self.load_device, self.patches = model, load_device, dict(patches)
        self.patches_uuid, self.backup = uuid.uuid4(), {} if backup is None else backup
        self.hook_backup, self.object_patches_backup = {}, {}

    def clone(self, patches):
        return type(self)(self.model, self.load_device, patches, self.backup)

    def model_size(self):
        return sum(one.nbytes for one in self.model.parameters())

    def use_ejected(self, skip_and_inject_on_exit_only=False):
        return contextlib.nullcontext()

    def partially_load(self, device_to):
        self.patch_model(device_to)

    def patch_model(self, device_to):
        self.load(device_to)

    def load(self, device_to, full_load=False):
        for key in self.patches:
            self.patch_weight_to_device(key, device_to)
        self.model.to(device_to)

    def patch_weight_to_device(self, key, device_to, return_weight=False):
        path, name = key.split(".")
        layer = getattr(self.model, path)
        patched = getattr(layer, name).to(device_to) + sum(self.patches[key])
        return patched if return_weight else setattr(layer, name, nn.Parameter(patched, False))

    def get_key_patches(self):
        return {key: one.weight for key, one in self.backup.items()}

    def detach(self, unpatch_all=True):
        if unpatch_all:
            self.unpatch_model()

    def unpatch_model(self, device_to=None, unpatch_weights=True):
        assert not (unpatch_weights and self.backup), "it would put unpaged tensors back"

    def apply_hooks(self, hooks, force_apply=False):
        pass

    def unpatch_hooks(self):
        pass


def layers():
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4))).requires_grad_(False)


@pytest.fixture
def base(device, monkeypatch):
    monkeypatch.setenv("PAGER_COMFYUI_BUDGET", '"12MiB" ')  # As cmd.exe may leave it.
    lora = types.SimpleNamespace(calculate_shape=lambda patches, weight, key: weight.shape)
    monkeypatch.setitem(sys.modules, "comfy.lora", lora)
    gc.collect()  # An earlier test's model would keep its budget.
    device = torch.device(device, 0) if device == "cuda" else CPU
    with torch.inference_mode():
        yield with_paging(Patcher)(layers(), device)


def run(patcher):
    patcher.partially_load(patcher.load_device)
    return patcher.model(torch.ones(2, 1024, device=patcher.load_device))


def expected(patcher):
    return run(Patcher(layers(), patcher.load_device, patcher.patches))


def test_clones_take_turns_with_their_patches(base):
    first, second = base.clone({KEY: [0.5]}), base.clone({KEY: [-1], "2.bias": [3]})
    for patcher in (base, first, first, second, base, second):
        assert same_bits(run(patcher), expected(patcher))
        assert 0 < patcher.loaded_size() <= 12 << 20
        assert same_bits(patcher.get_key_patches()[KEY], layers().get_parameter(KEY))


def test_a_patch_is_applied_as_its_weight_is_loaded_and_takes_no_ram(base):
    patched = base.clone({f"{index}.weight": [0.5] for index in range(4)})
    for patcher in (patched, base, patched):
        patcher.partially_load(patcher.load_device)
        assert base.paged_weights.count_patching() == 0
        assert same_bits(run(patcher), expected(patcher))
        assert base.paged_weights.count_patching() == len(patcher.patches)
        assert base.paged_weights.stats()["overlay_bytes"] == 0


@pytest.mark.parametrize("shape", [(1024,), (1024, 1024)], ids=["a LoRA", "a merge"])
def test_a_patch_outlasts_the_file_that_its_tensors_are_mapped_from(base, shape):
    data = torch.ones(shape, device=base.load_device)
    patched = base.clone({KEY: [data]})
    wanted = expected(patched)
    patched.partially_load(patched.load_device)
    data.zero_()
    assert same_bits(run(patched), wanted)
    assert (base.paged_weights.stats()["overlay_bytes"] > 0) == (len(shape) == 2)


@pytest.mark.parametrize("lack", [None, "RAM", "pinned memory"])
def test_a_converted_weight_is_written_only_if_there_is_room(base, monkeypatch, lack):
    monkeypatch.setattr("libpager_comfyui.weights.PagedWeights.is_converted", lambda *_: True)
    if lack == "RAM":
        monkeypatch.setenv("PAGER_HOST_BUDGET", "8MiB")
    elif lack:
        refusal = mock.Mock(side_effect=libpager.OutOfMemoryError("the driver pins no more"))
        monkeypatch.setattr("libpager.torch._settling._write", refusal)
    patched = base.clone({f"{index}.weight": [0.5] for index in range(4)})
    assert same_bits(run(patched), expected(patched))
    assert (base.paged_weights.stats()["overlay_bytes"] > 0) == (lack is None)


def test_unloading_frees_the_device_and_keeps_the_patches(base):
    patched = base.clone({KEY: [0.5]})
    result = run(patched)
    patched.detach()
    assert patched.loaded_size() == 0
    with mock.patch.object(Patcher, "patch_weight_to_device", side_effect=AssertionError):
        assert same_bits(run(patched), result)
    patched.unpatch_model()
    assert same_bits(base.model.get_parameter(KEY).cpu(), layers().get_parameter(KEY))


def test_a_patch_that_fails_leaves_none_behind(base):
    with pytest.raises(TypeError):
        run(base.clone({KEY: [0.5], "2.weight": ["no number"]}))
    assert same_bits(run(base), expected(base))


def test_a_direct_edit_outlasts_a_patch(base):
    run(base)
    base.model.get_parameter(KEY).neg_()
    edited = run(base)
    assert not same_bits(run(base.clone({KEY: [0.5]})), edited)
    assert same_bits(run(base), edited)


def test_a_patcher_that_gets_another_class_still_pages(base):
    class Quantized(Patcher):
        pass

    class Sovereign(Patcher):
        def partially_load(self, device_to):
            return "its own way"

    base.__class__ = Quantized
    assert same_bits(run(base), expected(base))
    assert isinstance(base, Quantized) and base.loaded_size() > 0
    base.__class__ = Sovereign
    assert base.partially_load(base.load_device) == "its own way"


def test_spare_memory_is_counted_and_given_back(base):
    run(base)
    device, held = base.load_device, base.loaded_size()
    spare = budget.spare_on(device)
    assert 4 << 20 <= spare < held
    with budget.nothing_spare():
        assert budget.spare_on(device) == 0
    assert base.partially_unload(CPU, 1e32) >= spare
    assert budget.spare_on(device) == 0
    assert same_bits(run(base), expected(base))
    assert base.paged_weights.stats()["budget_bytes"] == 12 << 20


@pytest.mark.parametrize("host_budget", ["1GiB", "4MiB"])
def test_a_dropped_model_is_freed_with_no_collection(base, monkeypatch, host_budget):
    monkeypatch.setenv("PAGER_HOST_BUDGET", host_budget)
    patcher = type(base)(layers(), base.load_device, {KEY: [1]})
    run(patcher)
    gc.disable()
    try:
        shared = weakref.ref(patcher.paged_weights.budget)
        del patcher
        assert shared() is None
    finally:
        gc.enable()


@torch.no_grad()
def test_only_a_patchers_module_is_loaded_without_copies(tmp_path):
    save_file(Stack(blocks=1).state_dict(), tmp_path / "model.safetensors")
    ours, other = Stack(blocks=1), Stack(blocks=1)
    with_paging(Patcher)(nn.ModuleList([ours]), CPU)
    for module in (ours, other):
        stored = load_file(tmp_path / "model.safetensors")
        loading.load_state_dict(nn.Module.load_state_dict, module, stored)
        is_copy = next(module.parameters()).untyped_storage().resizable()
        assert is_copy == (module is other)


def test_the_self_test_passes_and_can_fail(device):
    self_test.run_self_test(torch.device(device))
    for function, when in {"revert": "a revert", "derive": "a patch"}.items():
        broken = mock.patch(f"libpager.torch.{function}")
        with broken, pytest.raises(startup.Declined, match=when):
            self_test.run_self_test(torch.device(device))


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"shutil:copy": ("src", "dst")}, None),
        ({"shutil:copy": ("dst", "src")}, r"shutil.copy takes \(src, dst, "),
        ({"shutil:clone": ()}, "has no shutil.clone"),
        ({"no_such_module:copy": ()}, "has no no_such_module.copy"),
    ],
)
def test_an_unknown_interface_is_named(functions, message):
    with pytest.raises(startup.Declined, match=message) if message else contextlib.nullcontext():
        interface.require_known(functions)


@pytest.mark.parametrize(
    ("switch", "outcome", "line"),
    [
        ("0", [CPU], "libpager: paging models on cpu"),
        ('"0" ', [CPU], "libpager: paging models on cpu"),
        ("1", [CPU], "libpager: leaving memory to ComfyUI, since PAGER_DISABLE is set"),
        ("", startup.Declined("its self-test\nfailed"), "since its self-test failed"),
        ("", libpager.NoDeviceError("no driver"), "since NoDeviceError: no driver"),
        ("", ModuleNotFoundError(name="libpager"), "has no libpager: install it with that Python"),
    ],
)
def test_dynamic_vram_starts_unless_libpager_does(monkeypatch, caplog, switch, outcome, line):
    control = types.SimpleNamespace(init_devices=lambda devices: list(devices))
    takeover = types.SimpleNamespace(take_over=mock.Mock(side_effect=outcome))
    monkeypatch.setitem(sys.modules, "comfy_aimdo.control", control)
    monkeypatch.setitem(sys.modules, "libpager_comfyui.takeover", takeover)
    monkeypatch.setenv("PAGER_DISABLE", switch)
    monkeypatch.setattr(logging.getLogger(), "filters", [])
    startup.start.cache_clear()
    startup.precede_dynamic_vram()
    with caplog.at_level(logging.INFO):
        answer = control.init_devices(index for index in (0, 1))
        has_started = startup.start()
    assert answer == (False if "paging" in line else [0, 1]) and has_started == ("paging" in line)
    [said] = caplog.messages
    assert said.endswith(line)


def test_the_script_that_runs_first_imports_no_pytorch():
    script = str(PACKAGE / "prestartup_script.py")
    code = f"import runpy, sys; runpy.run_path({script!r}); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-B", "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("moved", "read", "staged", "streamed", "end"),
    [
        (3e9, 0, 3e9, 0, "nothing streams in a step, limited by compute"),
        (5e9, 0, 1e9, 5 << 30, "5.0 GiB streams in a step, limited by compute"),
        (19e9, 1e9, 0, 5 << 20, "5 MiB streams in a step, limited by the link, at 9.50 GB/s"),
        (5e9, 4e9, 4e9, 5 << 30, "limited by the disk or compute, at 2.00 GB/s"),
        (5e9, 0, 4e9, 5 << 30, "by the CPU's copies or compute, at 2.00 GB/s"),
        (9e9, 0, 0, 0, "5.0 GiB streams in a step, limited by compute"),
        (9e9, 0, 0, 20 << 30, "8.0 GiB streams in a step, limited by compute"),
    ],
)
def test_the_line_of_a_model(moved, read, staged, streamed, end):
    before = {"uploaded_bytes": 7, "disk_bytes": 3, "staged_bytes": 1}
    after = {"uploaded_bytes": 7 + moved, "disk_bytes": 3 + read, "staged_bytes": 1 + staged}
    after |= {"device_bytes": 3 << 30, "model_bytes": 8 << 30, "streamed_bytes_per_step": streamed}
    line = report.describe(before, after, seconds=2, link=10e9)
    assert line.startswith("3.0 GiB of 8.0 GiB on the device, ") and line.endswith(end)


def manage(*arguments):
    command = [sys.executable, PACKAGE / "manage.py", *arguments, "--nodes-only"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    "earlier", [pytest.param("link", marks=pytest.mark.linux("symbolic links")), "copy", None]
)
def test_installing_and_removing(tmp_path, earlier):
    nodes = tmp_path / "Comfy UI/custom_nodes"
    nodes.mkdir(parents=True)
    if earlier == "link":
        (nodes / "libpager_nodes").symlink_to(tmp_path / "gone")
    elif earlier == "copy":
        (nodes / "libpager_nodes").mkdir()
    left = ["libpager_nodes.disabled"] * (earlier == "copy")
    for _ in range(2):
        assert manage("install", nodes.parent).returncode == 0
        assert sorted(one.name for one in nodes.iterdir()) == ["libpager-nodes", *left]
    assert (nodes / "libpager-nodes/prestartup_script.py").exists()
    assert manage("remove", nodes.parent).returncode == 0
    assert [one.name for one in nodes.iterdir()] == left
    assert "not installed" in manage("remove", nodes.parent).stderr


@pytest.mark.parametrize("command", ["install", "remove"])
def test_a_folder_that_is_not_ours_is_left_alone(tmp_path, command):
    assert "has no custom_nodes" in manage(command, tmp_path).stderr
    theirs = tmp_path / "custom_nodes/libpager-nodes/notes.txt"
    theirs.parent.mkdir(parents=True)
    theirs.touch()
    assert "not libpager's package" in manage(command, tmp_path).stderr
    assert theirs.exists()


def test_the_package_asks_for_this_version():
    assert f'"libpager=={libpager.__version__}"' in (PACKAGE / "pyproject.toml").read_text()
