"""Known figures of the real files."""

import json
from collections import Counter
from zipfile import ZipFile

import pytest

import tcnet_lightning as tc

IN_SAMPLE = {"split_fractions": [1.0, 0.0, 0.0]}


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("Car", {}, {"situations": 4654, "largest_set": 6, "mean_set": 6}),
        ("SFWork", {}, {"situations": 5029, "largest_set": 6, "mean_set": 4.38}),
        ("SFShop", {}, {"situations": 3157, "largest_set": 8, "mean_set": 7.20}),
        ("Hotel", {}, {"situations": 6615, "largest_set": 11, "mean_set": 7.43}),
        ("Bakery", {}, {"situations": 20_000, "mean_set": 50, "largest_basket": 8, "mean_basket": 3.56}),
        ("Swissmetro", {}, {"situations": 10_728 - 9, "largest_set": 3}),
        ("Swissmetro", {"biogeme_example": True}, {"situations": 6768, "largest_set": 3}),
        ("ModeCanada", {}, {"situations": 4324, "largest_set": 4, "mean_set": 15_520 / 4324}),
    ],
)
def test_statistics(name, settings, expected, real_data):
    data = getattr(tc, name)(real_data, **settings)
    data.prepare()
    assert {key: data.summary[key] for key in expected} == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("name", "constants", "expected"),
    [("Car", False, -7391.830), ("SFWork", True, -4132.916), ("SFShop", True, -4962.190)],
)
def test_the_logit_has_the_known_log_likelihood(name, constants, expected, real_data):
    run = tc.fit(getattr(tc, name)(real_data, **IN_SAMPLE), tc.MNL(item_constants=constants))
    assert tc.load(run).model.log_likelihood == pytest.approx(expected, abs=0.01)


def test_swissmetro_gives_biogemes_logit(real_data):
    model = tc.load(tc.fit(tc.Swissmetro(real_data, biogeme_example=True, **IN_SAMPLE), "MNL")).model
    assert model.log_likelihood == pytest.approx(-5331.252, abs=0.01)
    coefficients = model.coefficients().set_index("term")["coefficient"]
    assert list(100 * coefficients[["time", "cost"]]) == pytest.approx([-1.2779, -1.0838], abs=2e-4)


@pytest.mark.parametrize("hotel", range(1, 6))
def test_hotel_has_exactly_the_published_transactions(hotel, real_data):
    instance = json.loads(ZipFile(real_data / "hotel/hotel.zip").read(f"hotel/instance_{hotel}.json"))
    label = instance["product_labels"]
    published = Counter(
        (
            frozenset(label[str(product)] for product in each["offered_products"] if product),
            label.get(str(each["product"])),
        )
        for part in instance["transactions"].values()
        for each in part
    )
    table = tc.Hotel(real_data, hotel=hotel).table()
    rooms = table.item.text().to_numpy()
    spans = map(slice, table.offsets[:-1], table.offsets[1:])
    assert Counter((frozenset(rooms[at]), next(iter(rooms[at][table.chosen[at]]), None)) for at in spans) == published
