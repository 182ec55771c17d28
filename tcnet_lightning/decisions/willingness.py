"""Willingness to pay: the change in an item's price that offsets a change in one of its features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, format_list, nearest
from tcnet_lightning.core.schema import CategoricalFeature, Schema
from tcnet_lightning.data_modules import derived
from tcnet_lightning.data_modules.io.outputs import Result, deliver
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.decisions.arguments import as_list, describes_items, numeric_values, rows_with
from tcnet_lightning.decisions.intervals import ratio_interval
from tcnet_lightning.decisions.market import Market
from tcnet_lightning.decisions.money import Money
from tcnet_lightning.decisions.notes import between, change_notes, population, with_interval
from tcnet_lightning.decisions.reading import read_offers, refuse_sampled
from tcnet_lightning.decisions.responses import rising_demand
from tcnet_lightning.decisions.utility import Utility
from tcnet_lightning.runtime.checkpoint import ModelSource, load
from tcnet_lightning.runtime.outputs import check_outputs

OVERALL = "overall"
QUANTILES = 0.1, 0.25, 0.5, 0.75, 0.9
QUANTILE_WINDOW = 0.02  # a quantile is the mean of this much of the distribution, which steadies its interval
MAX_LEVELS = 30
SHOWN = 30
SAME = 1e-3  # figures within this fraction of the overall one get no rows of their own


def wtp(
    ckpt_path: ModelSource,
    input: Source,
    feature: str,
    price: str,
    reference: str | None = None,
    only: Sequence[str] = (),
    weight: str | None = None,
    taken: str | None = None,
    history: Source = None,
    all_rows: bool = False,
    output: str | None = None,
    data: dict[str, Any] | None = None,
) -> Result:
    """Give the price change that offsets one more unit of a feature, or a level, with 95% intervals, as a data frame.

    It is positive for what people like, and negative for what they dislike, such as travel time.

    Args:
        ckpt_path: A checkpoint or a run folder.
        input: A table laid out as in training. It needs no labels.
        feature: A numeric item feature; a categorical one, for all its levels; or one level, as in brand=Acme.
        price: The item feature that holds the price. The result is in its units.
        reference: The level to compare with. By default, the most common one in training.
        only: The items to average over. By default, all.
        weight: A column that says how much each situation counts. By default, that of training, if the table has it.
        taken: For `sequential`: the column that marks the items already taken.
        history: A table of the customers' earlier situations, with their choices.
        all_rows: Use every row, also those that `keep` and `exclude` leave out.
        output: A .csv or .parquet file to write.
        data: Settings for reading the input where they differ from training.
    """
    trained = load(ckpt_path, data)
    check_outputs(trained, [input, history], table=output)
    refuse_sampled(trained, "a willingness to pay")
    table = read_offers(trained, input, [], weight, taken, all_rows)
    levels = Levels.parse(trained.schema, table, feature, reference)
    numbers = [price] if levels else [price, feature]
    rows = rows_with(table, as_list(only), "only") if as_list(only) else np.ones(len(table.item), bool)
    for name in numbers:
        rows &= ~np.isnan(numeric_values(trained.schema, table, name))
        if not describes_items(table, name):
            raise ChoiceError(f"{name!r} is the same for all items of a situation, so no item's price can offset it.")
    if feature == price:
        raise ChoiceError("`feature` and `price` must be different columns.")
    market = Market.of(trained, table, Money(), history).with_replicates()
    utility = Utility.of(market, rows & ~table.taken, numbers)

    price_slope = utility.slope(price)
    gains = utility.level_gains(levels.feature, levels.reference, levels.others) if levels else [utility.slope(feature)]
    names = [f"{levels.feature}={level}" for level in levels.others] if levels else [feature]
    ratios = Ratios(utility, price, price_slope)
    figures = [(name, *row) for name, gain in zip(names, gains, strict=True) for row in ratios.rows(gain)]
    frame = pl.DataFrame(figures, ["feature", "group", "wtp", "low", "high"], orient="row").fill_nan(None)
    frame = frame.sort(pl.col("group") != OVERALL, maintain_order=True)

    for text in (*change_notes(trained, table, numbers), *ratios.notes(frame)):
        console.note(text)
    gain = f"each level in place of {levels.reference}" if levels else f"one more unit of {feature}"
    _show(f"The change in {price} that offsets {gain}, over {population(table)}", frame)
    console.out.print(_in_words(frame, price, levels), soft_wrap=True)
    return deliver(frame, input, output)


@dataclass(frozen=True)
class Levels:
    """The levels of a categorical item feature to put a price on."""

    feature: str
    reference: str
    others: Sequence[str]

    @classmethod
    def parse(cls, schema: Schema, table: Table, text: str, reference: str | None) -> Self | None:
        """From `FEATURE` or `FEATURE=LEVEL`. It is None for any other feature."""
        specs = {spec.name: spec for spec in schema.item_codes}
        feature, _, level = (text, "", "") if text in derived.names(table) else text.partition("=")
        if feature not in specs:
            if feature == table.roles.item:
                raise ChoiceError(f"To put a price on {feature!r}, copy it to a column among the item features.")
            if feature in [spec.name for spec in schema.customer_codes]:
                raise ChoiceError(f"{feature!r} describes the customer, so no item's price can offset it.")
            if level or reference is not None:
                raise ChoiceError(f"{feature!r} is no categorical item feature of this model, so it has no levels.")
            return None
        known = _by_frequency(specs[feature])
        for given in filter(None, [level, reference]):
            if str(given) not in known:
                raise ChoiceError(f"The model knows no {feature} {given!r}. Nearest: {nearest(str(given), known)}.")
        if len(known) < 2 or level == str(reference):
            raise ChoiceError(f"A willingness to pay compares two different levels of {feature!r}.")
        reference = next(name for name in known if name != level) if reference is None else str(reference)
        others = [level] if level else [name for name in known if name != reference]
        if len(others) > MAX_LEVELS:
            console.note(f"Of {len(others):,} levels, the {MAX_LEVELS} most common are used. Name any other one.")
        return cls(feature, reference, others[:MAX_LEVELS])


def _by_frequency(spec: CategoricalFeature) -> list[str]:
    """The levels seen in training, the most common first."""
    return [spec.levels[1 + code] for code in np.argsort(-np.array(spec.counts[1:]), kind="stable")]


@dataclass(frozen=True)
class Ratios:
    """Gains in utility over the slope of utility in price. Both are [K, tastes, groups], as `Utility` gives them."""

    utility: Utility
    price: str
    price_slope: np.ndarray

    def __post_init__(self) -> None:
        if not self.utility.shares[0] @ (self.price_slope[0, :, 0] < 0) > 0.5:
            raise rising_demand(self.price, "an average item")

    @property
    def why_no_mean(self) -> str | None:
        if self.utility.reaches_zero(self.price):
            return f"Some people's coefficient of {self.price} is arbitrarily near 0, so a ratio to it has no mean"
        if (self.price_slope[0, :, 0] >= 0).any():
            return f"Utility does not fall with {self.price} for everyone, so a mean over people makes no sense"
        return None

    def rows(self, gain: np.ndarray) -> Iterator[tuple[str, float, float, float]]:
        """The overall figure, then those that differ from it: by class or quantile, and by item."""
        shares, classes, slope = self.utility.shares, self.utility.classes, self.price_slope
        with np.errstate(divide="ignore", invalid="ignore"):
            each = -gain / slope
        mean_slope = np.einsum("kt,ktg->kg", shares, slope)
        if self.why_no_mean:
            central = np.stack([_quantile(ratios, shares, 0.5) for ratios in np.moveaxis(each, -1, 0)], -1)
        else:
            central = np.einsum("kt,ktg->kg", shares, each)

        def row(name: str, draws: np.ndarray, denominator: np.ndarray) -> tuple[str, float, float, float]:
            if not denominator[0] < 0:
                return name, np.nan, np.nan, np.nan
            scale = self.utility.market.trained.model.replicate_scale
            value, low, high = ratio_interval(draws * denominator, denominator, scale).tolist()
            return name, value, low, high

        def differ(values: np.ndarray) -> bool:
            return not np.allclose(values, central[0, 0], rtol=SAME, atol=0)

        yield row(OVERALL, central[:, 0], mean_slope[:, 0])
        if classes:
            yield from (row(name, each[:, k, 0], slope[:, k, 0]) for k, name in enumerate(classes))
        elif differ(each[0, :, 0]):
            for level in QUANTILES:
                yield row(f"quantile {level:.0%}", _quantile(each[..., 0], shares, level), mean_slope[:, 0])
        if differ(central[0]):
            yield from (row(name, central[:, g], mean_slope[:, g]) for g, name in enumerate(self.utility.items, 1))

    def notes(self, frame: pl.DataFrame) -> Iterator[str]:
        if reason := self.why_no_mean:
            yield f"{reason}. The overall figure is the median."
        if rising := self.utility.shares[0] @ (self.price_slope[0, :, 0] >= 0):
            yield f"For {rising:.1%} of people, the model's utility rises with {self.price}."
        if empty := frame.filter(pl.col("wtp").is_null())["group"].unique(maintain_order=True).to_list():
            yield f"There is no figure for {format_list(empty)}, where demand does not fall with {self.price}."
        if frame["low"].is_infinite().any():
            yield f"An interval is unbounded where the data cannot rule out that {self.price} has no effect."


def _quantile(values: np.ndarray, shares: np.ndarray, level: float) -> np.ndarray:
    """[K] a weighted quantile of values [K, tastes]."""
    order = values.argsort(1)
    values, shares = np.take_along_axis(values, order, 1), np.take_along_axis(shares, order, 1)
    upper = shares.cumsum(1)
    inside = np.minimum(upper, level + QUANTILE_WINDOW / 2) - np.maximum(upper - shares, level - QUANTILE_WINDOW / 2)
    return (np.where(inside > 0, values, 0) * inside).sum(1) / QUANTILE_WINDOW


def _show(title: str, frame: pl.DataFrame) -> None:
    if len(frame) > SHOWN:
        title += f": the first {SHOWN} of {len(frame):,} rows"
    rows = [
        (feature, group, "" if np.isnan(value) else f"{value:+.4g}", between(low, high, "+.4g"))
        for feature, group, value, low, high in frame.head(SHOWN).fill_null(np.nan).rows()
    ]
    console.show_table(title, ["feature", "group", "wtp", "95% interval"], rows)


def _in_words(frame: pl.DataFrame, price: str, levels: Levels | None) -> str:
    """The first figure as a sentence in which the amount is positive."""
    feature, _, value, low, high = frame.fill_null(np.nan).row(0)
    if np.isinf(low):
        return f"These data do not tell what {feature} is worth, since they do not show that {price} matters."
    if levels:
        better, worse = (levels.others[0], levels.reference)[:: 1 if value >= 0 else -1]
        gain = f"{levels.feature} {better} in place of {worse}"
    else:
        gain = f"one unit {'more' if value >= 0 else 'less'} of {feature}"
    low, high = (low, high) if value >= 0 else (-high, -low)
    return f"People would accept {abs(value):.4g} more {price} for {gain}{with_interval(low, high, '.4g')}."
