"""A starting config for a bare table. All of it is guessed, for the user to confirm."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io import sources
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.io.text_files import UnevenRows
from tcnet_lightning.data_modules.parsing import cells
from tcnet_lightning.data_modules.validation.splits import SPLIT_NAMES

SAMPLE_ROWS = 20_000
HINTS = {
    "situation": r"id$|^id|case|situation|basket|receipt|order|invoice|transaction|trip|search",
    "item": r"item|alt|mode|product|prop|sku|brand|type|option|description",
    "chosen": r"cho[is]|book|bought|purchas|select|pick",
    "available": r"avail|(^|[\W_])av($|[\W_])|offered|in.?stock",
    "weight": r"^(weight|wgt|wt)s?$",
    "group": r"^(id|(person|respondent|customer|user|member|household)([\W_]?id)?)$",
    "quantity": r"^(quantity|qty|units)$",
    "occasion": r"day|date|store|shop|till|register|branch",
}
DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})\b|^$"

Guesses = dict[str, tuple[Any, str]]
"""Each argument's value, and the reason for it."""


def propose(source: Source) -> str:
    """A config as YAML text, with a comment on each guess."""
    name = sources.name_of(source)
    try:
        table, names = _sample(source)
        layout, guesses = _long(table) or _wide(table) or _till_log(table, name)
        guesses = {"columns": (names, "its first row holds numbers, so it has no header")} | guesses
    except UnevenRows:
        if (lines := _lines(source)) is None:
            raise
        layout, guesses = "BasketTable", lines
    path = str(source) if sources.is_path(source) else "FILE"
    return "".join(
        [
            "# A starting config. Confirm each line marked GUESS, then run: tcnet check --config THIS_FILE\n",
            f"data:\n  class_path: {layout}  # GUESS\n  init_args:\n    path: {_yaml(path)}\n",
            *(f"    {key}: {_yaml(value)}  # GUESS: {why}\n" for key, (value, why) in guesses.items() if value),
        ]
    )


def _yaml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)  # JSON is YAML in which every name stays text


def _sample(source: Source) -> tuple[pl.DataFrame, list[str] | None]:
    """The first rows of each named column, as text, and the names made up if there is no header."""
    name, grid = sources.name_of(source), sources.open_raw_table(source, [], sources.AS_FOUND)
    numbers = pl.Series(grid.header).str.strip_chars().cast(pl.Float64, strict=False).count()
    names = [f"column{at + 1}" for at in range(len(grid.header))] if numbers > len(grid.header) / 2 else None
    grid = sources.open_raw_table(source, [], sources.ReadOptions(columns=names)) if names else grid
    named = {cell.strip(): at for at, cell in enumerate(grid.header) if cell.strip()}
    rows = sources.collect(grid.read({str(at): at for at in named.values()}).head(SAMPLE_ROWS), name)
    if not len(rows):
        raise ChoiceError(f"{name} has no rows.")
    flat = {column: rows[str(at)] for column, at in named.items() if cells.is_plain(rows[str(at)].dtype)}
    return pl.DataFrame({column: cells.labels(values).text() for column, values in flat.items()}), names


def _hinted(role: str, columns: Sequence[str]) -> list[str]:
    return [column for column in columns if re.search(HINTS[role], column, re.IGNORECASE)]


def _hinted_first(role: str, columns: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*_hinted(role, columns), *columns]))


def _keys(table: pl.DataFrame) -> list[str]:
    """The columns that could tie a few rows together, the finest first."""
    counts = {column: table[column].n_unique() for column in table.columns}
    fitting = [column for column, count in counts.items() if max(len(table) / 500, 1) < count < len(table)]
    return _hinted_first("situation", sorted(fitting, key=lambda column: -counts[column]))


def _long(table: pl.DataFrame) -> tuple[str, Guesses] | None:
    values = {column: cells.numbers(cells.labels(table[column]))[0] for column in table.columns}
    flags = [column for column, numbers in values.items() if set(np.unique(numbers)) == {0, 1}]
    single = next(_long_by(table, _keys(table), values, flags), None)
    if single is None or single["task"][0] == "multi":
        # Surveys number their questions anew for each person.
        for pair in combinations([column for column in table.columns[:4] if column not in flags], 2):
            key = table.select(pl.concat_str(pair, separator="|").alias("|".join(pair))).to_series()
            if key.n_unique() == key.rle().len():
                for found in _long_by(table.with_columns(key), [key.name], values, flags):
                    if found["task"][0] == "single":
                        features = [name for name in found["customer_features"][0] if name not in pair]
                        return "LongTable", found | {
                            "situation": (pair, "together they tie the rows of one choice"),
                            "group": (pair[0], "a random split keeps its situations together"),
                            "customer_features": (features, found["customer_features"][1]),
                        }
    return ("LongTable", single) if single else None


def _long_by(
    table: pl.DataFrame, keys: Sequence[str], values: dict[str, np.ndarray], flags: Sequence[str]
) -> Iterator[Guesses]:
    for situation in keys:
        once = [c for c in table.columns if c != situation and not table.select(situation, c).is_duplicated().any()]
        items = sorted((c for c in once if table[c].n_unique() < len(table)), key=lambda c: table[c].n_unique())
        owner = cells.labels(table[situation]).codes
        for chosen in _hinted_first("chosen", flags):
            picks = np.bincount(owner, values[chosen])
            item = _hinted_first("item", [column for column in items if column != chosen])
            splits_sets = ((picks > 0) & (picks < np.bincount(owner))).any()
            if item and splits_sets and (_hinted("chosen", [chosen]) or (picks == 1).mean() > 0.99):
                yield _long_roles(table, situation, item[0], chosen, picks, flags)


def _long_roles(
    table: pl.DataFrame, situation: str, item: str, chosen: str, picks: np.ndarray, flags: Sequence[str]
) -> Guesses:
    available = _hinted("available", flags)[:1]
    rest = [column for column in table.columns if column not in (situation, item, chosen, *available)]
    most = table.group_by(situation).n_unique().max()
    shared = [column for column in rest if most[column].item() == 1]
    cut = len(table) == SAMPLE_ROWS  # then some situations lack rows that come later in the file
    return {
        "situation": (situation, "it ties together the rows of one choice"),
        "item": (item, "it never repeats within a situation"),
        "chosen": (chosen, "it is 0 or 1"),
        "available": (next(iter(available), None), "by its name"),
        "task": ("multi" if picks.max() > 1 else "single", f"the most items chosen at once is {picks.max():g}"),
        "no_purchase": (bool(picks.max() == 1 and (picks == 0).sum() > cut), "some situations choose nothing"),
        "item_features": (
            [column for column in rest if column not in shared],
            "they vary within a situation; remove any known only after the choice",
        ),
        **_of_situations(table, shared),
    }


def _of_situations(table: pl.DataFrame, columns: Sequence[str]) -> Guesses:
    splits = [column for column in columns if table[column].str.to_lowercase().is_in(list(SPLIT_NAMES)).all()]
    special = {
        "split_column": (splits, "it says train, val or test"),
        "weight": (_hinted("weight", columns), "by its name"),
        "group": (_hinted("group", columns), "by its name; a random split keeps its situations together"),
    }
    guesses: Guesses = {role: (found[0], why) for role, (found, why) in special.items() if found}
    features = [column for column in columns if column not in [value for value, _ in guesses.values()]]
    features = [column for column in features if not table[column].str.contains(DATE).all()]
    why = "one value for each situation, and no date; remove ids, and list numeric codes under `categorical`"
    return guesses | {"customer_features": (features, why)}


def _wide(table: pl.DataFrame) -> tuple[str, Guesses] | None:
    patterns: dict[str, list[str]] = defaultdict(list)
    for column in table.columns:
        for shape in (r"(.+[\W_])([^\W_]+)()", r"()([^\W_]+)([\W_].+)", r"(.*[^\W\d_])(\d+)()"):
            if found := re.fullmatch(shape, column):
                patterns[f"{found[1]}{{item}}{found[3]}"].append(found[2])

    # The items are a set of names that a pattern runs through, and that some other column chooses among.
    candidates = []
    for items in {tuple(items): None for items in patterns.values() if len(items) > 1}:
        own = {pattern: names for pattern, names in patterns.items() if len(names) > 1 and set(names) <= set(items)}
        own |= {p: patterns[p] for p in _hinted("available", list(patterns)) if set(patterns[p]) <= set(items)}
        used = {pattern.replace("{item}", item) for pattern, names in own.items() for item in names}
        for choice in (column for column in table.columns if column not in used):
            codes = cells.labels(table[choice]).names.to_list()
            by_name = {i: c for i in items for c in codes if re.fullmatch(rf"(.*\D)?{re.escape(i)}", c, re.IGNORECASE)}
            if len(by_name) > 1 or (_hinted("chosen", [choice]) and 1 < len(codes) <= len(items) + 1):
                # TRAIN_TT reads both ways. Availability and the number of codes tell which part is the item.
                named = (
                    len(by_name) == len(codes),
                    bool(_hinted("chosen", [choice])),
                    bool(_hinted("available", [*own])),
                )
                fits = len(items) in (len(codes), len(set(codes) - {"", "0"}))
                rank = *named, fits, len(used), -abs(len(codes) - len(items))
                candidates.append((rank, items, choice, codes, by_name, own, used))
    if not candidates:
        return None
    _, items, choice, codes, by_name, own, used = max(candidates, key=lambda candidate: candidate[0])

    available = _hinted("available", list(own))[:1]
    features = {re.sub(r"[\W_]?\{item\}[\W_]?", "", p): p for p in own if p not in available}
    spare = [code for code in codes if code not in by_name.values()]
    if by_name and not ("0" in spare and len(by_name) < len(items)):  # or else the codes may count from 0
        mapped, why = {item: by_name.get(item, item) for item in items}, "each with its code in `choice`"
        why += f"; it also holds {_yaml(spare[:5])}: map `no_purchase` to that, or `exclude` it" * bool(spare)
    else:  # only the user knows which code is which item, so the config must not run as it stands
        mapped, why = dict.fromkeys(items, "?"), f"replace each ? with its code in `choice`: {_yaml(codes)}"
    return "WideTable", {
        "choice": (choice, "its values stand for the items"),
        "items": (list(items) if all(item == code for item, code in mapped.items()) else mapped, why),
        "item_features": (features, "columns that repeat for each item"),
        "available": (next(iter(available), None), "by its name"),
        **_of_situations(table, [column for column in table.columns if column not in (*used, choice)]),
    }


def _till_log(table: pl.DataFrame, name: str) -> tuple[str, Guesses]:
    for column in table.columns:
        for separator in ";|,":
            listing = table[column].str.contains(rf"\D\{separator}|\{separator}\D")
            if listing.sum() > len(table) / 2:
                return "BasketTable", {
                    "item": (column, "its cells list several items"),
                    "item_separator": (separator, "between them"),
                    "task": ("sequential", "the next item; `multi` predicts whole baskets"),
                }
    quantity = _hinted("quantity", table.columns)[:1]
    keys = [column for column in _keys(table) if column not in quantity]
    basket = min(keys, key=lambda column: table[column].rle().len(), default=None)  # a basket's rows lie together
    basket = next(iter(_hinted("situation", [key for key in keys if not _hinted("item", [key])])), basket)
    others = [column for column in table.columns if column not in (basket, *quantity)]
    if basket is None or not others:
        raise ChoiceError(f"{name} has no layout that can be guessed. Write its config by hand: see docs/data.md.")
    key = [basket]
    if table[basket].rle().len() > table[basket].n_unique():  # receipt numbers may start again each day or store
        most = table.group_by(basket).n_unique().max()
        key[:0] = [c for c in _hinted("occasion", others) if most[c].item() > 1 and not _hinted("item", [c])]
        others = [column for column in others if column not in key] or others
    return "BasketTable", {
        "basket": (
            key if len(key) > 1 else basket,
            "no column marks a choice, so each row is taken to be an item bought",
        ),
        "item": (
            _hinted_first("item", sorted(others, key=lambda c: -table[c].n_unique()))[0],
            "by its name and values",
        ),
        "quantity": (next(iter(quantity), None), "by its name"),
        "task": ("sequential", "the next item; `multi` predicts whole baskets"),
    }


def _lines(source: Source) -> Guesses | None:
    """One basket a line, unless so few lines are uneven that the file is more likely damaged."""
    form = sources.ReadOptions(columns=["cells"])
    lines = sources.collect(sources.scan(source, ["cells"], form, rest="cells"), sources.name_of(source))["cells"]
    if lines.list.len().unique_counts().top_k(1).item() > 0.8 * len(lines):
        return None
    has_ids = lines.list.first().is_unique().all()
    return {
        "one_per_line": (True, "its lines differ in length"),
        "columns": (["basket", "item"][not has_ids :], "it is taken to have no header; if it has one, use its names"),
        "basket": ("basket" if has_ids else None, "the first cell never repeats"),
        "item": ("item", "this cell and all that follow"),
        "task": ("sequential", "the next item; `multi` predicts whole baskets"),
    }
