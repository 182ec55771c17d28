"""Which columns of the user's file each feature is read or computed from."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from tcnet_lightning.data_modules.io.headers import plain
from tcnet_lightning.data_modules.parsing import cells, formulas
from tcnet_lightning.data_modules.parsing.cells import Labels
from tcnet_lightning.data_modules.validation.table import Table

PRICE_WORDS = ("price", "cost", "fare", "fee", "toll")


def words(name: str) -> list[str]:
    """The words of a name, in lower case: `priceUSD2` has `price` and `usd`."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).lower())


def is_price(name: str) -> bool:
    """Whether a name has a price word. The usual run-on spellings count, such as `totcost` and `lnprice`."""
    before = "log|ln|tot|total|unit|net|gross|list|sale|base|avg|mean|rel|air|bus|car|rail|train|taxi|fuel|ticket"
    pattern = rf"({before})?({'|'.join(PRICE_WORDS)})s?(usd|eur|gbp|chf)?"
    return any(re.fullmatch(pattern, word) for word in words(name))


@dataclass(frozen=True, eq=False)
class Definition:
    """How a feature gets its values: in every row, or in a wide table, in one item's rows."""

    feature: str
    item: str | None
    column: str  # of the file, or of `derive`
    formula: pl.Expr | None = None

    @property
    def inputs(self) -> list[str]:
        """The columns of the file that it reads."""
        return [self.column] if self.formula is None else list(dict.fromkeys(self.formula.meta.root_names()))

    def reads(self, column: str) -> bool:
        return plain(column) in map(plain, self.inputs)

    def rows(self, table: Table) -> np.ndarray:
        """[R] marks the rows that it applies to."""
        return np.ones(len(table.item), bool) if self.item is None else table.item.among(self.item)

    def compute(self, inputs: pl.DataFrame) -> pl.Series:
        assert self.formula is not None
        return formulas.evaluate(self.formula, inputs).alias(self.column)

    def evaluate(self, inputs: pl.DataFrame, column: str, values: pl.Series | np.ndarray) -> pl.Series:
        """Its value for each row of `inputs`, with other values in one column."""
        series = pl.Series(values, nan_to_null=True)
        if self.formula is None:
            return series
        replaced = [series.alias(name) for name in self.inputs if plain(name) == plain(column)]
        return self.compute(inputs.with_columns(replaced))


class Lineage:
    """The definitions of a table's features, and the values of the columns that their formulas read."""

    def __init__(self, table: Table) -> None:
        self.table, roles = table, table.roles
        self.definitions = [
            Definition(feature, item, column, self._formula(column))
            for feature in table.item_features | table.customer_features
            if not feature.startswith(formulas.INPUT)
            for item, column in roles.parts.get(feature, {None: feature}).items()
            if isinstance(column, str)
        ]

    def _formula(self, column: str) -> pl.Expr | None:
        derive = self.table.roles.derive
        follows = column in derive and not formulas.reads_other_rows(derive[column])  # as only format 1 allowed
        return formulas.parse(column, derive[column]) if follows else None

    @property
    def formula_inputs(self) -> list[str]:
        return list(dict.fromkeys(name for d in self.definitions if d.formula is not None for name in d.inputs))

    def of(self, feature: str) -> list[Definition]:
        return [definition for definition in self.definitions if definition.feature == feature]

    def readers(self, column: str) -> list[Definition]:
        return [definition for definition in self.definitions if definition.reads(column)]

    def input(self, column: str) -> pl.Series:
        """[R] a column as formulas see it. An edited one lies among the item features, so that it follows its rows."""
        table = self.table
        edited = table.item_features.get(formulas.INPUT + plain(column))
        if isinstance(edited, Labels):
            return edited.text().replace("", None).alias(column)
        if edited is not None:
            return pl.Series(column, edited, nan_to_null=True)
        assert table.inputs is not None
        names = [plain(name.removeprefix(formulas.INPUT)) for name in table.inputs.collect_schema()]
        values = table.inputs.select(pl.nth(names.index(plain(column))).alias(column)).collect().to_series()
        return values.gather(pl.Series(table.row).replace(-1, None))  # an added item has no row in the file

    def inputs(self, definition: Definition) -> pl.DataFrame:
        """[R, ·] all that a definition's formula reads."""
        return pl.DataFrame([] if definition.formula is None else [self.input(name) for name in definition.inputs])

    def source(self, definition: Definition) -> str | None:
        """The column of the file that a feature stands for, such as `fare` for `fare * (1 - season_ticket) / 100`."""
        if definition.formula is None:
            return definition.column
        inputs = {name: self.input(name) for name in definition.inputs}
        siblings = [other for other in self.of(definition.feature) if other is not definition]
        features = [other for other in self.definitions if other.formula is None]

        def suitability(name: str) -> tuple[bool, bool, bool, bool, int]:
            return (
                is_price(definition.feature) and is_price(name),
                not any(other.reads(name) for other in siblings),
                not self.same_within_situations(inputs[name]),
                not any(other.reads(name) for other in features),
                inputs[name].n_unique(),
            )

        numeric = [name for name, values in inputs.items() if values.dtype.is_numeric()]
        return max(numeric, key=suitability) if len(numeric) > 1 else next(iter(numeric), None)

    def same_within_situations(self, values: pl.Series) -> bool:
        frame = pl.DataFrame({"situation": self.table.owner, "value": values}).drop_nulls()
        return frame.n_unique() == frame["situation"].n_unique()


def as_numbers(values: pl.Series) -> np.ndarray:
    """A formula's result as floats, with NaN where it has none."""
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        return values.cast(pl.Float64).to_numpy()
    return cells.numbers(cells.labels(values))[0]
