"""The mixed and the latent class logit, against plain likelihoods: by quadrature, and by a sum over classes."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from scipy.special import logsumexp, softmax

import tcnet_lightning as tc
from tcnet_lightning.logit.latent_class import LatentClassLikelihood
from tcnet_lightning.nets.mnl import LogitNetwork
from tests.batches import make_batch, make_schema
from tests.logit.plain import assert_estimates, choice_log_probabilities, cube, fitted, maximise, survey

PEOPLE, STEPS = 120, 6
RANDOM = np.random.default_rng(0)
GRID = np.linspace(-6, 6, 61)
NORMAL, UNIFORM = (GRID, np.exp(-(GRID**2) / 2)), np.polynomial.legendre.leggauss(40)  # nodes and weights
TASTES = np.stack([RANDOM.normal(1, 1.2, PEOPLE), -np.exp(RANDOM.normal(0, 0.6, PEOPLE))], 1)
PANEL = survey(TASTES, STEPS).filter(pl.col("step") < 3 + pl.col("person") % 4)
FEATURES = pl.col("x"), pl.col("price")
PLAIN = {"item_constants": False, "errors": "classical"}


def joint(frame, tastes, log_weights):
    """[people, R] of a person's choices together with each of the tastes [2, R]."""
    each = choice_log_probabilities(frame, cube(frame, *FEATURES) @ tastes)
    person = frame["person"].to_numpy()[:: len(frame) // len(each)]
    return np.add.reduceat(each, np.flatnonzero(np.diff(person, prepend=-1))) + log_weights


def by_quadrature(frame, tastes, weights):
    return lambda at: logsumexp(
        joint(frame, np.stack(np.broadcast_arrays(*tastes(at))), np.log(weights / weights.sum())), 1
    )


@pytest.fixture(scope="module")
def correlated(tmp_path_factory):
    model = tc.MixedLogit(random={"x": "normal", "price": "negative_lognormal"}, correlated=True, **PLAIN)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("mixed"))
        return fitted(PANEL, model, customer="person", order="step")


def correlated_tastes(at, nodes):
    first, second = (each.ravel() for each in np.meshgrid(nodes, nodes))
    return at[0] + at[2] * first, -np.exp(at[1] + at[3] * (at[4] * first + (1 - at[4] ** 2) ** 0.5 * second))


def test_a_normal_and_a_lognormal_coefficient_that_are_correlated(correlated):
    nodes, weights = np.polynomial.hermite_e.hermegauss(16)
    plain = by_quadrature(PANEL, lambda at: correlated_tastes(at, nodes), np.outer(weights, weights).ravel())
    terms = "x", "mean of log: price", "sd: x", "sd of log: price", "correlation: x, price"
    assert_estimates(correlated.model, terms, maximise(plain, correlated.model.estimates.coefficients), 0.02)
    assert correlated.model.converged and not correlated.model.estimates.notes


@pytest.mark.parametrize(("distribution", "density"), [("uniform", 1), ("triangular", 1 - abs(UNIFORM[0]))])
def test_bounded_coefficients_beside_an_opt_out(distribution, density):
    """The opt-out's price is 0, and not the median, in the random part too."""
    frame = PANEL.with_columns(pl.when(pl.col("item") != "c").then(column - 2.5) for column in FEATURES)
    model = fitted(
        frame, tc.MixedLogit(random={"x": distribution}, **PLAIN), customer="person", no_purchase_item="c"
    ).model
    goods, design = np.array([1, 1, 0])[:, None], cube(frame, *FEATURES)
    starts = np.flatnonzero(np.diff(frame["person"][::3], prepend=-1))

    def plain(at):
        utilities = design[..., :1] * (at[0] + at[3] * UNIFORM[0]) + design[..., 1:] * at[1] + goods * at[2]
        by_node = np.add.reduceat(choice_log_probabilities(frame, utilities), starts)
        return logsumexp(by_node, 1, b=UNIFORM[1] * density / (UNIFORM[1] * density).sum())

    assert_estimates(model, ["x", "price", "constant: (other items)", "spread: x"], maximise(plain, [0, 0, 0, 1]), 0.01)


def test_history_conditions_a_new_person_on_earlier_choices_alone(correlated):
    answers = survey(np.array([[3.0, -0.2]]), 8, seed=5).with_columns(pl.col("person") + 1000)
    asked = answers.filter(pl.col("step") == 5)
    nodes, weights = NORMAL
    tastes = np.stack(correlated_tastes(correlated.model.estimates.coefficients, nodes))
    prior = np.log(np.outer(weights, weights).ravel())
    by_taste = softmax(cube(asked, *FEATURES)[0] @ tastes, 0)
    informed, uninformed = (
        by_taste @ softmax(joint(answers.filter(pl.col("step") < 5), tastes, prior)[0]),
        by_taste @ softmax(prior),
    )
    np.testing.assert_allclose(tc.predict(correlated, asked, history=answers)["probability"], informed, atol=0.01)
    np.testing.assert_allclose(tc.predict(correlated, asked)["probability"], uninformed, atol=0.003)
    assert abs(informed - uninformed).max() > 0.1
    posterior = softmax(joint(answers.filter(pl.col("step") < 5), tastes, prior)[0])
    found = tc.wtp(correlated, asked, "x", "price", history=answers)["wtp"][0]
    assert found == pytest.approx(posterior @ (-tastes[0] / tastes[1]), rel=0.03)


def test_explain_gives_each_persons_posterior_mean(correlated, tmp_path):
    table = tc.explain(correlated, output=str(tmp_path))["tastes"]
    nodes, weights = NORMAL
    tastes = np.stack(correlated_tastes(correlated.model.estimates.coefficients, nodes))
    expected = softmax(joint(PANEL, tastes, np.log(np.outer(weights, weights).ravel())), 1) @ tastes.T
    assert list(table["person"]) == [str(person) for person in range(PEOPLE)] and (tmp_path / "tastes.png").exists()
    assert abs(np.stack([table["x"], table["price"]], 1) - expected).mean() < 0.01


def test_stores_with_large_sales_pin_down_their_own_tastes():
    """Each store's tastes are then all but known, so the estimates are those of a normal sample."""
    tastes, frame = TASTES[:30], survey(TASTES[:30], 8)
    utilities = (cube(frame, *FEATURES) * np.repeat(tastes, 8, 0)[:, None]).sum(2)
    frame = frame.with_columns(sold=np.random.default_rng(0).multinomial(20_000, softmax(utilities, 1)).ravel())
    model = tc.MixedLogit(random={"x": "normal", "price": "negative_lognormal"}, draws=128, **PLAIN)
    found = fitted(frame, model, chosen=None, count="sold", customer="person").model.estimates
    sample = np.stack([tastes[:, 0], np.log(-tastes[:, 1])], 1)
    np.testing.assert_allclose(found.coefficients, [*sample.mean(0), *sample.std(0)], atol=0.005)
    np.testing.assert_allclose(found.std_errors, [*sample.std(0) / 30**0.5, *sample.std(0) / 60**0.5], rtol=0.02)
    assert found.converged and not found.notes


def test_too_few_draws_are_named():
    model = fitted(PANEL, tc.MixedLogit(random={"x": "normal", "price": "normal"}, draws=3), customer="person").model
    assert any(note.startswith("Too few draws") for note in model.estimates.notes)


def test_a_wrong_sign_and_a_spread_of_zero_are_named():
    """Everyone takes the item with the highest x in just four of five situations, so tastes for x cannot differ."""
    frame = survey(np.tile([0.0, 0.0], (60, 1)), 5)
    place = pl.col("x").rank("ordinal", descending=True).over("situation")
    frame = frame.with_columns(chosen=place == 1 + (pl.col("step") == 0))
    frame = frame.with_columns(pl.col("price") - 0.5 * pl.col("chosen"))
    model = tc.MixedLogit(random={"x": "normal", "price": "lognormal"}, draws=128, **PLAIN)
    notes = {note.split(" ")[1]: note for note in fitted(frame, model, customer="person").model.estimates.notes}
    assert notes["data"].endswith(": price.") and notes["spread"].endswith("sd: x.")


def test_the_steps_of_a_ranking_share_a_draw():
    frame = survey(np.repeat(TASTES, 2, 0), 1)
    random = np.random.default_rng(1)
    utility = np.repeat(TASTES[:, 0], 6) * frame["x"] + random.gumbel(size=len(frame))
    frame = frame.with_columns(u=utility).with_columns(rank=pl.col("u").rank(descending=True).over("situation"))
    model = fitted(frame, tc.MixedLogit(random={"x": "normal"}, **PLAIN), chosen=None, rank="rank", item_features=["x"])
    x = cube(frame.sort("situation", "rank"), pl.col("x"))

    def plain(at):
        u = x * (at[0] + at[1] * NORMAL[0])
        return logsumexp(u[:, 0] - logsumexp(u, 1) + u[:, 1] - logsumexp(u[:, 1:], 1), 1, b=NORMAL[1] / NORMAL[1].sum())

    assert_estimates(model.model, ["x", "sd: x"], maximise(plain, [1, 1]), 0.01)


def test_counts_equal_that_many_separate_people():
    frame = survey(TASTES[:40], 1).with_columns(sold=np.random.default_rng(0).integers(0, 4, 120))
    frame = frame.with_columns(sold=pl.col("sold") + 3 * (pl.col("x").abs() > 1))
    settings = {"chosen": None, "count": "sold"}
    model = fitted(
        frame, tc.MixedLogit(random={"x": "normal"}, item_constants=False, errors="robust"), **settings
    ).model
    design, sold = cube(frame, *FEATURES), frame["sold"].to_numpy()

    def plain(at):
        shares = softmax(design[..., :1] * (at[0] + at[2] * NORMAL[0]) + design[..., 1:] * at[1], 1) @ NORMAL[1]
        return np.repeat(np.log(shares.ravel() / NORMAL[1].sum()), sold)

    found, log_likelihood, bread, scores = maximise(plain, [0, 0, 1])
    reference = found, log_likelihood, bread @ scores.T @ scores @ bread, None
    assert_estimates(model, ["x", "price", "sd: x"], reference, 0.03)


@pytest.mark.slow
def test_latent_classes_are_recovered_and_equal_the_plain_maximum():
    random = np.random.default_rng(2)
    age = random.uniform(2, 7, 200).round(1)
    second = random.random(200) < 1 / (1 + np.exp(3.5 - 0.6 * age))
    truth = np.array([[1.5, -0.3], [-0.5, -1.5]])
    frame = survey(truth[second.astype(int)], 6, age=age)
    trained = fitted(frame, tc.LatentClass(classes=2, **PLAIN), customer="person", customer_features=["age"])

    def with_class(at):
        log_odds = np.stack([0 * age, at[4] + at[5] * age], 1)
        return joint(frame, at[:4].reshape(2, 2).T, log_odds - logsumexp(log_odds, 1, keepdims=True))

    reference = maximise(lambda at: logsumexp(with_class(at), 1), [*truth.ravel(), 0, 0])
    terms = [f"class {k}: {name}" for k in (1, 2) for name in ("x", "price")]
    assert_estimates(
        trained.model, [*terms, "membership of class 2: constant", "membership of class 2: age"], reference
    )
    np.testing.assert_allclose(reference[0][:4], truth.ravel(), atol=0.25)
    assert trained.model.class_shares[1] == pytest.approx(second.mean(), abs=0.04)
    found = tc.explain(trained)["tastes"]["class 2"]
    np.testing.assert_allclose(found, softmax(with_class(reference[0]), 1)[:, 1], atol=1e-3)

    def wtp(rows, **options):
        return tc.wtp(trained, rows, "x", "price", **options)["wtp"][0]

    at, old = reference[0], frame.filter(pl.col("age") > 6)
    by_class, prior = -at[[0, 2]] / at[[1, 3]], softmax(np.outer(at[4] + at[5] * age[age > 6], [0, 1]), 1).mean(0)
    assert wtp(old) == pytest.approx(by_class @ prior, rel=1e-2)
    asked = old.filter(pl.col("step") == 0).drop("chosen").with_columns(pl.col("situation") + 10_000, -pl.col("x"))
    posterior = softmax(with_class(at), 1)[age > 6].mean(0)
    assert wtp(asked, history=frame) == pytest.approx(by_class @ posterior, rel=1e-2)
    assert abs(by_class @ (posterior - prior)) > 0.02 * abs(by_class @ prior)


def test_more_starts_follow_until_two_reach_the_best_maximum(monkeypatch):
    """Equal classes are a stationary point, which stands in for a lower maximum."""
    scattered, rounds = LatentClassLikelihood._starts, []

    def one_good_start_in_some_rounds(self, generator):
        rounds.append(None)
        good, _ = scattered(self, generator)
        equal = torch.cat([self.base.point.coefficients.repeat(2), self.zeros(2)])
        return [equal, good if len(rounds) in (1, 2, 3) else equal]

    monkeypatch.setattr(LatentClassLikelihood, "_starts", one_good_start_in_some_rounds)
    frame = survey(np.repeat([[1.5, -0.3], [-0.5, -1.5]], 40, 0), 6)
    model = tc.LatentClass(starts=2, **PLAIN)
    confirmed = fitted(frame, model, customer="person").model
    assert len(rounds) == 2 and not confirmed.estimates.notes
    doubtful = fitted(frame, model, customer="person").model
    assert len(rounds) == 5 and [note[:14] for note in doubtful.estimates.notes] == ["Only one start"]


def test_a_class_too_many_is_named():
    frame = survey(np.tile([1.0, -1.0], (150, 1)), 4)
    notes = fitted(
        frame, tc.LatentClass(classes=3, starts=2, item_constants=False), customer="person"
    ).model.estimates.notes
    assert any("flat" in note or "empty" in note for note in notes)


def test_a_mixed_logits_replicates_are_its_probabilities_at_nearby_coefficients():
    schema = make_schema(items=6, no_purchase=True)
    model = tc.MixedLogit(random={"x0": "lognormal", "kind0_": "normal", "constant": "uniform"}, correlated=True)
    model.attach(schema)
    torch.manual_seed(0)
    net, batch = model.net.double(), make_batch(schema).double()
    batch = replace(batch, customer_history=torch.randint(50, (5, net.components)).double())
    net.coefficients.data.normal_(0, 0.3)
    nearby = net.coefficients.data + 1e-5 * torch.randn(10, len(net.coefficients))
    exact = torch.stack([LogitNetwork.replicates(net, batch, each[None])[0] for each in nearby])
    torch.testing.assert_close(net.replicates(batch, nearby), exact, atol=2e-8, rtol=0)
    assert (exact[0] - exact[1]).abs().max() > 1e-6
