"""Programs that share a pool through pagerd, as real processes on the host device."""

import json
import signal
import subprocess
import sys

import pytest
from daemon import read_line, until

MIB = 1 << 20
# The model takes 8 MiB, and its largest weight a quarter of one.
POOL = 5 * MIB
WORKING_SET = MIB // 4


@pytest.fixture
def whole(site):
    """The budget in which all of the model stays."""
    alone = site.client("alone", PAGER_SOCKET="none")
    return alone.do("open", "step").device_bytes


def running(site, name, *arguments, **variables):
    client = site.client(name, *arguments, **variables)
    client.do("open", "run")
    return client


def budgets(site):
    return {name: client["budget_bytes"] for name, client in site.clients().items()}


def await_budgets(site, **expected):
    until(lambda: budgets(site) == expected)


def test_a_program_takes_memory_from_one_that_sleeps_and_gives_it_back(site, whole):
    pool = whole + MIB // 2
    site.start_daemon(pool)
    chat, image = site.client("chat"), site.client("image")
    for name, client, other in [("chat", chat, "image"), ("image", image, "chat")] * 2:
        if name not in site.clients():
            client.do("open")
        client.do("run")
        site.await_client(name, budget_bytes=whole, device_bytes=whole)
        uploaded = client.do("stop", "step").uploaded_bytes
        assert site.clients().get(other, {"device_bytes": 0})["device_bytes"] <= pool - whole
        assert client.do("step").uploaded_bytes == uploaded
    assert chat.finish() + image.finish() == ""


def test_busy_programs_settle_on_a_split_that_priority_and_limits_change(site):
    site.start_daemon(POOL, idle_after="1min")
    first, second = running(site, "first"), running(site, "second")
    await_budgets(site, first=POOL // 2, second=POOL // 2)
    for _ in range(20):
        assert budgets(site) == {"first": POOL // 2, "second": POOL // 2}
    working_set = site.clients()["first"]["floor_bytes"]
    assert site.control("set", "second", "--priority", 1).returncode == 0
    await_budgets(site, first=working_set, second=POOL - working_set)
    assert site.control("set", second.process.pid, "--limit", "1MiB").returncode == 0
    await_budgets(site, first=POOL - MIB, second=MIB)
    assert site.control("set", "second", "--limit", "none").returncode == 0
    await_budgets(site, first=working_set, second=POOL - working_set)
    assert first.finish() + second.finish() == ""


def test_what_a_lease_holds_is_granted_to_nobody_else(site):
    site.start_daemon(POOL)
    holder = site.client("holder")
    held = holder.do("open", "hold 40").device_bytes
    assert held > 2 * MIB
    taker = running(site, "taker", PAGER_PRIORITY="9")
    until(lambda: budgets(site)["taker"] > MIB)
    assert budgets(site)["taker"] <= POOL - 2 * MIB
    holder.do("drop", "step", "step", "step")
    until(lambda: budgets(site)["taker"] > POOL - MIB)
    assert taker.finish() + holder.finish() == ""


def test_a_pin_or_an_allocation_beyond_a_small_grant_gets_its_room(site):
    site.start_daemon(POOL, idle_after="1min")
    running(site, "greedy", PAGER_PRIORITY="9")
    modest = site.client("modest")
    modest.do("open", "step")
    until(lambda: budgets(site)["modest"] < MIB)
    modest.do("step 20", "step", "step", "step", f"allocate {2 * MIB}")
    until(lambda: 2 * MIB < site.clients()["modest"]["floor_bytes"] < 2 * MIB + 2 * WORKING_SET)
    spare = POOL - site.clients()["modest"]["floor_bytes"]
    assert "other programs need the rest" in modest.ask(f"allocate {spare - WORKING_SET // 2}")
    assert "can have at most 5.00 MiB" in modest.ask(f"allocate {POOL}")
    assert "too small to pin" in modest.ask("step 45")
    modest.do("step")
    assert "no room for a pin" in modest.finish()


def test_a_model_for_whose_largest_weight_there_is_no_room_can_open_later(site):
    site.start_daemon(WORKING_SET * 3 // 2)
    first, second = site.client("first"), site.client("second")
    first.do("open", "step")
    assert "other programs need the rest" in second.ask("open")
    first.finish()
    until(lambda: "first" not in site.clients())
    second.do("open", "step")


def test_release_empties_a_program_until_its_next_step(site, whole):
    site.start_daemon(whole)
    client = running(site, "chat")
    site.await_client("chat", device_bytes=whole)
    client.do("stop")
    assert "is asked to give its memory back" in site.control("release", "chat").stdout
    site.await_client("chat", device_bytes=0, state="idle")
    client.do("run")
    site.await_client("chat", device_bytes=whole)


def test_the_operators_file_sets_terms_that_neither_clients_nor_set_can_raise(site):
    rules = [
        {"name": "chat*", "minimum": "2MiB", "priority": -1},
        {"name": "image", "priority": 3},
        {"user": 4242, "limit": 1},
        {"limit": "4MiB"},
    ]
    site.start_daemon(POOL, idle_after="1min", rules=rules)
    running(site, "chatty", PAGER_PRIORITY="100")
    await_budgets(site, chatty=4 * MIB)
    running(site, "image")
    await_budgets(site, chatty=2 * MIB, image=3 * MIB)
    for flags, words in [
        (["--limit", "5MiB"], "limits 'chatty' to 4"),
        (["--limit", "8"], "give it a unit"),
        (["--priority", 0], "at most -1"),
    ]:
        result = site.control("set", "chatty", *flags)
        assert (result.returncode, words in result.stderr) == (2, True)
    site.await_client("chatty", priority=-1, limit_bytes=4 * MIB)


def test_status_shows_devices_programs_and_models(site):
    site.start_daemon(POOL, idle_after="1min")
    assert site.control("status").stdout == "no clients\n"
    client = running(site, "chat", "2MiB", model=site.model)
    until(lambda: site.clients()["chat"]["link_bytes_per_second"] > 0)
    until(lambda: site.clients()["chat"]["models"][0]["budget_bytes"] == 2 * MIB)
    status = site.status()
    [device], [chat] = status["devices"], status["clients"]
    assert (device["name"], device["pool_bytes"]) == ("host", POOL)
    assert (chat["pid"], chat["budget_bytes"]) == (client.process.pid, 2 * MIB)
    [model] = chat["models"]
    assert str(site.model).endswith(model["name"])
    assert (
        model["resident_bytes"]
        < 2 * MIB
        < model["streamed_bytes_per_step"] + model["resident_bytes"]
    )
    assert f"chat (pid {client.process.pid}): busy" in site.control("status").stdout

    command = [site.build / "tools/pagerctl/pagerctl", "status", "--json", "--watch"]
    with subprocess.Popen(
        command, env=site.environment, stdout=subprocess.PIPE, bufsize=0
    ) as watching:
        seen = [json.loads(read_line(watching.stdout))["clients"][0] for _ in range(2)]
        watching.kill()
    assert seen[1]["uploaded_bytes"] > seen[0]["uploaded_bytes"]


def test_without_a_daemon_a_program_runs_alone_unless_one_is_required(site, whole):
    alone = site.client("alone")
    assert alone.do("open", "step").device_bytes == whole
    assert alone.finish() == ""
    curious = site.client("curious", PAGER_LOG="info", PAGER_SOCKET=f' "{site.folder}/typo" ')
    curious.do("open")
    assert f"no daemon listens at {site.folder}/typo\n" in curious.finish()
    strict = site.client("strict", PAGER_REQUIRE_DAEMON="1")
    assert "PAGER_REQUIRE_DAEMON is set, and: cannot connect" in strict.ask("open")
    result = site.control("status")
    assert (result.returncode, "is pagerd running?" in result.stderr) == (2, True)


def test_clients_find_the_daemon_in_the_runtime_folder(site):
    del site.environment["PAGER_SOCKET"]
    site.environment["XDG_RUNTIME_DIR"] = str(site.folder)
    site.start_daemon(POOL)
    running(site, "chat")
    site.await_client("chat", budget_bytes=POOL)
    site.daemon.send_signal(signal.SIGTERM)
    assert site.daemon.wait() == 0
    assert not (site.folder / "libpager/pagerd.sock").exists()


def test_a_device_that_it_does_not_manage_is_used_alone(site, whole):
    site.start_daemon(POOL, "--device", "cuda:0")
    client = site.client("chat")
    assert client.do("open", "step").device_bytes == whole
    assert "does not manage host" in client.finish()


# It knows nothing of libpager. Each line launches kernels until the next one comes.
UNMODIFIED = """
import ctypes, random, select, sys
cuda = ctypes.CDLL("libcuda.so.1")
Word, Handle = ctypes.c_uint64, ctypes.c_void_p
context, module, kernel, weights, out = Handle(), Handle(), Handle(), Word(), Word()
content = random.randbytes(4 << 20)
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuModuleLoadData(ctypes.byref(module), b".target sm_60") == 0
assert cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"sim_touch") == 0
@ctypes.CFUNCTYPE(None, Handle)
def pause(_):  # As a pager that gives way, between the daemon's grant and the allocation.
    if pauses and pauses.pop():
        print("paused", flush=True)
        sys.stdin.readline()
pauses = []
for line in sys.stdin:
    result = 0
    if line == "pause in the next load\\n":
        pauses = [True, False]
        attach = (Handle * 6).in_dll(ctypes.CDLL(None), "pager_preload_services_1")[4]
        ctypes.CFUNCTYPE(None, Handle, Handle)(attach)(1, pause)
    if line == "load\\n":
        cuda.cuMemAlloc_v2(ctypes.byref(out), Word(8))
        result = cuda.cuMemAlloc_v2(ctypes.byref(weights), Word(len(content)))
        result = result or cuda.cuMemcpyHtoD_v2(weights, content, Word(len(content)))
    if line == "check\\n":
        seen = ctypes.create_string_buffer(len(content))
        result = cuda.cuMemcpyDtoH_v2(seen, weights, Word(len(content))) or seen.raw != content
    total = Word()
    cuda.cuMemGetInfo_v2(None, ctypes.byref(total))
    print(int(result), total.value >> 20, flush=True)
    while line == "run\\n" and not select.select([sys.stdin], [], [], 0.01)[0]:
        values = [weights, Word(len(content)), out, Word(1), Word(0)]
        arguments = (Handle * 5)(*map(ctypes.addressof, values))
        assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None) == 0
"""


def unmodified(site, name, *flags):
    pagerctl = site.build / "tools/pagerctl/pagerctl"
    command = [
        pagerctl,
        "exec",
        "--quiet",
        "--budget",
        "8MiB",
        *flags,
        "--",
        sys.executable,
        "-S",
        "-c",
        UNMODIFIED,
    ]
    return site.start(name, command)


def test_unmodified_programs_take_turns_and_their_total_does_not_jump(site):
    site.start_daemon(6 * MIB)
    programs = {name: unmodified(site, name) for name in ("first", "second")}
    for program in programs.values():
        assert program.ask("load") == "0 8"
    for name, other in [("first", "second"), ("second", "first")] * 2:
        assert programs[name].ask("run") == "0 8"
        site.await_client(name, spilled_bytes=0, device_bytes=4 * MIB + 4096)
        assert site.status()["devices"][0]["device_bytes"] <= 6 * MIB
        assert programs[name].ask("check") == programs[other].ask("check") == "0 8"
    assert [program.finish() for program in programs.values()] == ["", ""]


def test_a_program_that_may_not_spill_keeps_its_memory_and_another_is_refused(site):
    site.start_daemon(6 * MIB)
    first, second = (unmodified(site, name, "--no-spill") for name in ("first", "second"))
    assert first.ask("load") == "0 8"
    assert second.ask("load") == "2 8"
    assert first.ask("check") == "0 8"


def test_an_allocation_asks_again_for_a_grant_that_fell_before_it_was_made(site):
    site.start_daemon(6 * MIB, idle_after="1min")
    program = unmodified(site, "first", "--no-spill")
    assert program.ask("pause in the next load") == "0 8"
    assert program.ask("load") == "paused"
    assert site.control("release", "first").returncode == 0
    until(lambda: site.clients()["first"]["charged_bytes"] < MIB)
    assert program.ask("go on") == program.ask("check") == "0 8"


def test_an_unmodified_program_has_its_own_budget_once_the_daemon_has_ended(site):
    site.start_daemon(3 * MIB)
    program = unmodified(site, "first", "--no-spill")
    assert program.ask("load") == "2 8"
    site.kill_daemon()
    assert "the daemon has gone" in read_line(program.process.stderr)
    assert program.ask("load") == program.ask("check") == "0 8"


def test_a_pager_under_the_shim_is_one_client_and_gives_way(site):
    site.start_daemon(6 * MIB, idle_after="1min")
    pagerctl = site.build / "tools/pagerctl/pagerctl"
    run = [
        pagerctl,
        "run",
        site.model,
        "--budget",
        "100%",
        "--device",
        "cuda",
        "--steps",
        "1000000",
    ]
    paged = site.start(
        "paged", [pagerctl, "exec", "--budget", "8MiB", "--", *run], PAGER_PRIORITY="-1"
    )
    until(lambda: site.clients().get("paged", {}).get("device_bytes", 0) > 3 * MIB)
    taker = unmodified(site, "taker")
    assert (taker.ask("load"), taker.ask("run")) == ("0 8", "0 8")
    site.await_client("taker", spilled_bytes=0)
    assert len(site.status()["clients"]) == 2
    assert paged.process.poll() is None


@pytest.mark.parametrize("device", ["host", "cuda"])
def test_two_stress_runs_in_too_small_a_pool_find_nothing(site, device):
    site.start_daemon(12 * MIB, idle_after="10ms")
    stress = [site.build / "tools/pagerctl/pagerctl", "stress", "--json", "--device", device]
    options = ["--budget", "8MiB", "--operations", "600", "--threads", "2"]
    for run in [site.start(name, [*stress, *options], PAGER_REQUIRE_DAEMON="1") for name in "ab"]:
        output, errors = run.process.communicate()
        assert run.process.returncode == 0, (output, errors)
