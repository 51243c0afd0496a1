"""Stand-ins in plain PyTorch for the Hub's fp8 and MXFP4 kernels, which need a GPU."""

import dataclasses
from types import SimpleNamespace as Names

import torch


def _scaled(weight, scales):
    return weight.float() * scales.repeat_interleave(128, -2).repeat_interleave(128, -1)


def _fp8_product(rows, weight, scales, *args, **kwargs):
    return (rows.float() @ _scaled(weight, scales).T).to(rows.dtype)


def _fp8_by_ids(rows, stack, scales, expert_ids, **kwargs):
    matrices = _scaled(stack[expert_ids], scales[expert_ids])
    return (matrices @ rows.float()[..., None])[..., 0].to(rows.dtype)


def _fp8_by_groups(rows, stack, scales, tokens_per_expert, **kwargs):
    return _fp8_by_ids(rows, stack, scales, torch.repeat_interleave(tokens_per_expert.long()))


FP8 = Names(matmul=_fp8_product, batched_matmul=_fp8_by_ids, grouped_matmul=_fp8_by_groups)


@dataclasses.dataclass
class _Storage:
    data: torch.Tensor
    layout: object


@dataclasses.dataclass
class _Tensor:
    storage: _Storage


class Strided:
    @staticmethod
    def swizzle_data(data):
        return data

    unswizzle_data = swizzle_data


class Swizzled:
    """As on Hopper, its bytes are not the file's."""

    @staticmethod
    def swizzle_data(data):
        return ~data

    unswizzle_data = swizzle_data


def _route(logits, routed):
    scores, ids = logits.topk(routed)
    counts = torch.bincount(ids.flatten(), minlength=logits.shape[-1]).int()
    gates = scores.softmax(-1).flatten()
    return Names(gate_scal=gates, expt_hist=counts, n_expts_act=routed), ids, ids


def _mxfp4_product(rows, weight, bias, routing, precision_config, gammas, **kwargs):
    is_first = "gather_indx" in kwargs
    ids = kwargs["gather_indx" if is_first else "scatter_indx"].flatten()
    rows = rows.repeat_interleave(routing.n_expts_act, 0) if is_first else rows
    products = bias[ids].to(rows.dtype)
    for expert in ids.unique():  # Its numbers are not MXFP4's, but depend on every byte.
        pairs = weight.storage.layout.unswizzle_data(weight.storage.data[expert]) - 127.5
        scales = precision_config.weight_scale.storage.data[expert].float()
        own = rows[ids == expert].float()
        products[ids == expert] += own[:, ::2] @ pairs / 1e4 + own[:, ::32] @ scales / 1e4
    if is_first:
        return products[:, ::2].sigmoid() * products[:, 1::2]
    return (products * gammas[:, None]).unflatten(0, (-1, routing.n_expts_act)).sum(1)


def mxfp4(layout):
    def anything(*args, **kwargs):
        return Names(**kwargs)

    options = ("PrecisionConfig", "FlexCtx", "InFlexData", "FnSpecs", "FusedActivation")
    layouts = Names(
        StridedLayout=Strided, make_default_matmul_mxfp4_w_layout=lambda mx_axis: (layout, {})
    )
    return Names(
        matmul_ogs=Names(matmul_ogs=_mxfp4_product, **dict.fromkeys(options, anything)),
        routing=Names(routing=_route),
        swiglu=Names(swiglu_fn=None),
        tensor=Names(
            FP4=None,
            wrap_torch_tensor=lambda data, dtype=None: data,
            convert_layout=lambda data, to: _Tensor(_Storage(to.swizzle_data(data), to)),
        ),
        tensor_details=Names(layout=layouts),
    )
