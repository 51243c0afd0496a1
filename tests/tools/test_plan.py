import json
import re
from html.parser import HTMLParser

import pytest
from model_files import (
    GIB,
    HOSTILE_NAME,
    KV_BYTES_PER_TOKEN,
    MIB,
    answer,
    blocks,
    has_control_characters,
    pagerctl,
    refusal,
    write_llama,
    write_pipeline,
    write_safetensors,
)

HOST = ["--device=host", "--ram=64GiB"]
GPU = ["--device=cuda", "--ram=64GiB"]


@pytest.fixture
def llama(tmp_path):
    return write_llama(tmp_path / "llama")


@pytest.fixture
def large(tmp_path):
    """About 2 GiB, which is never read."""
    return write_llama(tmp_path / "large", width=4096)


@pytest.mark.parametrize("budget", ["600KiB", "25%", "50%", "90%", "200%"])
def test_planned_bytes_are_those_of_a_run(llama, budget):
    planned = answer("plan", llama, "--budget", budget, *HOST)
    measured = answer("run", llama, "--budget", budget, "--device=host", "--steps=3")
    for key in ["model_bytes", "resident_bytes", "ring_bytes", "streamed_bytes_per_step"]:
        assert planned[key] == measured[key], key


def test_a_budget_alone_plans_for_the_device_that_run_picks(tmp_path):
    model = write_safetensors(tmp_path / "model.safetensors", blocks(width=1024))
    planned = answer("plan", model, "--budget=50%")
    measured = answer("run", model, "--budget=50%", "--steps=3")
    for key in ["resident_bytes", "ring_bytes", "streamed_bytes_per_step"]:
        assert planned[key] == measured[key], key


@pytest.mark.parametrize("name", ["[v2]", "[a,b]", "[]"])
def test_a_name_in_brackets_is_one_model(llama, large, name, monkeypatch):
    expected = answer("plan", llama, "--budget=50%", *HOST)["model_bytes"]
    monkeypatch.chdir(llama.parent)
    llama.rename(name)
    large.rename("v2")
    assert answer("plan", name, "--budget=50%", *HOST)["model_bytes"] == expected


def test_the_minimum_is_the_one_that_run_names(llama):
    planned = answer("plan", llama, "--budget=1KiB", *HOST, status=1)
    minimum = planned["minimum_budget_bytes"]
    assert (planned["fits"], planned["step_seconds"]) == (False, None)
    failed = pagerctl("run", llama, "--budget", minimum - 1, "--device=host", status=1)
    assert f"({minimum} bytes)" in failed.stderr
    assert answer("plan", llama, "--budget", minimum, *HOST)["fits"]
    text = pagerctl("plan", llama, "--budget", minimum - 1, *HOST, status=1).stdout
    assert f"({minimum} bytes)" in text.splitlines()[0]


def test_compute_is_unknown_and_not_zero(large):
    planned = answer("plan", large, "--budget=50%", *GPU)
    assert planned["step_is_lower_bound"]
    assert not planned["complete"]
    assert planned["compute_seconds"] is planned["no_cost_budget_bytes"] is None
    assert planned["unknown"][0].startswith("compute")
    assert planned["step_seconds"] >= planned["streamed_bytes_per_step"] / 25e9
    assert "at least" in pagerctl("plan", large, "--budget=50%", *GPU).stdout.splitlines()[1]


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        (["--compute=1s", "--ram=64GiB"], "compute"),
        (["--compute=1ms", "--ram=64GiB"], "link"),
        (["--compute=1ms", "--ram=1GiB", "--disk=1GB/s"], "disk"),
        (["--compute=1ms", "--ram=1GiB"], "unknown"),
    ],
)
def test_says_what_limits_a_step(large, options, limit):
    planned = answer("plan", large, "--budget=50%", "--device=cuda", *options)
    assert planned["limited_by"] == limit
    assert planned["complete"] == (limit != "unknown")


def test_packing_and_copies_are_reported(large, tmp_path, monkeypatch):
    arguments = ["plan", large, "--budget=50%", "--compute=1ms", "--batch=3", *GPU]
    packed = answer(*arguments)
    assert packed["decoded_bytes_per_step"] > packed["packed_bytes"] > 0
    assert packed["pinned_copy_bytes"] >= packed["streamed_bytes_per_step"] > 0
    assert packed["tokens_per_second"] == pytest.approx(3 / packed["step_seconds"])
    text = pagerctl(*arguments, "--html", tmp_path / "plan.html").stdout
    tokens = f"{packed['tokens_per_second']:.1f} a second"
    for words in [tokens, "unpacked a step", "of pinned copies", "BF16 0.69", "16 times the link"]:
        assert words in text
        assert words in Page(tmp_path / "plan.html").text

    monkeypatch.setenv("PAGER_PACKING", "off")
    raw = answer(*arguments)
    assert raw["packed_bytes"] == raw["pinned_copy_bytes"] == raw["staged_bytes_per_step"] == 0
    assert raw["step_seconds"] > 1.5 * packed["step_seconds"]


def test_only_a_known_step_of_a_dense_language_model_gives_tokens(llama, tmp_path):
    mixture = write_llama(tmp_path / "mixture", experts=4, num_experts=4, num_experts_per_tok=2)
    tower = write_safetensors(tmp_path / "tower" / "vision.safetensors", blocks(2, stem="blocks"))
    assert answer("plan", llama, "--budget=50%", *HOST)["tokens_per_second"] is None
    planned = answer("plan", llama, mixture, tower, "--budget=50%", "--compute=1ms", *HOST)
    known = [one["tokens_per_second"] is not None for one in [*planned["models"], planned]]
    assert known == [True, False, False, False]


def test_names_the_limit_on_this_machines_ram(llama):
    planned = answer("plan", llama, "--device=host")
    assert planned["vram_bytes"] > planned["budget_bytes"] > 0
    assert any("limited by /" in line for line in planned["assumptions"])


@pytest.mark.parametrize(("options", "context"), [([], 4096), (["--context=8k"], 8192)])
def test_a_card_lists_weights_cache_and_overhead(llama, options, context):
    arguments = ["plan", llama, "--vram=8GiB", "--batch=2", "--compute=5ms", *GPU, *options]
    planned = answer(*arguments)
    assert planned["complete"]
    assert planned["kv_cache_bytes"] == KV_BYTES_PER_TOKEN * context * 2
    shares = ["budget_bytes", "kv_cache_bytes", "reserve_bytes", "headroom_bytes"]
    assert sum(planned[key] for key in shares) == 8 * GIB
    text = pagerctl(*arguments).stdout
    for words in [f"(context {context})", "weights ", "KV cache", "reserve", "allows 262144"]:
        assert words in text


def test_a_cache_larger_than_the_card_does_not_fit(llama):
    planned = answer("plan", llama, "--vram=256MiB", "--context=256k", status=1)
    assert (planned["budget_bytes"], planned["kv_cache_bytes"]) == (0, 512 * MIB)


def test_an_auxiliary_model_of_unknown_needs_makes_the_total_incomplete(llama, tmp_path):
    tower = write_safetensors(tmp_path / "tower" / "vision.safetensors", blocks(2, stem="blocks"))
    arguments = ["plan", llama, tower, "--vram=1GiB", "--compute=5ms", *GPU]
    planned = answer(*arguments)
    assert not planned["complete"]
    assert all("vision.safetensors" in line for line in planned["unknown"])
    assert planned["kv_cache_bytes"] is None
    assert planned["devices"][0]["kv_cache_bytes"] == KV_BYTES_PER_TOKEN * 4096
    assert planned["model_bytes"] == sum(model["model_bytes"] for model in planned["models"])
    assert "incomplete" in pagerctl(*arguments).stdout


def test_a_pipeline_runs_in_turn_unless_told_otherwise(tmp_path):
    arguments = ["plan", write_pipeline(tmp_path), "--budget=5MiB", "--compute=1ms,20ms,2ms", *HOST]
    in_turn = answer(*arguments)
    encoder, transformer, _ = in_turn["models"]
    assert in_turn["schedule"] == "in-turn"
    assert (encoder["streamed_bytes_per_step"], transformer["compute_seconds"]) == (0, 0.02)
    assert encoder["first_step_seconds"] > encoder["step_seconds"]
    together = answer(*arguments, "--together")
    assert together["streamed_bytes_per_step"] > in_turn["streamed_bytes_per_step"]
    assert "first step after a switch" in pagerctl(*arguments).stdout


def test_devices_are_listed_or_repeated(large):
    listed = answer("plan", large, "--budget=256MiB, 768MiB", *GPU)
    assert listed == answer("plan", "--budget=256MiB", "--budget", "768MiB", large, *GPU)
    assert [part["device"] for part in listed["models"][0]["parts"]] == [0, 1]


def test_a_mixture_gives_one_token_beside_the_whole_step(tmp_path):
    model = write_llama(tmp_path, experts=16, num_experts=16, num_experts_per_tok=2)
    planned = answer("plan", model, "--budget=50%", *HOST)
    token = planned["models"][0]["one_token"]
    assert 0 < token["streamed_bytes"] <= planned["streamed_bytes_per_step"] / 8
    step, experts = pagerctl("plan", model, "--budget=50%", *HOST).stdout.splitlines()[1:3]
    assert "of a long prompt" in step
    assert re.match(r"experts +\d\d% fit; a token reads", experts)


def test_a_mixture_at_a_stated_miss_rate_gives_tokens_a_second(tmp_path):
    model = write_llama(tmp_path, experts=16, num_experts=16, num_experts_per_tok=2)
    tensors = answer("inspect", model)["tensors"]
    routed = sum(one["bytes"] for one in tensors if ".experts." in one["name"]) / 8

    def tokens(*options):
        given = ["--compute=1ms", "--link=1GB/s", *HOST]
        return answer("plan", model, *given, *options)["tokens_per_second"]

    assert tokens("--budget=50%") is None
    least = answer("plan", model, "--budget=50%", *HOST)["minimum_budget_bytes"]
    assert tokens(f"--budget={least}", "--miss-rate=20%") is None
    expected = 1 / (1e-3 + 0.2 * routed / 1e9)
    assert tokens("--budget=50%", "--miss-rate=20%") == pytest.approx(expected, rel=1e-3)
    assert tokens("--budget=1GiB", "--miss-rate=20%") == pytest.approx(1000)
    assert expected < tokens("--budget=50%", "--miss-rate=20%", "--batch=4") < 4 * expected


def test_a_mixture_that_cannot_be_locked_in_ram_gives_no_tokens_a_second(tmp_path, monkeypatch):
    model = write_llama(tmp_path, 2048, experts=16, num_experts=16, num_experts_per_tok=2)

    def plan(*options):
        return answer("plan", model, "--compute=1ms", "--miss-rate=20%", *GPU, *options)

    assert plan("--budget=70%")["tokens_per_second"] > 0
    short = plan("--budget=70%", "--host-budget=70%")
    assert (short["disk_bytes_per_step"], short["tokens_per_second"]) == (0, None)
    assert plan("--budget=120%", "--host-budget=70%")["tokens_per_second"] == pytest.approx(1000)
    monkeypatch.setenv("PAGER_PINNING_BUDGET", "64MiB")
    assert plan("--budget=70%")["tokens_per_second"] is None


def test_a_context_that_takes_the_card_is_named_as_the_cause(llama):
    def verdict(*options):
        return pagerctl("plan", llama, *GPU, *options, status=1).stdout.splitlines()[0]

    assert "lower --context" in verdict("--vram=1GiB", "--context=64m")
    assert "KV cache" not in verdict("--vram=1MiB")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--miss-rate=0.2"], "like 17%"),
        (["--miss-rate=120%"], "--miss-rate"),
        (["--miss-rate=-5%"], "like 17%"),
        (["--miss-rate=nan%"], "like 17%"),
        (["--link=25Gb/s"], "bits or bytes"),
        (["--link=25"], "needs a unit"),
        (["--disk=fast"], "--disk"),
        (["--budget=7,5GB"], "ambiguous"),
        (["--budget=lots"], "not a size"),
        (["--budget=1g", "--vram=1g"], "excludes"),
        (["--budget=1g", "--reserve=1g"], "excludes"),
        (["--compute=1ms,2ms"], "one for each"),
        (["--context=-1"], "tokens"),
        (["--context=0"], "at least 1"),
        (["--device=tpu"], "not a device"),
        (["--html=/no/such/folder/plan.html"], "cannot write"),
    ],
)
def test_bad_options_are_refused(llama, options, cause):
    assert cause in refusal("plan", llama, *options)


def test_a_config_saved_by_another_editor_reads_the_same(llama):
    clean = answer("plan", llama, "--vram=1GiB", *GPU)
    config = llama / "config.json"
    text = json.dumps(json.loads(config.read_text()), indent=2).replace("\n", "\r\n")
    config.write_bytes(text.encode("utf-8-sig"))
    assert answer("plan", llama, "--vram=1GiB", *GPU) == clean


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(("budget", "status", "charts"), [("50%", 0, 2), ("1KiB", 1, 1)])
def test_the_page_stands_alone(llama, tmp_path, budget, status, charts):
    path = tmp_path / "out" / "plan.html"
    path.parent.mkdir()
    pagerctl("plan", llama, "--budget=1GiB", "--html", path)
    pagerctl("plan", llama, "--budget", budget, "--compute=1ms", "--html", path, status=status)
    page = Page(path)
    assert page.tags.count("svg") == charts
    assert not page.attributes & {"src", "href"}
    assert list(path.parent.iterdir()) == [path]


def test_names_stay_text(tmp_path):
    model = write_safetensors(tmp_path / "<img src=x>\x1b.safetensors", {HOSTILE_NAME: [4096]})
    path = tmp_path / "plan.html"
    text = pagerctl("plan", model, "--vram=1GiB", "--html", path).stdout
    assert "\\x1b[2J" in text
    assert not has_control_characters(text)
    page = Page(path)
    assert not {"script", "img"} & set(page.tags)
    assert '<script>alert("x")</script>' in page.text
    (part,) = answer("plan", model, "--vram=1GiB")["models"][0]["parts"]
    assert part["blocks"][0]["name"] == HOSTILE_NAME
