"""Small random models, each several times the smallest budget, and ways to run them."""

import torch
import transformers
from torch import nn
from transformers import AutoModelForCausalLM

import libpager.torch
from libpager.torch._content import Resident
from libpager.torch._storage import Paged, content_of

VOCABULARY = 512
BUDGET = "40%"

_DECODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 1024,
    "num_hidden_layers": 8,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
_CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**_DECODER),
    "tied-llama": lambda: transformers.LlamaConfig(**_DECODER, tie_word_embeddings=True),
    "wide-llama": lambda: transformers.LlamaConfig(
        **_DECODER | {"hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 4},
        dtype="bfloat16",
    ),
    "bf16-qwen": lambda: transformers.Qwen2Config(
        **{**_DECODER, "num_hidden_layers": 16}, dtype="bfloat16"
    ),
    "gpt2": lambda: transformers.GPT2Config(
        vocab_size=VOCABULARY, n_embd=256, n_layer=10, n_head=4, bos_token_id=1, eos_token_id=2
    ),
    "mixtral": lambda: transformers.MixtralConfig(
        **{**_DECODER, "intermediate_size": 256}, num_local_experts=4
    ),
    "shared-experts": lambda: transformers.Qwen2MoeConfig(
        **{**_DECODER, "num_hidden_layers": 4},
        moe_intermediate_size=128,
        shared_expert_intermediate_size=256,
        num_experts=16,
        num_experts_per_tok=2,
        mlp_only_layers=[0],
    ),
    "gpt-oss": lambda: transformers.GptOssConfig(
        **{**_DECODER, "num_hidden_layers": 6, "intermediate_size": 128},
        num_local_experts=16,
        num_experts_per_tok=2,
    ),
    "wide-gpt-oss": lambda: transformers.GptOssConfig(
        **{**_DECODER, "num_hidden_layers": 5, "hidden_size": 512, "intermediate_size": 512},
        num_local_experts=16,
        num_experts_per_tok=2,
    ),
    "qwen-moe": lambda: transformers.Qwen3MoeConfig(
        **{**_DECODER, "num_hidden_layers": 4},
        moe_intermediate_size=128,
        num_experts=64,
        num_experts_per_tok=2,
        dtype="bfloat16",
    ),
}


class Block(nn.Module):
    def __init__(self, width, linear):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = linear(width, 2 * width)
        self.down = linear(2 * width, width)
        self.register_buffer("gain", torch.rand(width))

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).relu()) * self.gain


class Stack(nn.Module):
    """A module that no framework knows."""

    def __init__(self, width=512, blocks=12, linear=nn.Linear):
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width, linear) for _ in range(blocks)))

    def forward(self, x):
        return self.blocks(x)

    def inputs(self, device, rows=32):
        gain = self.blocks[0].gain
        values = torch.linspace(-1, 1, rows * len(gain)).sin()
        return values.view(rows, -1).to(device, gain.dtype)

    def run(self, device, rows=32):
        return self(self.inputs(device, rows))


def build(name):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(_CONFIGS[name]())
    # Norms start as ones and biases as zeros, which would hide reading one for another.
    with torch.no_grad():
        for label, parameter in model.named_parameters():
            if parameter.dim() == 1 or label.endswith("_proj_bias"):
                parameter.add_(torch.randn_like(parameter), alpha=0.1)
    return model


def load_plain(folder, device, **kwargs):
    return AutoModelForCausalLM.from_pretrained(folder, **kwargs).to(device)


def load_paged(folder, device, budget=BUDGET, **kwargs):
    return libpager.torch.from_pretrained(
        AutoModelForCausalLM, folder, budget=budget, device=device, **kwargs
    )


def tokens(model, length=5, batch=1):
    return torch.arange(3, 3 + batch * length, device=model.device).view(batch, length)


@torch.no_grad()
def logits(model, length=5):
    return model(tokens(model, length)).logits


def same_bits(left, right):
    def bits(tensor):
        return tensor.detach().clone().reshape(-1).view(torch.uint8)

    alike = left.shape == right.shape and left.dtype == right.dtype
    return alike and torch.equal(bits(left), bits(right))


def same_state(left, right):
    ours, theirs = left.state_dict(), right.state_dict()
    return list(ours) == list(theirs) and all(map(same_bits, ours.values(), theirs.values()))


def twins(device, make=Stack, budget="40%"):
    """A plain module and a paged one, with the same values."""
    modules = []
    for _ in range(2):
        torch.manual_seed(0)
        modules.append(make().to(device))
    return modules[0], libpager.torch.page(modules[1], budget, device)


def resident_weights(module):
    """Those that are in PyTorch's own memory, outside the budget, after a chance to leave it."""
    libpager.torch.stats(module)
    return [
        name
        for name, tensor in module.named_parameters()
        if not isinstance(tensor, Paged) or isinstance(content_of(tensor).backing, Resident)
    ]


def generate(model, new_tokens=6, **inputs):
    """The logits of every step of greedy decoding."""
    output = model.generate(
        **inputs,
        min_new_tokens=new_tokens,
        max_new_tokens=new_tokens,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.stack(output.logits)
