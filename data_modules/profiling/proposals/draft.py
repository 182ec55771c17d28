"""A proposed config, and the part of it that all layouts share: what to do with the columns of a situation."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from tcnet_lightning.data_modules.basket import BasketTable
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.lineage import is_price
from tcnet_lightning.data_modules.long import LongTable
from tcnet_lightning.data_modules.profiling.customers import find_customers, find_order
from tcnet_lightning.data_modules.profiling.sample import Column, hints_at
from tcnet_lightning.data_modules.user_table import UserTable
from tcnet_lightning.data_modules.validation.splits import SPLIT_NAMES
from tcnet_lightning.data_modules.wide import WideTable

OPTIONAL = ("order", "customer", "weight")
"""Settings that a config can do without."""

BLANK = "?"
"""What the user must fill in."""


class Fit(IntEnum):
    """How unlikely it is that a table has a draft's structure by accident."""

    DOUBTFUL = 0
    LOOSE = 1
    GOOD = 2
    EXACT = 3


@dataclass
class Draft:
    layout: type[LongTable | WideTable | BasketTable]
    fit: Fit = Fit.LOOSE
    settings: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # for each setting
    left_out: dict[str, str] = field(default_factory=dict)  # why a column is no feature
    complete: bool = True  # it has no blanks

    def set(self, setting: str, value: Any, reason: str) -> None:
        """Propose a value, unless it is empty."""
        self.settings[setting], self.reasons[setting] = value, reason
        if value in (None, False, [], {}):
            del self.settings[setting]

    def leave_out(self, column: str, reason: str) -> None:
        """Take a feature, or a column with a role, out of the settings."""
        self.left_out[column] = reason
        for setting in {"item_features", "customer_features", "categorical"} & self.settings.keys():
            names = self.settings[setting]
            kept = [name for name in names if name != column]
            value = {name: names[name] for name in kept} if isinstance(names, dict) else kept
            self.set(setting, value, self.reasons[setting])
        for setting in OPTIONAL:
            if self.settings.get(setting) == column:
                del self.settings[setting]
        if "customer" not in self.settings:
            self.settings.pop("order", None)

    def data(self, source: Source) -> UserTable:
        return self.layout(source, **self.settings)

    def features(self, columns: Sequence[Column]) -> list[str]:
        """The names of the columns that can be features. The others are recorded as left out."""
        for column in columns:
            if reason := _why_no_feature(column):
                self.left_out.setdefault(column.name, reason)
        return [column.name for column in columns if column.name not in self.left_out]

    def mark_codes(self, columns: Sequence[Column]) -> None:
        """Propose as categorical the features among these whose numbers, by their names, are codes."""
        features = [*self.settings.get("item_features", ()), *self.settings.get("customer_features", ())]
        whole = [column.name for column in columns if column.is_whole and not column.is_flag]
        codes = [name for name in whole if name in features and hints_at("codes", name) and not is_price(name)]
        self.set("categorical", codes, "whole numbers that, by their names, are codes")

    def describe_situations(self, columns: Sequence[Column], key: Collection[str] = ()) -> None:
        """Give roles to columns with one row for each situation. Those of the `key` are no features."""
        roles: dict[str, tuple[Column, str]] = {}
        if customers := find_customers(columns):
            roles["customer"] = customers[0]
            if order := find_order(customers[0][0], columns):
                roles["order"] = order
        for column in reversed(columns):
            if column.distinct > 1 and column.labels.names.str.to_lowercase().is_in(list(SPLIT_NAMES)).all():
                roles["split_column"] = column, "it says train, val or test"
            elif hints_at("weight", column.name) and (column.numbers >= 0).all():
                roles["weight"] = column, "by its name; remove this line for an unweighted fit"
        for role, (column, reason) in roles.items():
            self.set(role, column.name, reason)

        used = {*key, *(column.name for column, _ in roles.values())}
        self.left_out |= {column.name: "an id" for column, _ in customers if column.name not in used}
        names = self.features([column for column in columns if column.name not in used])
        self.set("customer_features", names, "one value for each situation; list numeric codes under `categorical`")

    def as_yaml(self, path: str, heading: Sequence[str]) -> str:
        lines = [f"# {line}" for line in heading]
        lines += ["data:", f"  class_path: {self.layout.__name__}  # GUESS"]
        lines += ["  init_args:", f"    path: {quoted(path)}"]
        for setting, value in self.settings.items():
            lines.append(f"    {setting}: {quoted(value)}  # GUESS: {_one_line(self.reasons[setting])}")
        lines += [f"# Left out {quoted(name)}: {_one_line(reason)}." for name, reason in self.left_out.items()]
        return "\n".join(lines) + "\n"


def _why_no_feature(column: Column) -> str | None:
    if column.distinct == 1:
        return "it is constant"
    if column.counts_rows:
        return "a running number"
    if column.is_date:
        return "a date"
    named_as_id = hints_at("id", column.name) and (column.is_text or column.is_whole) and not column.is_flag
    if named_as_id:
        return "an id"
    if column.is_text and column.distinct > max(len(column) / 2, 20) and not is_price(column.name):
        return "an id, or other text that seldom repeats"
    return None


def quoted(value: Any) -> str:
    """As JSON, which is YAML in which every name stays text."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in text)


def sql_name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def _one_line(comment: str) -> str:
    """A comment may quote a column's name, which must not end it."""
    return "".join(character if character.isprintable() else " " for character in comment)
