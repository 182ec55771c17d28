"""Known customers: `python -m benchmarks.panels [accuracy] [scale] [million]`. By default, the first two.

Each customer's last fifth is the test set, and every model sees the training and validation choices as history.
Cracker.csv, Catsup.csv and Train.csv, of the R package Ecdat, are read from $TCNET_TEST_DATA/panels.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import tcnet_lightning as tc
from benchmarks.common import data_dir, quietly, scratch, seconds, show
from benchmarks.scoring import public_table, run_rival
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.simulator import GUEST_COLUMNS
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation.splits import SPLITS, TEST
from tcnet_lightning.history.estimation import fit_population
from tcnet_lightning.history.loyalty import DECAYS, loyalty
from tcnet_lightning.history.personal_logit import PersonalLogit
from tcnet_lightning.history.summaries import summarise
from tcnet_lightning.history.visibility import Timeline
from tcnet_lightning.inference.history import without_history
from tcnet_lightning.inference.prediction import probabilities
from tcnet_lightning.models.base import ChoiceModel

SCANNER = {name: f"{name}.{{item}}" for name in ("price", "feat", "disp")}
ECDAT = {
    "Cracker": (["sunshine", "kleebler", "nabisco", "private"], SCANNER),
    "Catsup": (["heinz41", "heinz32", "heinz28", "hunts32"], SCANNER),
    "Train": ({"1": "choice1", "2": "choice2"}, {n: f"{n}{{item}}" for n in ("price", "time", "change", "comfort")}),
}
MIXED_DRAWS = 256


def panels() -> Iterator[tuple[str, ChoiceData]]:
    for name, (items, features) in ECDAT.items():
        path = Path(data_dir("panels") or "", f"{name}.csv")
        if not path.exists():
            print(f"{name} is left out, since there is no {path}.", file=sys.stderr)
            continue
        roles = {"choice": "choice", "items": items, "item_features": features, "customer": "id"}
        yield name, tc.WideTable(str(path), **roles, split_by="latest")
    # Only the cost has a direction, as in the other panels.
    yield "Swissmetro", public_table("Swissmetro", split_by="latest", monotone={"time": "none", "headway": "none"})


def hiding_test_labels(store: Store) -> Store:
    return replace(store, labelled=store.split != TEST, earlier=np.empty(0))


def fitted(data: ChoiceData, model: ChoiceModel) -> tuple[ChoiceModel, Store]:
    with scratch() as folder:
        trained = tc.load(quietly(tc.fit, data, model, run_dir=folder))
        return trained.model, hiding_test_labels(trained.prepare_data().store)


def loss_on_test(model: ChoiceModel, store: Store) -> float:
    test = model.with_history(store).select(np.flatnonzero(store.split == TEST))
    return float(-np.log(probabilities(model, test)[test.chosen > 0]).mean())


def with_loyalty_columns(data: ChoiceData) -> ChoiceData:
    """The same choices, with loyalty shares and past tastes as item features.

    A past taste is the mean gap of the customer's chosen items to their sets, times this item's gap.
    """
    store, schema = hiding_test_labels(data.store), data.schema
    owner = np.repeat(np.arange(len(store)), store.sizes)
    gaps = store.item_numbers - (np.add.reduceat(store.item_numbers, store.offsets[:-1]) / store.sizes[:, None])[owner]
    tastes = Timeline.of(store, np.arange(len(store))).earlier_sums(gaps[store.chosen > 0])
    history = np.hstack([loyalty(store)[:, : len(DECAYS)], (tastes / (store.earlier[:, None] + 1))[owner] * gaps])
    items = {number.label: values for number, values in zip(schema.item_numbers, store.item_numbers.T, strict=True)}
    items |= {f"history_{k}": values for k, values in enumerate(history.T)}
    numbers = {f"number_{k}": values[owner] for k, values in enumerate(store.customer_numbers.T)}
    codes = {f"code_{k}": values[owner] for k, values in enumerate(store.customer_codes.T)}
    roles = {
        "situation": owner,
        "item": store.item,
        "chosen": store.chosen,
        "split": np.take(SPLITS, store.split[owner]),
    }
    return tc.LongTable(
        pl.DataFrame(roles | items | numbers | codes),
        situation="situation",
        item="item",
        chosen="chosen",
        split_column="split",
        item_features=list(items),
        customer_features=[*numbers, *codes],
        categorical=list(codes),
    )


def accuracy_rows() -> Iterator[list[str]]:
    table = []
    for name, data in panels():
        data.setup()
        random = dict.fromkeys(["constant", *(number.name for number in data.schema.item_numbers)], "normal")
        loyal = with_loyalty_columns(data)
        loyal.setup()
        default, store = fitted(data, tc.TCNet())
        scores = [
            loss_on_test(*fitted(data, tc.MNL())),
            loss_on_test(*fitted(data, tc.MixedLogit(random, correlated=True, draws=MIXED_DRAWS))),
            loss_on_test(*fitted(loyal, tc.MNL())),
            float(run_rival("LightGBM", loyal)["losses"].mean()),
            loss_on_test(default, store),
            loss_on_test(default, without_history(store)),
        ]
        table.append(scores)
        yield [name, *(f"{score:.4f}" for score in scores)]
    yield ["Mean", *(f"{score:.4f}" for score in np.mean(table, 0))]


def simulated(searches: int, guests: int) -> ChoiceData:
    frame = tc.simulate_hotels(searches, smallest=3, largest=5, guests=guests)
    return tc.LongTable(frame, **GUEST_COLUMNS, split_by="latest")


def scale_rows(cases: list[tuple[int, int]]) -> Iterator[list[object]]:
    for searches, guests in cases:
        data = simulated(searches, guests)
        data.setup()
        net = PersonalLogit(data.schema, item_ids=True)
        stages = partial(fit_population, net, data.store, 0), partial(summarise, net, data.store)
        with scratch() as folder:
            whole = seconds(partial(quietly, tc.fit, data, run_dir=folder))
        yield [f"{searches:,}", f"{guests:,}", *map(seconds, stages), whole]


if __name__ == "__main__":
    parts = sys.argv[1:] or ["accuracy", "scale"]
    if "accuracy" in parts:
        models = ["MNL", "Mixed logit", "Loyalty logit", "LightGBM with loyalty", "TCNet", "TCNet, as newcomers"]
        show("Test cross-entropy on panels", ["Panel", *models], accuracy_rows())
    cases = [(5_000, 500), (5_000, 1)] if "scale" in parts else []
    cases += [(100_000, 10_000), (1_000_000, 100_000)] if "million" in parts else []
    if cases:
        header = ["Situations", "Customers", "Fitting the population", "Summarising histories", "The whole fit"]
        show("Seconds on simulated hotel searches, with 3 to 5 hotels each", header, scale_rows(cases))
