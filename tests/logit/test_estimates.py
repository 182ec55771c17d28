"""The solver and its table, against a dense design in the user's units that is built and optimised plainly."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import numpy as np
import pytest
import torch

from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN
from tcnet_lightning.logit import covariance, solve, solver
from tcnet_lightning.logit.fitting import fit_linear, summarise
from tcnet_lightning.logit.likelihood import Likelihood
from tcnet_lightning.logit.newton import alone
from tcnet_lightning.nets import mnl
from tcnet_lightning.nets.mnl import MNLNetwork
from tests.batches import make_batch, make_schema


def estimate(net, train, validation=(), clusters=None, reduce=alone):
    return summarise(fit_linear(net, train, validation, reduce), clusters)


def choose(batch, utilities, seed=0):
    probabilities = utilities.detach().masked_fill(~batch.candidates, -torch.inf).softmax(1)
    slot = torch.multinomial(probabilities, 1, generator=torch.Generator().manual_seed(seed))
    return replace(batch, chosen=torch.arange(utilities.shape[1]) == slot)


def simulate(situations=600, no_purchase=False, items=4, seed=0, size=0.5, **options):
    """A schema whose numbers are off centre and off scale, and choices from a random logit."""
    schema = make_schema(items=items, no_purchase=no_purchase, situations=situations, **{"levels": (3,)} | options)
    moved = {
        side: tuple(replace(number, centre=2.0 + k, scale=0.5 + k) for k, number in enumerate(getattr(schema, side)))
        for side in ("item_numbers", "customer_numbers")
    }
    schema = replace(schema, **moved)
    batch = make_batch(schema, situations, min(items, 6), seed)
    if no_purchase:
        goods = (batch.item != NO_PURCHASE)[..., None]
        batch = replace(batch, item_numbers=batch.item_numbers * goods, item_codes=batch.item_codes * goods)
    truth = MNLNetwork(schema)
    truth.coefficients.data.normal_(0, size, generator=torch.Generator().manual_seed(1))
    return schema, choose(batch, truth(batch), seed)


def plain_columns(schema, batch):
    """Every term's column [B, L] by name, with no centring and no scaling."""

    def side(numbers, codes, values, levels):
        columns = {n.name: values[..., k].double() * n.scale + n.centre for k, n in enumerate(numbers)}
        for k, code in enumerate(codes):
            columns |= {f"{code.name}={name}": levels[..., k] == j for j, name in enumerate(code.levels)}
        return columns

    goods = (batch.item != NO_PURCHASE) | (not schema.no_purchase)
    features = side(schema.item_numbers, schema.item_codes, batch.item_numbers, batch.item_codes)
    customer = side(schema.customer_numbers, schema.customer_codes, batch.customer_numbers, batch.customer_codes)
    columns = {name: values * goods for name, values in features.items()}
    items = {name: batch.item == code for code, name in enumerate(schema.items.levels)} | {"(other items)": goods}
    for item, is_item in items.items():
        columns[f"constant: {item}"] = is_item
        columns |= {f"{name} × {item}": values[:, None] * is_item for name, values in customer.items()}
    return columns


def plain_fit(schema, batch, terms):
    """Coefficients by L-BFGS; the weighted log-likelihood; and by finite differences, the scores and the Hessian."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    columns = plain_columns(schema, batch)
    design = torch.stack([columns[term].double() for term in terms], -1).numpy()
    weight, chosen = batch.weight.double().numpy(), batch.chosen.numpy()

    def log_probabilities(at):
        return log_softmax(np.where(batch.candidates, design @ at, -np.inf), axis=1)

    def each(at):
        return weight * log_probabilities(at)[chosen]

    def gradient(at):
        return np.einsum("b,bl,blp->p", weight, np.exp(log_probabilities(at)) - chosen, design)

    def differences(function, at):
        return np.stack([(function(at + step) - function(at - step)) / 2e-6 for step in 1e-6 * np.eye(len(at))], -1)

    options = {"ftol": 0, "gtol": 1e-7, "maxcor": 50}
    best = minimize(lambda at: -each(at).sum(), np.zeros(len(terms)), jac=gradient, method="L-BFGS-B", options=options)
    return best.x, -best.fun, differences(each, best.x), differences(gradient, best.x)


def cross_entropy(net, batch):
    return -net(batch).masked_fill(~batch.candidates, -torch.inf).log_softmax(1)[batch.chosen].mean().item()


@pytest.mark.parametrize("no_purchase", [False, True])
@pytest.mark.parametrize("item_constants", [False, True])
def test_in_sample_fit_is_the_maximum_likelihood_in_the_users_units(no_purchase, item_constants):
    schema, batch = simulate(no_purchase=no_purchase, task="sequential", situations=1500)
    net = MNLNetwork(schema, item_constants)
    found = estimate(net, [batch.select(slice(0, 250)), batch.select(slice(250, None))])
    coefficients, log_likelihood, _, hessian = plain_fit(schema, batch, found.terms)
    items = 3 if item_constants else no_purchase
    assert len(found.terms) == 3 + 2 + items * (1 + 2 + 2)
    np.testing.assert_allclose(found.coefficients, coefficients, atol=5e-4)
    np.testing.assert_allclose(found.std_errors, np.diag(np.linalg.inv(hessian)) ** 0.5, rtol=1e-3)
    assert found.log_likelihood == pytest.approx(log_likelihood, abs=1e-4)
    assert -cross_entropy(net, batch) * len(batch) == pytest.approx(log_likelihood, abs=1e-2)
    assert found.errors == "classical" and found.ridge == {}
    assert bool(found.notes) == (not items)


def test_the_reference_is_the_most_chosen_item():
    schema, batch = simulate()
    batch = choose(batch, 2.0 * (batch.item == 3))
    found = estimate(MNLNetwork(schema), [batch])
    assert found.references[0] == "item2" and "constant: item2" not in found.terms


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("unit", [1e-6, 1e4])
def test_sandwich_errors_at_any_scale_of_weights(clustered, unit, monkeypatch):
    monkeypatch.setattr(covariance, "CLUSTER_CELLS", 2000)
    schema, batch = simulate()
    batch.weight = (batch.index % 4).float()
    group = batch.index // 3 if clustered else batch.index
    scaled = replace(batch, weight=batch.weight * unit)
    found = estimate(MNLNetwork(schema), [scaled], clusters=7 * group if clustered else None)
    coefficients, log_likelihood, scores, hessian = plain_fit(schema, batch, found.terms)
    sums = np.stack([scores[group == each].sum(0) for each in group.unique()])
    bread = np.linalg.inv(hessian)
    variances = np.diag(bread @ sums.T @ sums @ bread) * (200 / 199 if clustered else 1)
    np.testing.assert_allclose(found.coefficients, coefficients, atol=2e-3)
    np.testing.assert_allclose(found.std_errors, variances**0.5, rtol=1e-3)
    assert found.log_likelihood == pytest.approx(log_likelihood * unit, rel=1e-6)
    assert found.errors == ("clustered" if clustered else "robust")


def test_derivatives_match_autograd_where_caps_make_items_share(monkeypatch):
    for cap, value in {"MAX_CONSTANTS": 9, "MAX_TASTES": 250, "MAX_ITEM_LEVELS": 5}.items():
        monkeypatch.setattr(mnl, cap, value)
    schema, batch = simulate(40, no_purchase=True, items=12, levels=(30,))
    batch.weight = torch.linspace(0.5, 2, 40)
    net = MNLNetwork(schema).double()
    assert (net.constants.size, net.tastes.size, net.item_levels[0].size) == (10, 8, 6)
    design, at = net.design(batch.double()), torch.linspace(-1, 1, len(net.coefficients)).double().mul(99).sin()

    def loss(coefficients):
        chosen = design.utilities(coefficients).masked_fill(~batch.candidates, -1e30).log_softmax(1)[batch.chosen]
        return -(chosen * batch.weight).sum()

    point = Likelihood(net, [batch]).at(at)
    torch.testing.assert_close(point.loss, loss(at))
    torch.testing.assert_close(point.gradient, torch.autograd.functional.jacobian(loss, at))
    torch.testing.assert_close(point.hessian, torch.autograd.functional.hessian(loss, at))


def test_starting_from_a_sample_ends_at_the_same_solution(monkeypatch):
    schema, batch = simulate(4000)
    direct = estimate(MNLNetwork(schema), [batch])
    monkeypatch.setattr(solver, "SAMPLE", 400)
    sampled = estimate(MNLNetwork(schema), [batch])
    np.testing.assert_allclose(sampled.coefficients, direct.coefficients, atol=2e-4)
    np.testing.assert_allclose(sampled.std_errors, direct.std_errors, rtol=2e-3)
    assert sampled.log_likelihood == pytest.approx(direct.log_likelihood, abs=1e-3)


def test_ranks_agree_with_one_process_when_clusters_span_them_and_a_share_is_empty(monkeypatch):
    monkeypatch.setattr(solver, "SAMPLE", 200)
    (schema, train), (_, validation) = simulate(), simulate(200, seed=1)
    train.weight, clusters = 1.0 + train.index % 3, train.index // 5
    whole = estimate(MNLNetwork(schema), [train], [validation], clusters)
    barrier, held = Barrier(3, timeout=60), [None] * 3

    def run(rank):
        def reduce(tensor):
            held[rank] = tensor
            barrier.wait()
            total = sum(held)
            barrier.wait()
            return total

        def share(batch):
            filler = replace(batch.select(slice(0, 1)), weight=torch.zeros(1))
            return [filler if rank == 2 else batch.select(slice(rank, None, 2))]

        return estimate(MNLNetwork(schema), share(train), share(validation), clusters, reduce)

    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(run, range(3)):
            assert found.ridge == whole.ridge and found.situations == 600
            np.testing.assert_allclose(found.coefficients, whole.coefficients, atol=1e-6)
            np.testing.assert_allclose(found.std_errors, whole.std_errors, rtol=1e-6)


def test_validation_shrinks_terms_that_are_noise_and_keeps_those_that_are_not():
    schema, batch = simulate(4000, items=30, levels=())
    appeal = torch.linspace(-3, 3, 31)
    batch = choose(batch, batch.item_numbers[..., 0] + appeal[batch.item])
    train, validation, test = ([batch.select(slice(*cut))] for cut in [(0, 1000), (1000, 2000), (2000, None)])
    tuned, bare = MNLNetwork(schema), MNLNetwork(schema)
    strengths = solve(tuned, train, validation).strengths
    solve(bare, train)
    assert strengths["customer × item"] > 30 * strengths["constants"]
    assert cross_entropy(tuned, *test) < cross_entropy(bare, *test) - 0.02


@pytest.mark.parametrize("no_purchase", [False, True])
def test_unseen_items_and_levels_act_as_the_mean_of_the_known_ones(no_purchase):
    schema, batch = simulate(no_purchase=no_purchase)
    solve(net := MNLNetwork(schema), [batch])
    goods = batch.select(batch.item[:, 0] > 1)
    for name, known in [("item", range(1 + no_purchase, 5)), ("item_codes", (1, 2, 3)), ("customer_codes", (1, 2, 3))]:
        variants = [replace(goods, **{name: torch.full_like(getattr(goods, name), k)}) for k in [UNKNOWN, *known]]
        unseen, *seen = (net(variant)[:, 0] for variant in variants)
        torch.testing.assert_close(unseen, torch.stack(seen).mean(0), atol=2e-3, rtol=0)


def flagged(found):
    return [term for term, error in zip(found.terms, found.std_errors, strict=True) if np.isnan(error)]


def test_constant_and_collinear_features_are_named_and_leave_the_others_right():
    schema, batch = simulate(item_numbers=4)
    batch.item_numbers[..., 1] = 3 * batch.item_numbers[..., 0] + 1
    batch.item_numbers[..., 2] = batch.customer_numbers[:, :1]
    found = estimate(MNLNetwork(schema), [batch])
    assert flagged(found) == ["x0", "x1", "x2"]
    assert len(found.notes) == 1 and "collinear" in found.notes[0] and found.notes[0].endswith("x0, x1, x2.")
    coefficients, log_likelihood, _, hessian = plain_fit(schema, batch, ["x0", *found.terms[3:]])
    assert found.log_likelihood == pytest.approx(log_likelihood, abs=1e-3)
    np.testing.assert_allclose(found.coefficients[3:], coefficients[1:], atol=1e-3)
    np.testing.assert_allclose(found.std_errors[3:], np.diag(np.linalg.inv(hessian))[1:] ** 0.5, rtol=1e-3)


@pytest.mark.parametrize("share", [0.05, 1.0])
def test_a_feature_that_gives_the_choice_away_is_named(share):
    schema, batch = simulate()
    batch.item_numbers[..., 1] = batch.chosen * (batch.index < share * len(batch))[:, None]
    found = estimate(MNLNetwork(schema), [batch])
    assert np.isfinite(found.coefficients).all()
    assert [note.split(": ")[-1] for note in found.notes] == ["x1."] and "Separation" in found.notes[0]
    assert "x1" in flagged(found) and (share == 1 or flagged(found) == ["x1"])


@pytest.mark.parametrize("validated", [False, True])
def test_an_item_that_a_segment_never_chooses_is_named(validated):
    schema, batch = simulate(900)
    batch = batch.select(batch.candidates.sum(1) > 1)
    batch = choose(batch, -50.0 * ((batch.item == 2) & (batch.customer_codes == 3)))
    found = estimate(MNLNetwork(schema), [batch.select(slice(200, None))], [batch.select(slice(200))] * validated)
    assert "item1 with segment0_=segment0_2 (never chosen" in found.notes[-1]
    assert flagged(found) == ([] if validated else ["segment0_=segment0_2 × item1"])


def test_one_wild_value_does_not_silence_its_feature():
    schema, batch = simulate(customer_numbers=0, levels=())
    batch = choose(batch, -batch.item_numbers[..., 0])
    clean = estimate(MNLNetwork(schema), [batch])
    # A value of a hundred million on an item that was not chosen now sets the standard deviation.
    first = schema.item_numbers[0]
    first = replace(first, scale=first.scale * 1e7, knots=(*(knot / 1e7 for knot in first.knots[:-1]), 40.0))
    batch.item_numbers[..., 0] /= 1e7
    batch.item_numbers[(*(batch.candidates & ~batch.chosen).nonzero()[0], 0)] = 40
    found = estimate(MNLNetwork(replace(schema, item_numbers=(first, *schema.item_numbers[1:]))), [batch])
    assert found.coefficients[0] == pytest.approx(clean.coefficients[0], rel=0.02) and not found.notes
