import json
import zipfile
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tcnet_lightning as tc
from tcnet_lightning.history import visibility
from tcnet_lightning.inference.prediction import probabilities

BRANDS = ["ash", "birch", "cedar"]
COLUMNS = {"situation": "trip", "item": "brand", "chosen": "bought", "item_features": ["price"]}
PANEL = {"customer": "shopper", "order": "week"}
QUICK = {"trainer": {"max_epochs": 2}}


def shopping(shoppers=40, trips=10, seed=0):
    """Each shopper has a favourite brand, and shops twice in every third week."""
    random = np.random.default_rng(seed)
    trip, brand = np.divmod(np.arange(shoppers * trips * 3), 3)
    shopper, price = trip // trips, random.uniform(1, 3, len(trip)).round(2)
    utility = 3 * (brand == shopper % 3) - price + random.gumbel(size=len(trip))
    return pl.DataFrame(
        {
            "trip": trip,
            "shopper": [f"person-{seed}-{number}" for number in shopper],
            "week": trip % trips * 3 // 4,
            "brand": np.array(BRANDS)[brand],
            "price": price,
            "bought": (utility.reshape(-1, 3).argmax(1)[trip] == brand).astype(int),
        }
    )


TRAINING, NEW = shopping(), shopping(12, seed=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = tc.LongTable(TRAINING, **COLUMNS, **PANEL, split_by="latest")
    return tc.load(tc.fit(data, run_dir=tmp_path_factory.mktemp("panel"), **QUICK))


def predicted(run, frame, history=None):
    return tc.predict(run, frame, history=history)["probability"].to_numpy()


def loss(run, frame, history=None):
    return -np.log(predicted(run, frame, history)[frame["bought"] == 1]).mean()


def relabelled(frame, where):
    """Another brand is bought in the marked trips."""
    moved = pl.col("bought").shift(1).fill_null(pl.col("bought").last()).over("trip")
    return frame.with_columns(bought=pl.when(where).then(moved).otherwise("bought"))


@settings(max_examples=12)
@given(st.integers(0, 119), st.integers(0, 1000))
def test_only_the_customers_strictly_earlier_labels_count(run, trip, seed):
    now = NEW.filter(trip=trip)
    earlier = (pl.col("shopper") == now["shopper"][0]) & (pl.col("week") < now["week"][0])
    some = (pl.col("trip").hash(seed) % 2 == 0) | (pl.col("trip") == trip)
    own = (NEW["trip"] == trip).to_numpy()
    before = predicted(run, NEW, NEW)[own]
    changed = relabelled(NEW, some & ~earlier)
    np.testing.assert_array_equal(predicted(run, changed, changed)[own], before)
    np.testing.assert_allclose(predicted(run, now, NEW), before, atol=1e-5)
    if now["week"][0]:
        assert np.abs(predicted(run, now, relabelled(NEW, earlier)) - before).max() > 1e-3


def test_no_split_sees_the_labels_of_a_later_one(tmp_path):
    """The splits alternate in time, so that test rows come before training rows."""
    frame = TRAINING.with_columns(split=pl.col("trip").mod(3).replace_strict({0: "test", 1: "val", 2: "train"}))

    def fit(frame, name):
        data = tc.LongTable(frame, **COLUMNS, **PANEL, split_column="split")
        return tc.load(tc.fit(data, run_dir=name, **QUICK))

    first, second = fit(frame, "first"), fit(relabelled(frame, pl.col("split") == "test"), "second")
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)
    assert tc.validate(first) == tc.validate(second)

    store = first.prepare_data().store
    row_split = store.split.repeat(3)
    other = np.where(row_split > 0, np.roll(store.chosen.reshape(-1, 3), 1, 1).ravel(), store.chosen)
    before, after = (
        probabilities(first.model, first.model.with_history(replace(store, chosen=c))) for c in (store.chosen, other)
    )
    np.testing.assert_array_equal(before[row_split == 0], after[row_split == 0])
    assert (before != after)[row_split == 1].any()


def test_new_customers_are_predicted_from_their_history(run):
    late = NEW.filter(pl.col("week") > 4)
    assert loss(run, late, NEW) < 0.6 * loss(run, late)


def test_without_a_history_everyone_is_the_same_newcomer(run, capsys):
    newcomers = predicted(run, TRAINING.drop("shopper", "week", "bought"))
    np.testing.assert_allclose(predicted(run, TRAINING), newcomers, atol=1e-6)
    np.testing.assert_allclose(predicted(run, TRAINING, NEW.clear()), newcomers, atol=1e-6)
    np.testing.assert_allclose(predicted(run, TRAINING, NEW), newcomers, atol=1e-6)
    assert "everyone is predicted as a newcomer" in capsys.readouterr().err
    assert loss(run, NEW) < 1.2  # a guess scores 1.1, and so does the best model of a stranger


def test_scoring_and_prediction_agree_in_chunks_of_any_size(run, monkeypatch):
    monkeypatch.setattr(visibility, "CHUNK_ROWS", 1000)
    test = TRAINING.filter(
        pl.col("trip").is_in(pl.read_csv(run.path.parent / "split.csv").filter(split="test")[:, 0].implode())
    )
    expected = json.loads((run.path.parent / "metrics.json").read_text())["test"]["cross_entropy"]
    assert loss(run, test, TRAINING) == pytest.approx(expected, abs=1e-5)


def test_the_checkpoint_holds_no_customer(run):
    with zipfile.ZipFile(run.path) as archive:
        contents = b"".join(map(archive.read, archive.namelist()))
    assert b"birch" in contents and b"person-" not in contents


def test_without_an_order_a_history_is_earlier_except_where_it_overlaps(run):
    in_turn = NEW.with_columns(week=pl.col("trip"))
    unordered, last = NEW.drop("week"), pl.col("trip") % 10 == 9
    expected = predicted(run, in_turn, in_turn)
    np.testing.assert_allclose(predicted(run, unordered, in_turn), expected, atol=1e-5)
    dearer = pl.when(pl.col("brand") == "ash").then(pl.col("price") * 1.01).otherwise("price")
    assert (predicted(run, unordered.with_columns(price=dearer), in_turn)[::3] <= expected[::3]).all()
    # Ids that start afresh are no overlap.
    renumbered = unordered.filter(last).with_columns(pl.col("trip") - 9)
    np.testing.assert_allclose(
        predicted(run, renumbered, in_turn.filter(~last)), expected[NEW.select(last).to_series()], atol=1e-5
    )


def test_an_extract_or_an_edited_copy_of_a_wide_history_never_sees_its_own_choices():
    def wide(frame):
        frame = frame.with_columns(pick=pl.col("brand").filter(pl.col("bought") == 1).first().over("trip"))
        frame = frame.with_columns(shelf=pl.col("price").hash() % 3)
        return frame.pivot("brand", index=["trip", "shopper", "pick"], values=["price", "shelf"]).drop("trip")

    features = {name: f"{name}_{{item}}" for name in ("price", "shelf")}
    data = tc.WideTable(wide(TRAINING), choice="pick", items=BRANDS, item_features=features, customer="shopper")
    run, history = tc.load(tc.fit(data, run_dir="wide", **QUICK)), wide(NEW)
    whole = predicted(run, history, history).reshape(-1, 3)
    np.testing.assert_allclose(whole[9], predicted(run, history[9], history[:9]), atol=1e-5)
    np.testing.assert_allclose(predicted(run, history[4::5], history), whole[4::5].ravel(), atol=1e-5)
    dearer = history.with_columns(pl.col("^price_.*$") * 1.1)
    np.testing.assert_allclose(
        predicted(run, dearer, history)[27:30], predicted(run, dearer[9], history[:9]), atol=1e-5
    )
    # One old offer, asked about again, is a new situation wherever it stood.
    np.testing.assert_allclose(
        predicted(run, history[0], history), predicted(run, history[0], pl.concat([history[10:], history[:10]]))
    )


def test_unlabelled_alternatives_are_found_in_their_history_in_any_order_of_rows():
    data = tc.LongTable(TRAINING, **COLUMNS | {"item": None}, customer="shopper")
    run = tc.load(tc.fit(data, run_dir="unlabelled", **QUICK))
    np.testing.assert_allclose(predicted(run, NEW.reverse(), NEW)[::-1], predicted(run, NEW, NEW), atol=1e-5)


@pytest.mark.parametrize("dated", ["input", "history"])
def test_dates_beside_a_counter_are_refused(run, dated):
    dates = NEW.with_columns(week=pl.date(2024, 1, 1 + pl.col("week")))
    with pytest.raises(tc.ChoiceError, match="dates in both"):
        predicted(run, *((dates, NEW) if dated == "input" else (NEW, dates)))
    np.testing.assert_allclose(predicted(run, dates, dates), predicted(run, NEW, NEW))


def test_loyalty_to_an_item_that_training_never_saw(run):
    renamed = NEW.with_columns(pl.col("brand").replace({"ash": "yew", "birch": "oak"}))
    late = renamed.filter(pl.col("week") > 4)
    assert loss(run, late, renamed) < 0.9 * loss(run, late)


def test_own_probabilities_fall_with_price_for_any_history(run):
    ash, price = pl.col("brand") == "ash", pl.col("price")
    factors = 0.1, 1, 1.01, 1.5, 10
    edited = (NEW.with_columns(price=pl.when(ash).then(price * factor).otherwise(price)) for factor in factors)
    own = np.array([predicted(run, frame, NEW)[::3] for frame in edited])
    assert (np.diff(own, axis=0) <= 0).all() and own[-1].max() < 0.01


def test_models_that_cannot_use_a_history_say_so(capsys):
    logit = tc.fit(tc.LongTable(TRAINING, **COLUMNS, **PANEL), "MNL", run_dir="logit")
    np.testing.assert_array_equal(predicted(logit, NEW, NEW), predicted(logit, NEW))
    assert "`history` changes nothing" in capsys.readouterr().err
    with pytest.raises(tc.ChoiceError, match="without `customer`"):
        predicted(tc.fit(tc.LongTable(TRAINING, **COLUMNS), "MNL", run_dir="plain"), NEW, NEW)


def test_a_wide_table_gives_the_answers_of_the_long_one(run):
    def wide(frame):
        choices = frame.filter(bought=1).select("trip", choice="brand")
        return frame.pivot("brand", index=["trip", "shopper", "week"], values="price").join(choices, on="trip")

    layout = {"choice": "choice", "situation": "trip", "items": BRANDS, "item_features": {"price": "{item}"}}
    other = tc.fit(tc.WideTable(wide(TRAINING), **layout, **PANEL, split_by="latest"), run_dir="wide", **QUICK)
    np.testing.assert_allclose(predicted(other, wide(NEW), wide(NEW)), predicted(run, NEW, NEW), atol=1e-4)


@pytest.mark.parametrize("task", ["sequential", "multi"])
def test_earlier_baskets_inform_the_next(task):
    def till(seed, shoppers):
        """Each shopper mostly buys three of twelve goods."""
        random = np.random.default_rng(seed)
        usual = (random.random((shoppers, 12)).argsort(1) < 3).repeat(8, 0)
        receipt, good = (random.random(usual.shape) < np.where(usual, 0.8, 0.03)).nonzero()
        return pl.DataFrame({"receipt": receipt, "shopper": receipt // 8, "week": receipt % 8, "good": good})

    data = tc.BasketTable(till(0, 50), basket="receipt", item="good", task=task, **PANEL)
    run, log = tc.fit(data, trainer={"max_epochs": 4}), till(1, 10)
    last = log.filter(week=7)
    visits = last.unique("receipt").with_columns(good=None)
    found = tc.predict(run, visits, history=log).cast({"receipt": int, "good": int})
    bought = found.join(last, on=["receipt", "good"], how="semi")["probability"].mean()
    assert bought > 2 * found["probability"].mean()


def test_explain_measures_the_history(run):
    found = tc.explain(run, "out")
    assert found["importance"]["feature"].tolist() == ["(history)", "price"]
    assert (found["history"]["loss"] < found["history"]["loss_as_newcomer"]).all()
    moved = tc.explain(run, "out", input=NEW, history=NEW)["history"]
    assert moved["earlier_from"][0] == 0 and moved["probability_moved"][0] < 1e-6 < moved["probability_moved"][-1]
