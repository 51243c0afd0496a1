"""Networks of published shapes, with random weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn
from torch.nn import functional

LLAMA: dict[str, Any] = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": False,
}
FLUX: dict[str, Any] = {"num_layers": 19, "num_single_layers": 38, "guidance_embeds": True}
FLUX_TEXT_TOKENS = 512
ROUGHNESS = 0.27  # packing/sizes.py checks it against pretrained weights.
HEAD = 128
H3_BLOCKS, H3_WIDTH, H3_HEADS, H3_HIDDEN = 50, 5376, 56, 14336
ENCODER_BLOCKS, DECODER_BLOCKS = 20, 32


def size_of(*modules: nn.Module) -> int:
    return sum(parameter.nbytes for module in modules for parameter in module.parameters())


def randomized(module: nn.Module) -> Any:
    """Gives a module on the meta device the same weights on the GPU every time."""
    torch.manual_seed(0)
    for name, tensor in module.to_empty(device="cuda").named_parameters():
        if tensor.dtype == torch.int8:
            tensor.random_(-127, 128)
        elif name.endswith("scale"):
            tensor.uniform_(1e-4, 2e-4)
        else:
            tensor.normal_(
                1 if "norm" in name and name.endswith("weight") and tensor.dim() == 1 else 0, 0.01
            )
    return module


def roughen(weight: torch.Tensor) -> None:
    """Gives rows and columns scales of their own. Plain normal weights pack unfairly well."""
    for shape in ((weight.shape[0], 1), (1, weight.shape[1])):
        weight.data.mul_((ROUGHNESS * torch.randn(shape, device=weight.device)).exp())


def to_fp8(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """With one scale for the tensor."""
    scale = weight.abs().amax().float() / torch.finfo(torch.float8_e4m3fn).max
    return (weight.float() / scale).to(torch.float8_e4m3fn), scale


class Fp8Linear(nn.Module):
    """For a batch of one."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.weight_scale = (nn.Parameter(x, False) for x in to_fp8(linear.weight))
        self.input_scale = torch.ones((), device="cuda")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.view(-1, x.shape[-1]).to(torch.float8_e4m3fn)
        scales = self.input_scale, self.weight_scale
        return torch._scaled_mm(rows, self.weight.t(), *scales, out_dtype=x.dtype)[None]


def with_fp8_layers(model: Any) -> Any:
    """As in published checkpoints, a Llama's embedding and output layer stay in bf16."""
    for parent in list(model.model.layers.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, Fp8Linear(child))
    return model


def llama(seed: int, device: str = "cuda") -> Any:
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(seed)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(LlamaConfig(**LLAMA), dtype=torch.bfloat16).eval()
    for weight in model.parameters():
        if weight.dim() == 2:
            roughen(weight)
    # Building on the GPU rounds this table differently from loading, which computes it on the CPU.
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config).cuda()
    return model


def save_unless_there(model: Any, folder: Path) -> None:
    if not (folder / "config.json").exists():
        model.save_pretrained(folder, max_shard_size="5GB")


def write_llama(folder: Path) -> Path:
    """Unless it is there."""
    if not (folder / "config.json").exists():
        save_unless_there(llama(seed=1), folder)
    return folder


def write_randomized(make: Callable[[], nn.Module], file: Path) -> Path:
    """Unless it is there."""
    if not file.exists():
        safetensors.torch.save_file(randomized(make()).state_dict(), file)
    return file


def sdxl() -> Any:
    """In float16, without its first text encoder."""
    import diffusers
    from transformers import CLIPTextConfig, CLIPTextModelWithProjection

    torch.manual_seed(0)
    with torch.device("cuda"):
        unet = diffusers.UNet2DConditionModel(
            sample_size=128,
            block_out_channels=(320, 640, 1280),
            down_block_types=("DownBlock2D", *["CrossAttnDownBlock2D"] * 2),
            up_block_types=(*["CrossAttnUpBlock2D"] * 2, "UpBlock2D"),
            transformer_layers_per_block=(1, 2, 10),
            attention_head_dim=(5, 10, 20),
            cross_attention_dim=2048,
            use_linear_projection=True,
            addition_embed_type="text_time",
            addition_time_embed_dim=256,
            projection_class_embeddings_input_dim=2816,
        )
        vae = diffusers.AutoencoderKL(
            block_out_channels=(128, 256, 512, 512),
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            layers_per_block=2,
        )
        sizes = {"hidden_size": 1280, "intermediate_size": 5120, "projection_dim": 1280}
        text = CLIPTextConfig(**sizes, num_hidden_layers=32, num_attention_heads=20)
        encoder = CLIPTextModelWithProjection(text)
    scheduler = diffusers.EulerDiscreteScheduler(steps_offset=1)
    pipeline = diffusers.StableDiffusionXLPipeline(vae, None, encoder, None, None, unet, scheduler)
    return pipeline.to(torch.float16)


def flux() -> Any:
    from diffusers import FluxTransformer2DModel

    with torch.device("meta"):
        return FluxTransformer2DModel(**FLUX).bfloat16().eval()


def flux_step(model: Any, tokens: int) -> torch.Tensor:
    def values(*shape: int) -> torch.Tensor:
        return torch.arange(torch.Size(shape).numel(), device="cuda").sin().view(shape).bfloat16()

    output: torch.Tensor = model(
        hidden_states=values(1, tokens, 64),
        encoder_hidden_states=values(1, FLUX_TEXT_TOKENS, 4096),
        pooled_projections=values(1, 768),
        timestep=values(1) + 0.5,
        guidance=values(1) + 3.5,
        img_ids=values(tokens, 3),
        txt_ids=values(FLUX_TEXT_TOKENS, 3),
    ).sample
    return output


class Int8Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, inputs, dtype=torch.int8), False)
        self.weight_scale = nn.Parameter(torch.empty(outputs, 1), False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scale = x.abs().amax(-1, keepdim=True) / 127
        product = torch._int_mm((x / scale).round().to(torch.int8), self.weight.t())
        return (product * self.weight_scale.t()).to(x.dtype) * scale


class Block(nn.Module):
    """The large tensors of a transformer's block."""

    def __init__(
        self, linear: Callable[[int, int], nn.Module], width: int, heads: int, hidden: int
    ) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.RMSNorm(width, dtype=torch.bfloat16)
        self.qkv_proj = linear(width, 3 * heads * HEAD)
        self.out_proj = linear(heads * HEAD, width)
        self.norm2 = nn.RMSNorm(width, dtype=torch.bfloat16)
        self.fc1 = linear(width, 2 * hidden)
        self.fc2 = linear(hidden, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.qkv_proj(self.norm1(x)).view(1, -1, 3, self.heads, HEAD).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads)
        x = x + self.out_proj(attended[0].transpose(0, 1).flatten(1))
        gate, up = self.fc1(self.norm2(x)).chunk(2, -1)
        output: torch.Tensor = x + self.fc2(functional.silu(gate) * up)
        return output


def bf16_linear(inputs: int, outputs: int) -> nn.Module:
    return nn.Linear(inputs, outputs, bias=False, dtype=torch.bfloat16)


def h3() -> nn.Module:
    """MiniMax H3, quantized to int8."""
    with torch.device("meta"):
        return nn.Sequential(
            *(Block(Int8Linear, H3_WIDTH, H3_HEADS, H3_HIDDEN) for _ in range(H3_BLOCKS))
        )


def text_encoder() -> nn.Module:
    """21.5 GB, of which 1.6 is a table. It takes token numbers, and gives H3 its input."""
    with torch.device("meta"):
        return nn.Sequential(
            nn.Embedding(151936, 5120, dtype=torch.bfloat16),
            *(Block(bf16_linear, 5120, 40, 25600) for _ in range(ENCODER_BLOCKS)),
            bf16_linear(5120, H3_WIDTH),
        )


def decoder() -> nn.Module:
    """4.3 GB. It takes H3's output."""
    with torch.device("meta"):
        return nn.Sequential(
            bf16_linear(H3_WIDTH, 2048),
            *(Block(bf16_linear, 2048, 16, 8192) for _ in range(DECODER_BLOCKS)),
        )


def h3_step(model: Any, tokens: int) -> torch.Tensor:
    x = torch.arange(tokens * H3_WIDTH, device="cuda").sin().view(tokens, -1).bfloat16()
    output: torch.Tensor = model(x)
    return output
