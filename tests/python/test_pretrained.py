"""Real weights from Hugging Face generate the plain model's logits in a fraction of their size."""

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

import libpager.torch
from tiny_models import generate, same_bits

pytestmark = pytest.mark.filterwarnings("error:.*private RAM")


def download(name):
    files = ["*.json", "*.model", "merges.txt", "model.safetensors"]
    try:
        snapshot_download(name, allow_patterns=files, ignore_patterns="*/*")
    except Exception as error:  # The hub's client raises many unrelated types.
        pytest.skip(f"cannot download {name}: {type(error).__name__}")


def check(cls, name, budget, device, inputs, **options):
    inputs = {key: tensor.to(device) for key, tensor in inputs.items()} | options
    expected = generate(cls.from_pretrained(name).to(device), 4, **inputs)
    paged = libpager.torch.from_pretrained(cls, name, budget=budget, device=device)
    assert same_bits(generate(paged, 4, **inputs), expected)
    stats = libpager.torch.stats(paged)
    share = int(budget.rstrip("%")) / 100
    assert stats["peak_device_bytes"] <= stats["budget_bytes"] <= share * stats["model_bytes"]


@pytest.mark.parametrize(
    ("cls", "name", "budget"),
    [
        ("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", "50%"),
        ("AutoModelForCausalLM", "openai-community/gpt2", "50%"),
        ("AutoModelForSeq2SeqLM", "google/flan-t5-base", "25%"),
        ("AutoModelForSeq2SeqLM", "google/flan-t5-small", "50%"),
    ],
)
def test_text(device, cls, name, budget):
    download(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer("The capital of France is", return_tensors="pt")
    check(getattr(transformers, cls), name, budget, device, inputs)


def test_speech(device):
    download("openai/whisper-small")
    features = torch.randn(1, 80, 3000, generator=torch.Generator().manual_seed(0))
    cls = transformers.AutoModelForSpeechSeq2Seq
    # To find the language, it would run the encoder twice.
    check(cls, "openai/whisper-small", "25%", device, {"input_features": features}, language="en")


@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
@torch.no_grad()
def test_images(device, name):
    download(name)
    cls, images = transformers.AutoModelForImageClassification, torch.randn(1, 3, 224, 224)
    paged = libpager.torch.from_pretrained(cls, name, budget="25%", device=device)
    plain = cls.from_pretrained(name).to(device)
    assert same_bits(paged(images.to(device)).logits, plain(images.to(device)).logits)
