"""A module's parameters, grouped into weights, in a guess at their order of use."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import nn

# Blocks often declare their norms last, though they use them before attention and the MLP.
_OPENING_NORM = re.compile(r"input_layernorm|layernorm_before|attention_norm|(layer_)?norm1")
_MIDDLE_NORM = re.compile(
    r"(post_attention|pre_feedforward)_layernorm|layernorm_after|ffn_norm|(layer_)?norm2"
)
_MLP = re.compile(r"mlp|feed_forward|block_sparse_moe|intermediate")

_GOES_WITH_WEIGHT = re.compile(
    r"bias|weight_(?!(ih|hh|hr)(_|$))\w+|\w*scales?|q?zeros|zero_point|qweight|g_idx"
)
_EXPERTS = re.compile(r"(^|\.)experts\.")
SMALLEST_WEIGHT_BUFFER = 64 << 10


@dataclass
class Use:
    """One parameter, or buffer that is a weight, however many modules hold it."""

    tensor: torch.Tensor
    name: str
    weight: str
    holders: list[tuple[nn.Module, str]] = field(default_factory=list)

    @property
    def only_looked_up(self) -> bool:
        return all(isinstance(module, nn.Embedding) for module, _ in self.holders)

    @property
    def routed(self) -> bool:
        return _EXPERTS.search(self.name) is not None


def weights_in_order(root: nn.Module) -> list[Use]:
    uses: dict[int, Use] = {}
    for prefix, module in _modules_in_order(root, ""):
        for attribute, tensor in weights_of(module):
            name = prefix + attribute
            use = Use(
                tensor, name, prefix + "weight" if _GOES_WITH_WEIGHT.fullmatch(attribute) else name
            )
            earlier = uses.get(id(tensor))
            if earlier and earlier.only_looked_up and not isinstance(module, nn.Embedding):
                # A tied table belongs where all of it is read: at the output head.
                use.holders = uses.pop(id(tensor)).holders
            uses.setdefault(id(tensor), use).holders.append((module, attribute))
    return list(uses.values())


def weights_of(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for attribute, parameter in module._parameters.items():
        if parameter is not None:
            yield attribute, parameter
    # Quantized layers often keep their weight as a buffer. Other buffers are state that changes.
    for attribute, buffer in module._buffers.items():
        if (
            buffer is not None
            and attribute.endswith(("weight", "weight_packed"))
            and buffer.numel() >= SMALLEST_WEIGHT_BUFFER // buffer.element_size()
        ):
            yield attribute, buffer


def _modules_in_order(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    yield prefix, module
    children = dict(module._modules.items())  # TorchScript's is no real dict.
    for name in _children_in_order(list(children)):
        if (child := children[name]) is not None:
            yield from _modules_in_order(child, f"{prefix}{name}.")


def _children_in_order(names: list[str]) -> list[str]:
    mlp = next((index for index, name in enumerate(names) if _MLP.fullmatch(name)), None)
    if mlp is None:
        return names

    def place(name: str) -> float:
        if _OPENING_NORM.fullmatch(name):
            return -1
        return mlp - 0.5 if _MIDDLE_NORM.fullmatch(name) else names.index(name)

    return sorted(names, key=place)
