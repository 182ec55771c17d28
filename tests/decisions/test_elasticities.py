import numpy as np
import polars as pl
import pytest
from PIL import Image

import tcnet_lightning as tc
from benchmarks.assortment import true_own_elasticities
from tcnet_lightning.decisions import differences, elasticities
from tests.decisions.references import searches, shares, with_probabilities

FRAME = searches(30, 40, 50).filter(pl.col("hotel") <= "H06").with_columns(guests=1 + pl.col("search") % 3)


@pytest.mark.parametrize(("step", "tolerance"), [(0.05, 1e-2), (0.01, 5e-4)])
def test_the_logits_closed_form(mnl, step, tolerance):
    slope = tc.load(mnl).model.coefficients().set_index("term").coefficient["price"]
    rows = with_probabilities(mnl, FRAME).sort("hotel")
    p, price = (
        rows.pivot("hotel", index="search", values=v).sort("search").fill_null(0)[:, 1:] for v in ("p", "price")
    )
    p, price, weight = p.to_numpy(), price.to_numpy(), FRAME.unique("search").sort("search")["guests"].to_numpy()
    every = np.column_stack([p, 1 - p.sum(1)])
    responses = every[:, :, None] * (np.eye(7, 6) - p[:, None]) * slope * price[:, None]
    expected = np.einsum("n,nij->ij", weight, responses) / (weight @ every)[:, None]

    matrix = tc.elasticity(mnl, FRAME, "price", step=step)
    assert matrix["hotel"].to_list() == [*matrix.columns[1:], "no_purchase"]
    assert matrix[:, 1:].to_numpy() == pytest.approx(expected, rel=tolerance, abs=1e-4)


def test_tcnet_is_near_the_simulators_truth(net):
    frame, hotels = searches(400), ["H01", "H02", "H03", "H04", "H05", "H06"]
    own = tc.elasticity(net, frame, "price", only=hotels)[:, 1:].to_numpy().diagonal()
    assert own.mean() == pytest.approx(true_own_elasticities(frame, hotels).mean(), rel=0.25)


def test_a_customer_feature_gives_one_column(mnl):
    up, down, now = (shares(mnl, FRAME.with_columns(pl.col("nights") * k))["share"] for k in (1.05, 0.95, 1))
    matrix = tc.elasticity(mnl, FRAME, "nights")
    assert matrix.columns == ["hotel", "nights"]
    assert matrix["nights"].to_list()[:-1] == pytest.approx(((up - down) / (0.1 * now)).to_list(), abs=1e-4)


def test_a_large_catalogue_is_cut_to_its_largest_shares(mnl, tcnet, monkeypatch):
    monkeypatch.setattr(elasticities, "MAX_ITEMS", 20)
    frame = searches(100)
    frame.write_csv("t.csv")
    flags = "--input t.csv --feature price --output o.csv --plot p.png"
    outcome = tcnet("elasticity", "--ckpt_path", mnl, *flags.split())
    assert set(pl.read_csv("o.csv").columns[1:]) == set(shares(mnl, frame).top_k(20, by="share")["hotel"])
    assert "the 20 with the largest shares" in outcome.err
    assert "falls in 100.0% of the rows" in outcome.out
    Image.open("p.png").verify()


def test_negative_values_are_not_taken_for_a_wrong_sign(mnl, capsys):
    assert tc.elasticity(mnl, FRAME.with_columns(price=-20), "price", only="H01")["H01"][0] > 0
    said = capsys.readouterr()
    assert "negative values" in said.err
    assert "falls in 100.0% of the rows" in said.out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"feature": "purpose"}, "categorical"),
        ({"feature": "prise"}, "Nearest: 'price'"),
        ({"feature": "price", "step": 5}, "0.05 for 5%"),
        ({"feature": "price", "only": ["H99"]}, "which no situation"),
    ],
)
def test_bad_requests_are_refused(mnl, settings, message):
    with pytest.raises(tc.ChoiceError, match=message):
        tc.elasticity(mnl, FRAME, **settings)


def test_the_logits_shortcut_equals_moving_one_item_at_a_time(mnl, monkeypatch):
    frame, hotels = searches(60), ["H01", "H02", "H03", "H07"]
    short = tc.elasticity(mnl, frame, "price", only=hotels, intervals=True)
    monkeypatch.setattr(differences, "has_closed_form", lambda *_: False)
    plain = tc.elasticity(mnl, frame, "price", only=hotels, intervals=True)
    assert short[:, 2:].to_numpy() == pytest.approx(plain[:, 2:].to_numpy(), abs=1e-3)


def test_a_long_job_uses_a_sample_and_says_so(net, monkeypatch, capsys):
    frame = searches(400, 55, 60).filter(pl.col("hotel") <= "H03")
    whole = tc.elasticity(net, frame, "price")[:, 1:].to_numpy()
    monkeypatch.setattr(elasticities, "MAX_SCORED_ROWS", 1)
    monkeypatch.setattr(elasticities, "MIN_SITUATIONS", 100)
    assert tc.elasticity(net, frame, "price")[:, 1:].to_numpy() == pytest.approx(whole, rel=0.06, abs=0.12)
    assert "a random 100 of its situations" in capsys.readouterr().err
