"""The search for a wide table's columns: names that run through a set of items, and a column that chooses one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from tcnet_lightning.core.schema import NO_PURCHASE_NAME
from tcnet_lightning.data_modules.profiling.proposals.draft import BLANK, Draft, Fit, quoted, sql_name
from tcnet_lightning.data_modules.profiling.proposals.item_sets import ItemSet, item_sets
from tcnet_lightning.data_modules.profiling.sample import Column, hints_at
from tcnet_lightning.data_modules.wide import SLOT, WideTable

MAX_PERMUTED = 6  # items, whose every match with the codes is tried
CLEAR = 20.0  # a lead in a chi-squared statistic


@dataclass(frozen=True, eq=False)
class Match:
    """A way in which a table records the choice among a set of items."""

    item_set: ItemSet
    setting: str
    source: str  # a column or a pattern
    fit: Fit
    reason: str
    codes: dict[str, str] | None = None  # for each item, where `source` is a column
    spare: Sequence[str] = ()  # its other values
    evidence: float = 0

    @property
    def likelihood(self) -> tuple[float, ...]:
        named = any(hints_at(role, self.source) for role in ("chosen", "rank"))
        return named, self.fit == Fit.EXACT, len(self.item_set.columns), self.fit, -len(self.spare), self.evidence


def propose_wide(columns: Sequence[Column]) -> Draft | None:
    matches = [match for item_set in item_sets(columns) for match in _matches(item_set, columns)]
    return _draft(max(matches, key=lambda match: match.likelihood), columns) if matches else None


def _matches(item_set: ItemSet, columns: Sequence[Column]) -> Iterator[Match]:
    for pattern, family in item_set.patterns.items():
        if len(family) == len(item_set.items) and pattern != item_set.available:
            yield from _pattern_matches(item_set, pattern)
    for column in columns:
        fits = 1 < column.distinct <= len(item_set.items) + 2 and (column.is_text or column.is_whole)
        if fits and column not in item_set.columns and (match := _column_match(item_set, column)):
            yield match


def _pattern_matches(item_set: ItemSet, pattern: str) -> Iterator[Match]:
    """A column for each item that holds its choice, rank or count."""
    values, named = item_set.stacked(pattern), hints_at("chosen", pattern)
    totals, alone = np.nansum(values, 1), len(item_set.patterns) == 1
    if np.isin(values, [0, 1]).all():
        if (totals == 1).all() and np.ptp(values, axis=0).any() and (named or not alone):
            yield Match(item_set, "choice", pattern, Fit.GOOD, "exactly one of these columns is 1 in each row")
        elif named:
            yield Match(item_set, "choice", pattern, Fit.LOOSE, f"up to {totals.max():g} of these columns are 1")
        return
    ranks = np.sort(values, axis=1)
    if ((ranks == np.arange(1, ranks.shape[1] + 1)) | np.isnan(ranks)).all() and (totals > 0).all():
        if named or hints_at("rank", pattern) or ranks.shape[1] > 2:
            yield Match(item_set, "rank", pattern, Fit.GOOD, "these columns rank each row's items from 1")
    elif (named or hints_at("count", pattern.replace(SLOT, " "))) and (values == np.abs(values.round())).all():
        yield Match(item_set, "count", pattern, Fit.LOOSE, "they hold whole numbers from 0 up, and their name fits")


def _column_match(item_set: ItemSet, choice: Column) -> Match | None:
    """A column of codes: they spell the items, or their best match with the items explains the choices."""
    items, named = item_set.items, hints_at("chosen", choice.name)
    codes = sorted((name for name in choice.labels.names if name), key=lambda code: (len(code), code))

    def possible(mapping: dict[str, str]) -> bool:
        chosen = [item_set.offered[choice.labels.among(code), items.index(item)] for item, code in mapping.items()]
        return np.concatenate(chosen).mean() > 0.995

    def match(mapping: dict[str, str], fit: Fit, reason: str, evidence: float = 0) -> Match:
        spare = [code for code in codes if code not in mapping.values()]
        return Match(item_set, "choice", choice.name, fit, reason, mapping, spare, evidence)

    spelt = _spelt(items, codes)
    counts_from_zero = "0" in codes and "0" not in spelt.values() and len(spelt) < len(items)
    if len(set(spelt.values())) == len(spelt) >= max(2, len(codes) - 2) and not counts_from_zero:
        if choice.is_text:
            return match(spelt, Fit.EXACT, "its values name the items")
        evidence = item_set.evidence(item_set.response(choice, list(spelt.values())), list(map(items.index, spelt)))
        if named or (possible(spelt) and abs(evidence) >= CLEAR):
            return match(spelt, Fit.GOOD, "its values number the items", abs(evidence))
        return None

    if len(codes) > len(items) and (nothing := [c for c in codes if c == "0" or hints_at("opt_out", c)]):
        own = [code for code in codes if code != nothing[0]][: len(items)]
    else:
        own = codes[: len(items)]
    fit = Fit.LOOSE if len(item_set.patterns) > 1 and len(own) == len(items) else Fit.DOUBTFUL
    unknown = match(dict.fromkeys(items, BLANK), fit, f"replace each ? with one of {quoted(codes)}")
    if len(own) < len(items):
        return unknown if named else None
    in_order = tuple(range(len(items)))
    response = item_set.response(choice, own)
    allowed = np.array([item_set.offered[choice.labels.among(code)].mean(0) > 0.995 for code in own])
    numbered = all(item.isdigit() for item in items) and len(items) > 2 and len(choice) >= 50
    orders = [in_order] if numbered else list(permutations(in_order)) if len(items) <= MAX_PERMUTED else []
    scored = sorted(((item_set.evidence(response, o), o) for o in orders if allowed[in_order, o].all()), reverse=True)
    if scored:
        (best, order), second = scored[0], scored[1][0] if len(scored) > 1 else None
        leads = second is None or (best - second >= CLEAR and (order == in_order or best >= 2 * second))
        if leads and (named or best >= CLEAR):
            mapping = {items[position]: code for code, position in zip(own, order, strict=True)}
            reason = "of the ways to match its codes with the items, this one fits availability and features best"
            return match(mapping, Fit.GOOD if named else Fit.LOOSE, reason, best)
    return unknown if named or (scored and scored[0][0] >= 5 * CLEAR) else None


def _spelt(items: Sequence[str], codes: Sequence[str]) -> dict[str, str]:
    """The code of each item that one spells: `Bus` for `bus`, or with numbered items, `choice2` for `2` or `alt2`."""

    def by_number(names: Sequence[str]) -> dict[int, str]:
        found = [match for name in names if (match := re.fullmatch(r"(\D*)(\d+)(\.0)?", name))]
        return {int(match[2]): match[0] for match in found} if len({match[1] for match in found}) == 1 else {}

    by_name = {item: code for item in items for code in codes if code.lower() == item.lower()}
    numbered = by_number(codes)
    return {item: numbered[number] for number, item in by_number(items).items() if number in numbered} | by_name


def _draft(match: Match, columns: Sequence[Column]) -> Draft:
    item_set, draft = match.item_set, Draft(WideTable, match.fit)
    rest = [column for column in columns if column not in item_set.columns and column.name != match.source]
    patterns = [pattern for pattern in item_set.patterns if pattern not in (match.source, item_set.available)]
    names = {pattern: re.sub(r"[\W_]*\{item\}[\W_]*", "_", pattern).strip("_") for pattern in patterns}
    if match.codes is None:
        draft.set(match.setting, match.source, match.reason)
        draft.set("items", list(item_set.items), "the names that the columns run through")
        totals = np.nansum(item_set.stacked(match.source), 1)
        if match.setting == "choice":
            draft.set("task", "multi" if totals.max() > 1 else None, "some rows choose several items")
            draft.set("no_purchase", bool(totals.max() == 1 and not totals.all()), "some rows choose nothing")
    else:
        choice = next(column for column in columns if column.name == match.source)
        _set_items(draft, match, choice)
        for pattern, copy in _copies_of_chosen(match, choice, patterns, rest):
            draft.left_out[copy.name] = f"it gives the choice away: it is the chosen item's {pattern}"
            names[pattern] = copy.name if len(names[pattern]) <= 2 else names[pattern]

    taken = {column.name for column in rest if column.name not in draft.left_out} | {match.source, "item", "situation"}
    features = {}
    for pattern, name in names.items():
        unclear = not name or name in taken or name in features
        features[pattern.replace(SLOT, "item") if unclear else name] = pattern
    draft.set("item_features", features, "columns that repeat for each item")
    if item_set.available:
        draft.set("available", item_set.available, "they are 0 or 1, and their name fits")
    elif not item_set.offered.all():
        own = {item: [f[item].name for f in item_set.patterns.values() if item in f] for item in item_set.items}
        formulas = {f"has_{i}": " OR ".join(f"{sql_name(c)} IS NOT NULL" for c in own[i]) for i in own if own[i]}
        draft.set("derive", formulas, "an item whose columns are all empty was not on offer")
        draft.set("available", f"has_{SLOT}", "derived above")
    draft.describe_situations([column for column in rest if column.name not in draft.left_out])
    return draft


def _set_items(draft: Draft, match: Match, choice: Column) -> None:
    """Propose the choice column and the items' codes, with a meaning for each code that no item has."""
    codes = {item: (match.codes or {}).get(item, item) for item in match.item_set.items}
    draft.complete, reason, rare = BLANK not in codes.values(), "each with its code", []
    for code in match.spare if draft.complete else ():
        if choice.is_text and not hints_at("opt_out", code):
            codes[code] = code  # an item without columns of its own
        elif NO_PURCHASE_NAME not in codes and (choice.is_text or choice.labels.among(code).mean() >= 0.01):
            codes[NO_PURCHASE_NAME] = code
            reason += f"; {code} matches no item's columns, so it is taken as choosing nothing"
        else:
            rare.append(code)
    draft.set("choice", choice.name, match.reason if draft.complete else "its values could stand for the items")
    as_named = all(item == code for item, code in codes.items())
    draft.set("items", list(codes) if as_named else codes, reason if draft.complete else match.reason)
    share = choice.labels.among(*rare).mean()
    draft.set("exclude", {choice.name: rare} if rare else None, f"these codes match no item, in {share:.2%} of rows")


def _copies_of_chosen(
    match: Match, choice: Column, patterns: Sequence[str], columns: Sequence[Column]
) -> Iterator[tuple[str, Column]]:
    """The columns that repeat the chosen item's value of a pattern."""
    chosen = np.column_stack([choice.labels.among((match.codes or {}).get(item, "")) for item in match.item_set.items])
    for pattern in patterns if chosen.any() else ():
        values = match.item_set.stacked(pattern)
        for column in columns:
            same = values == column.numbers[:, None]
            if same[chosen].mean() > 0.99 and same[~chosen].mean() < 0.5:
                yield pattern, column
