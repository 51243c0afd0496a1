"""generate() with a static cache runs a token as one graph."""

import contextlib
import warnings

import pytest
import torch

import libpager.torch
from libpager.torch import _generation
from tiny_models import generate, load_paged, load_plain, same_bits, tokens

TOKENS = 12


class Recorder:
    """Stands in for a CUDA graph. A replay runs the captured call on the very same tensors."""

    def __init__(self, model):
        self.model, self.captures, self.replays, self.refusals = model, 0, 0, 0

    @contextlib.contextmanager
    def capture(self, model):
        def forward(**inputs):
            self.inputs = inputs
            self.outputs = type(model).forward(model, **inputs)
            [cache] = filter(_generation._is_cache, inputs.values())
            for layer in cache.layers:  # A capture runs nothing.
                layer.cumulative_length.sub_(1)
            return self.outputs

        self.captures += 1
        model.forward = forward
        yield self
        del model.forward

    def replay(self):
        if self.refusals:
            self.refusals -= 1
            raise libpager.BudgetTooSmallError("refused")
        self.replays += 1
        self.outputs.logits.copy_(type(self.model).forward(self.model, **self.inputs).logits)


@pytest.fixture
def recorded(saved, device, monkeypatch):
    """Loads a model, and gives what counts its graphs. On a GPU those are real."""

    def load(name):
        model = load_paged(saved(name), device, "70%")
        recorder = Recorder(model)
        if device == "cuda":
            plain_capture = _generation.capture

            @contextlib.contextmanager
            def capture(model):
                with plain_capture(model) as graph:
                    yield graph
                recorder.captures += 1

            monkeypatch.setattr(_generation, "capture", capture)
        else:
            monkeypatch.setattr(_generation, "capture", recorder.capture)
            monkeypatch.setattr(_generation, "_counting_waits", lambda: contextlib.nullcontext([]))
            model._valid_auto_compile_criteria = lambda *args: True
            model.get_compiled_call = lambda config: _generation.TokenRunner(model)
        return model, recorder

    return load


def decode(model, **options):
    return generate(
        model, TOKENS, input_ids=tokens(model), cache_implementation="static", **options
    )


@pytest.mark.parametrize(("name", "captures"), [("llama", 1), ("qwen-moe", 1), ("gpt-oss", 0)])
def test_a_step_that_repeats_is_captured(saved, device, recorded, name, captures):
    paged, recorder = recorded(name)
    assert same_bits(decode(paged), decode(load_plain(saved(name), device), disable_compile=True))
    assert recorder.captures == captures


def test_a_new_budget_or_a_refusal_gets_a_new_graph(saved, device, recorded):
    paged, recorder = recorded("llama")

    def lower_once(ids, scores):
        if ids.shape[1] == 10:
            libpager.torch.set_budget(paged, "40%")
        return scores

    # Not the shared model: transformers would remember the cache's length for the next test.
    expected = decode(load_plain(saved("llama"), device), disable_compile=True)
    assert same_bits(decode(paged, logits_processor=[lower_once]), expected)
    assert recorder.captures == 2
    if device == "cpu":
        recorder.refusals = 1
        assert same_bits(decode(paged), expected)
        assert recorder.captures == 4


def test_pytorchs_notice_about_counting_waits_is_no_wait(monkeypatch):
    def set_mode(mode):
        notice = "is a prototype feature and does not yet detect all synchronizing operations"
        if mode == "warn":
            warnings.warn(f"Synchronization debug mode {notice}", stacklevel=1)

    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: 0)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", set_mode)
    with _generation._counting_waits() as waits:
        warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
    assert len(waits) == 1


def test_hooks_hear_of_every_token(recorded):
    paged, recorder = recorded("llama")
    calls = []
    paged.lm_head.register_forward_hook(lambda *args: calls.append(torch.is_tensor(args[2])))
    decode(paged)
    assert (calls, recorder.captures) == ([True] * TOKENS, 0)
