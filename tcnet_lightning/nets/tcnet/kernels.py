"""Linear maps, dropout and attention, rearranged where PyTorch's own are slow on a CPU.

Each function returns what its plain counterpart would, and calls that counterpart on a GPU and for small inputs.
"""

import math
import os
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

FEW_ITEMS = 256  # below this many in a batch, the number of calls costs more than the arithmetic
MAX_SCORES = 2**26  # beyond this many in a layer, attention must not hold them all in memory
SCORES_AT_ONCE = 2**22  # larger tensors miss the cache, and the allocator maps them anew each time
NOISE_OFFSETS = 2**18
LARGE_PRODUCT = 2**23  # multiplications, from which oneDNN repays its set-up without AVX-512


def _uses_avx512() -> bool:
    """Whether the CPU has AVX-512, and neither torch nor oneDNN has been told to leave it unused."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and not limit.startswith(("SSE", "AVX2"))


ONEDNN_AVX512 = torch.backends.mkldnn.is_available() and _uses_avx512()
ONEDNN_ON_AMD = torch.backends.mkldnn.is_available() and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def prefers_bfloat16(hidden_dim: int, largest_set: int = 1) -> bool:
    """Whether bfloat16 autocast trains a TCNet faster on this CPU. Small products do not repay the casts."""
    has = torch.cpu.get_capabilities().get
    if not ONEDNN_AVX512:
        return False
    if has("amx_bf16"):
        return hidden_dim >= 64
    return bool(has("avx512_bf16")) and hidden_dim >= (32 if largest_set >= 8 else 64)


def worth_tuning(x: Tensor) -> bool:
    """Whether `x` [..., width] is on the CPU, with enough vectors for a rearrangement to pay."""
    return x.is_cpu and not torch.compiler.is_exporting() and x.shape[:-1].numel() >= FEW_ITEMS


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. As a 1×1 convolution it runs in oneDNN, which is faster than MKL on AMD's CPUs."""
    if worth_tuning(x) and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        if ONEDNN_AVX512:
            return _convolution(x, weight, bias)
        if ONEDNN_ON_AMD and x.numel() * len(weight) >= LARGE_PRODUCT:
            return _LinearWithAvx2.apply(x, weight, bias)
    return F.linear(x, weight, bias)


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    pixels = x.reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
    # Dilating one pixel changes nothing, but makes PyTorch choose oneDNN on a single thread too.
    return F.conv2d(pixels, weight[..., None, None], bias, dilation=2).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class _LinearWithAvx2(torch.autograd.Function):
    """With AVX2, only oneDNN's forward convolution beats MKL. So it also gives the input's gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolution(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        inputs, outputs = x.flatten(0, -2), grad.flatten(0, -2)
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            _convolution(outputs, weight.T.contiguous()).view(x.shape) if for_x else None,
            (inputs.T @ outputs).T if for_weight else None,  # MKL is slow where the result's rows are short
            outputs.sum(0) if for_bias else None,
        )


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _noise(size: int, rate: float, dtype: torch.dtype) -> Tensor:
    kept = torch.rand(size, generator=torch.Generator().manual_seed(0)) >= rate
    return kept.to(dtype) / (1 - rate)


def dropout(x: Tensor, rate: float) -> Tensor:
    """`F.dropout`. The mask is a window into fixed noise, so a call draws one number from the global generator."""
    if not (x.is_cpu and 0 < rate < 1):
        return F.dropout(x, rate)
    noise = _noise(2 ** x.numel().bit_length() + NOISE_OFFSETS, rate, x.dtype)
    return x * noise.narrow(0, int(torch.randint(NOISE_OFFSETS, ())), x.numel()).view(x.shape)


def _is_safe(totals: Tensor) -> bool:
    """Whether softmax denominators are far from underflow and overflow, even when squared for a gradient."""
    limit = torch.finfo(totals.dtype).tiny ** 0.4
    least, most = totals.aminmax()
    return limit < least.item() <= most.item() < 1 / limit


def _product(left: Tensor, right: Tensor, scale: float = 1) -> Tensor:
    if right.shape[-1] <= 8 < left.shape[-2]:  # BLAS fills its vector registers along the result's last axis
        return _product(right.mT, left.mT, scale).mT
    return torch.baddbmm(left.new_empty(()), left, right, beta=0, alpha=scale)


class _Attend(torch.autograd.Function):
    """Attention in G groups, on scores [G, keys, queries].

    `softmax` is slow on short axes, most of it in finding each maximum and in `exp`. So this takes `exp2` of the raw
    scores, and turns to `softmax` only if that leaves the safe range.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, present: Tensor, scale: float) -> Tensor:
        absent = (~present).flatten().nonzero()[:, 0]

        def scores(factor: float) -> Tensor:
            result = _product(key, query.mT, factor).contiguous()
            result.flatten(0, 1).index_fill_(0, absent, -math.inf)
            return result

        weights = scores(scale / math.log(2)).exp2_()
        totals = weights.sum(1, keepdim=True)
        weights = weights.mul_(totals.reciprocal_()) if _is_safe(totals) else scores(scale).softmax(1)
        ctx.save_for_backward(query, key, value, weights)
        ctx.scale = scale
        return _product(weights.mT, value)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, weights = ctx.saved_tensors
        scores = _product(value, grad.mT, ctx.scale).mul_(weights)
        scores.addcmul_(weights, scores.sum(1, keepdim=True), value=-1)
        factors = (scores.mT, key), (scores, query), (weights, grad)
        needed = ctx.needs_input_grad
        return *(_product(*pair) if needed[k] else None for k, pair in enumerate(factors)), None, None


def attend(query: Tensor, key: Tensor, value: Tensor, present: Tensor, scale: float) -> Tensor:
    """Attention from queries [B, M, heads, d] to the keys and values [B, L, heads, d] that are `present` [B, L]."""
    size, _, heads, _ = query.shape
    tuned = worth_tuning(query[:, :, 0]) and query.shape[:3].numel() * key.shape[1] <= MAX_SCORES
    query, key, value = (x.to(query.dtype).transpose(1, 2) for x in (query, key, value))
    if not tuned:
        return F.scaled_dot_product_attention(query, key, value, present[:, None, None], scale=scale).transpose(1, 2)
    groups = (x.flatten(0, 1) for x in (query, key, value, present[:, None].expand(-1, heads, -1)))
    at_once = max(SCORES_AT_ONCE // (query.shape[2] * key.shape[2]), 1)
    if at_once >= size * heads:
        mixed = _Attend.apply(*groups, scale)
    else:
        parts = zip(*(x.split(at_once) for x in groups), strict=True)
        mixed = torch.cat([_Attend.apply(*part, scale) for part in parts])
    return mixed.unflatten(0, (size, heads)).transpose(1, 2)


def attention_weights(query: Tensor, key: Tensor, present: Tensor, scale: float) -> Tensor:
    """The weights [B, heads, M, L] with which `attend` mixes values."""
    scores = torch.einsum("bihd,bjhd->bhij", query * scale, key)
    return scores.masked_fill(~present[:, None, None], -math.inf).softmax(-1)


def attend_subsets(query: Tensor, key: Tensor, value: Tensor, present: Tensor, scale: float) -> Tensor:
    """`attend` within B subsets `present` [B, L] of one set [1, L, heads, d].

    A subset only leaves terms out of the sums above and below the softmax, so each is one product with the mask.
    """
    if query.numel() * key.shape[1] <= MAX_SCORES:
        weights = attention_weights(query, key, present.any(0, keepdim=True), scale)[0].transpose(0, 1)
        mask = present.to(weights.dtype)
        totals = F.linear(mask, weights.flatten(0, 1))
        if _is_safe(totals):
            mixed = linear(mask, (weights[:, :, None] * value[0].permute(1, 2, 0).contiguous()).flatten(0, 2))
            return (mixed.view(*totals.shape, -1) * totals.reciprocal()[..., None]).view(-1, *query.shape[1:])
    query, key, value = (x.expand(len(present), -1, -1, -1) for x in (query, key, value))
    return attend(query, key, value, present, scale)
