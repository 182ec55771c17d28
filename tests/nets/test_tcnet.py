from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from tcnet_lightning.core.batch import DuplicateGroups
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.nets.tcnet import kernels
from tcnet_lightning.nets.tcnet.paper import TCNetwork
from tests.batches import make_batch, make_schema

WIDTH, HEADS = 32, 4
LARGE = kernels.FEW_ITEMS // 5  # situations of 10 slots: enough for the tuned paths
SLOTS = ("item", "item_numbers", "item_codes", "offered", "candidates", "chosen")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=20)


def make_net(schema, width=WIDTH, heads=HEADS, **options):
    """With every weight disturbed, so that no bias is 0 and no gain is 1."""
    torch.manual_seed(0)
    net = TCNetwork(schema, width, heads, **{"dropout": 0.0} | options)
    for parameter in net.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return net


def featured(columns=4, task="sequential"):
    """A schema whose rows have that many columns."""
    return make_schema(task, items=300, item_numbers=columns - 1, customer_numbers=1, levels=())


def with_duplicates(batch, groups):
    group = torch.arange(len(batch)) % groups
    duplicates = batch.select((batch.offered.sum(1) - 8).abs().argsort(stable=True)[group])  # large sets, with padding
    taken = torch.rand(duplicates.offered.shape, generator=torch.Generator().manual_seed(0)) < 0.3
    return replace(
        duplicates,
        candidates=duplicates.offered & ~taken | duplicates.chosen,
        duplicates=DuplicateGroups(torch.arange(groups), group),
    )


def named(**modules):
    return {f"{name}.{kind}": getattr(module, kind) for name, module in modules.items() for kind in ("weight", "bias")}


def attention_weights(name, layer, *projections):
    joined = {f"{name}.in_proj_{k}": torch.cat([getattr(p, k) for p in projections]) for k in ("weight", "bias")}
    return joined | named(**{f"{name}.out_proj": layer.output})


def reference(net, batch, maps=None):
    """Utilities from PyTorch's own Transformer layers, run on the net's weights."""
    body = net.body
    first, second, cross = body.assortment, body.candidates, body.cross
    encoder_weights = attention_weights("self_attn", first, first.project) | named(
        linear1=body.assortment_ffn.inner,
        linear2=body.assortment_ffn.output,
        norm1=first.residual,
        norm2=body.assortment_ffn.residual,
    )
    decoder_weights = (
        attention_weights("self_attn", second, second.project)
        | attention_weights("multihead_attn", cross, cross.query, cross.project)
        | named(linear1=body.candidates_ffn.inner, linear2=body.candidates_ffn.output)
        | named(norm1=second.residual, norm2=cross.residual, norm3=body.candidates_ffn.residual)
    )
    shape = body.head.in_features, first.head_shape[0], body.head.in_features, 0.0
    encoder = nn.TransformerEncoderLayer(*shape, batch_first=True)
    decoder = nn.TransformerDecoderLayer(*shape, batch_first=True)
    if maps is not None:
        layers = {"assortment": encoder.self_attn, "candidates": decoder.self_attn, "cross": decoder.multihead_attn}
        asked = {"need_weights": True, "average_attn_weights": False}
        for name, layer in layers.items():
            layer.register_forward_pre_hook(lambda _, args, options: (args, options | asked), with_kwargs=True)
            layer.register_forward_hook(lambda _, args, result, name=name: maps.update({name: result[1]}))

    rows, candidates = net.rows(batch), batch.candidates
    flagged = torch.cat([rows, candidates[..., None]], -1) if body.candidate_flag else rows
    assortment = F.linear(flagged, first.embed.weight, first.embed.bias)
    embedded = F.linear(rows, second.embed.weight[:, : rows.shape[-1]], second.embed.bias)
    if body.stop:
        stop = second.embed.weight[:, -1] + second.embed.bias
        embedded = torch.cat([embedded, stop.expand(len(batch), 1, -1)], 1)
        candidates = F.pad(candidates, (0, 1), value=True)
    call = torch.func.functional_call
    encoded = call(encoder, encoder_weights, assortment, {"src_key_padding_mask": ~batch.offered}, strict=True)
    masks = {"tgt_key_padding_mask": ~candidates, "memory_key_padding_mask": ~batch.offered}
    latents = call(decoder, decoder_weights, (embedded, encoded), masks, strict=True)
    return F.linear(latents, body.head.weight, body.head.bias)[..., 0]


def assert_matches_reference(net, batch, tolerance=1e-9):
    ours, plain = net(batch), reference(net, batch)
    counted = F.pad(batch.candidates, (0, net.body.stop), value=True)
    assert ours.isfinite().all()
    assert_close(ours[counted], plain[counted], atol=tolerance, rtol=tolerance)
    direction = torch.randn_like(ours) * counted / counted.sum() ** 0.5
    gradients = (torch.autograd.grad(result, list(net.parameters()), direction) for result in (ours, plain))
    assert_close(*gradients, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("columns", [4, 20, 40])
@pytest.mark.parametrize(("situations", "groups"), [(5, 0), (5, 1), (LARGE, 0), (LARGE, 1), (LARGE, 3)])
@pytest.mark.parametrize("options", [{}, {"candidate_flag": True}, {"stop": True}], ids=["plain", "flag", "stop"])
def test_outputs_and_gradients_match_the_reference(columns, situations, groups, options):
    schema = featured(columns)
    batch = make_batch(schema, situations, 10, seed=1)
    batch = with_duplicates(batch, groups) if groups else batch
    assert_matches_reference(make_net(schema, **options).double(), batch.double())


@pytest.mark.parametrize("groups", [0, 1])
@pytest.mark.parametrize("heads", [1, 4, 32])
def test_float32_matches_the_reference(groups, heads):
    schema = make_schema("sequential")
    batch = make_batch(schema, kernels.FEW_ITEMS, 10, seed=1)
    assert_matches_reference(make_net(schema, heads=heads), with_duplicates(batch, groups) if groups else batch, 2e-4)


@pytest.mark.parametrize(("situations", "width"), [(300, 1), (1, 300)])
def test_extreme_shapes_match_the_reference(situations, width):
    assert_matches_reference(make_net(featured()).double(), make_batch(featured(), situations, width).double())


def test_gradients_reach_learned_rows():
    schema = make_schema(items=300, item_numbers=0, customer_numbers=0, levels=())
    assert_matches_reference(make_net(schema, heads=1).double(), make_batch(schema, LARGE, 10).double())


@pytest.mark.parametrize("groups", [0, 1])
@pytest.mark.parametrize("limit", ["MAX_SCORES", "SCORES_AT_ONCE"])
def test_sets_too_long_to_hold_their_scores_match_the_reference(monkeypatch, groups, limit):
    monkeypatch.setattr(kernels, limit, 700)
    batch = make_batch(featured(), LARGE, 10, seed=1)
    assert_matches_reference(
        make_net(featured()).double(), (with_duplicates(batch, groups) if groups else batch).double()
    )


@pytest.mark.parametrize("columns", [4, 40])
@pytest.mark.parametrize("groups", [0, 1])
def test_huge_inputs_match_the_reference(columns, groups):
    net, batch = make_net(featured(columns)), make_batch(featured(columns), LARGE, 10, seed=1)
    batch = with_duplicates(batch, groups) if groups else batch
    batch.item_numbers[:, 1:3] *= 100
    assert_matches_reference(make_net(featured(columns)).double(), batch.double(), 1e-7)
    batch.item_numbers[:, 1:3] *= 10_000  # here even the reference's gradients are lost in rounding
    for autocast in (False, True):
        with torch.autocast("cpu", enabled=autocast):
            assert net(batch).isfinite().all()
    assert_close(net.double()(batch.double()), reference(net, batch.double()))


@pytest.mark.parametrize("columns", [4, 20, 40])
@pytest.mark.parametrize(("situations", "groups"), [(5, 0), (LARGE, 0), (LARGE, 1)])
def test_bfloat16_stays_close_and_gives_float32_utilities(columns, situations, groups):
    net, batch = make_net(featured(columns)), make_batch(featured(columns), situations, 10, seed=1)
    batch = with_duplicates(batch, groups) if groups else batch
    exact = net(batch)
    with torch.autocast("cpu"):
        rough = net(batch)
    assert rough.dtype == torch.float32
    assert (rough - exact).norm() < 0.05 * exact.norm()
    gradients = (torch.autograd.grad(u.square().mean(), list(net.parameters())) for u in (rough, exact))
    assert F.cosine_similarity(*(torch.cat([part.flatten() for part in parts]) for parts in gradients), 0) > 0.97


@pytest.mark.parametrize("options", [{}, {"candidate_flag": True, "stop": True}])
def test_attention_maps_match_the_reference(options):
    net, batch, maps = make_net(featured(), **options), make_batch(featured()), {}
    reference(net, batch, maps)
    assert_close(net.attention(batch), maps)


@pytest.mark.parametrize("groups", [1, 3])
def test_one_encoding_serves_many_candidate_sets(groups):
    net, batch = make_net(featured(), stop=True), make_batch(featured(), LARGE, 10, seed=1)
    many = with_duplicates(batch, groups)
    many.candidates[0] = False  # only stop is left
    encoded = net.encode(many.select(many.duplicates.first))[many.duplicates.unique_index]
    assert_close(net.decode(many, encoded), reference(net, many))


@seeded
@given(
    columns=st.sampled_from([4, 20, 40]),
    situations=st.integers(1, 120),
    width=st.integers(1, 12),
    seed=st.integers(0, 99),
)
def test_order_padding_and_neighbours_change_nothing(columns, situations, width, seed):
    schema = featured(columns)
    net, batch = make_net(schema).double(), make_batch(schema, situations, width, seed).double()
    utilities = net(batch)

    order = torch.randperm(width)
    shuffled = replace(batch, **{name: getattr(batch, name)[:, order] for name in SLOTS})
    assert_close(net(shuffled), utilities[:, order])

    junk = make_batch(schema, situations, 3, seed + 1).double()
    junk.item_numbers *= 1000
    junk.offered[:], junk.candidates[:] = False, False
    padded = replace(batch, **{name: torch.cat([getattr(junk, name), getattr(batch, name)], 1) for name in SLOTS})
    assert_close(net(padded)[:, 3:], utilities)

    assert_close(net(batch.select(slice(-1, None))), utilities[-1:])


def test_off_the_cpu_a_step_reads_no_value():
    """Meta tensors hold no values, so a sync or a data-dependent shape would raise."""
    net = make_net(featured(), dropout=0.1, candidate_flag=True, stop=True).to("meta")
    net(with_duplicates(make_batch(featured(), LARGE, 10), 1).to("meta")).sum().backward()
    assert all(parameter.grad is not None for parameter in net.parameters())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("kernel", ["ONEDNN_AVX512", "ONEDNN_ON_AMD", None])
def test_each_linear_kernel_matches_the_reference(monkeypatch, kernel):
    for name in ("ONEDNN_AVX512", "ONEDNN_ON_AMD"):
        monkeypatch.setattr(kernels, name, name == kernel)
    monkeypatch.setattr(kernels, "LARGE_PRODUCT", 0)
    assert_matches_reference(make_net(featured()), make_batch(featured(), LARGE, 10, seed=1), 2e-4)


@pytest.mark.parametrize(
    ("capability", "limit", "used"), [("AVX512", "", True), ("AVX512", "avx2", False), ("AVX2", "", False)]
)
def test_limits_on_the_instruction_set_are_honoured(monkeypatch, capability, limit, used):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    monkeypatch.setattr(kernels, "ONEDNN_AVX512", kernels._uses_avx512())
    assert kernels.prefers_bfloat16(128) == used


def test_bfloat16_is_preferred_only_with_native_support(monkeypatch):
    monkeypatch.setattr(kernels, "ONEDNN_AVX512", True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_bf16": False})
    assert not kernels.prefers_bfloat16(256, 50)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    assert kernels.prefers_bfloat16(128) and kernels.prefers_bfloat16(32, 38)
    assert not kernels.prefers_bfloat16(32, 3)


def test_a_lone_feature_is_learned():
    schema = make_schema(item_numbers=1, customer_numbers=0, levels=())
    batch = make_batch(schema, LARGE, 10)
    best = batch.item_numbers[..., 0].masked_fill(~batch.offered, -torch.inf).argmax(1)
    torch.manual_seed(0)
    net = TCNetwork(schema, 16, 2, item_ids=False)
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        F.cross_entropy(net(batch).masked_fill(~batch.offered, -torch.inf), best).backward()
        optimizer.step()
    assert (net.eval()(batch).masked_fill(~batch.offered, -torch.inf).argmax(1) == best).float().mean() > 0.9


def test_dropout_acts_in_training_only_and_follows_the_seed():
    net, batch = make_net(featured(), dropout=0.1), make_batch(featured(), LARGE, 10)
    state = torch.get_rng_state()
    first, second = net(batch), net(batch)
    torch.set_rng_state(state)
    assert torch.equal(net(batch), first)
    assert not torch.allclose(first, second)
    assert_close(net.eval()(batch), reference(net, batch))


@pytest.mark.parametrize("rate", [0.03, 0.1, 0.5])
def test_dropout_has_its_rate_and_scale(rate):
    torch.manual_seed(0)
    masks = torch.stack([kernels.dropout(torch.ones(20, 10), rate).flatten() for _ in range(2000)])
    assert masks.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (masks == 0).float().mean() == pytest.approx(rate, abs=0.004)
    assert ((masks == 0).float().mean(0) - rate).abs().max() < 0.05  # every unit gets its share
    assert (masks.T.corrcoef() - torch.eye(200)).abs().max() < 0.15  # and none drops together with another


@pytest.mark.parametrize(
    ("options", "message"),
    [({"num_heads": 5}, "multiple of num_heads"), ({"dropout": 1}, "dropout"), ({"item_ids": False}, "no inputs")],
)
def test_impossible_settings_are_refused(options, message):
    schema = make_schema(item_numbers=0, customer_numbers=0, levels=())
    with pytest.raises(ChoiceError, match=message):
        TCNetwork(schema, **{"hidden_dim": 32, "num_heads": 4} | options)
