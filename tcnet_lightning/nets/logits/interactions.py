"""Terms that differ by item, or count for some items only. To the rest of a logit they are more item numbers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError, nearest
from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN, NumericFeature, Schema
from tcnet_lightning.nets.logits.entries import Entries, item_codes

MAX_INTERACTIONS = 512
KINDS = ("item_numbers", "item_codes", "customer_numbers", "customer_codes")
"""The fields of a `Schema`, and of a `Batch`, that hold features."""

ItemLists = Mapping[str, Sequence[str | int]]


def feature_names(schema: Schema, side: Literal["item", "customer", ""] = "") -> list[str]:
    """The features of one side, or of both, each once."""
    return list(dict.fromkeys(each.name for kind in KINDS if kind.startswith(side) for each in getattr(schema, kind)))


class Interaction(nn.Module):
    """One feature's columns times each of G groups of items. An empty cell counts as 0, beside its own marker."""

    members: Tensor  # [items, G] how far each item belongs to each group

    def __init__(self, schema: Schema, name: str, suffixes: list[str], members: Tensor) -> None:
        super().__init__()
        self.name = name
        self.kind = next(kind for kind in KINDS if any(each.name == name for each in getattr(schema, kind)))
        self.positions = [k for k, each in enumerate(getattr(schema, self.kind)) if each.name == name]
        inputs = [getattr(schema, self.kind)[k] for k in self.positions]
        if isinstance(inputs[0], NumericFeature):
            self.levels, self.offset = None, inputs[0].centre / inputs[0].scale
        else:
            self.levels = levels = Entries(inputs[0], len(inputs[0]))
            self.entries = levels.others(levels.reference)
            inputs = [NumericFeature(levels.level_name(entry), 0.0, 1.0, (0.0, 1.0)) for entry in self.entries]
        self.numbers = [replace(each, name=each.name + suffix, centre=0.0) for each in inputs for suffix in suffixes]
        self.register_buffer("members", members, persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        values = getattr(batch, self.kind)[..., self.positions]
        if self.levels is None:
            missing = values[..., 1:]  # of width 0 if no training cell was empty
            values = torch.cat([(values[..., :1] + self.offset) * (1 - missing.sum(-1, keepdim=True)), missing], -1)
        else:
            values = self.levels.one_hot(values[..., 0])[..., self.entries]
        if self.kind.startswith("customer"):
            values = values[:, None]
        return (values[..., None] * self.members[batch.item][:, :, None]).flatten(2)


class Interactions(nn.Module):
    """Replaces the features named in `by_item` or `only` by their interactions, in `schema` and in each batch.

    Args:
        by_item: Features with a slope for each item.
        only: The items for which a feature counts. They share one slope, unless it is in `by_item` too.
        without: Features to leave out.
    """

    def __init__(self, schema: Schema, by_item: Sequence[str], only: ItemLists, without: Sequence[str]) -> None:
        super().__init__()
        features = feature_names(schema)
        require_known("by_item", by_item, features)
        require_known("only", only, features)
        names = [name for name in features if name in by_item or name in only]
        self.parts = nn.ModuleList(
            parts := [
                Interaction(schema, name, *_groups(schema, name, name in by_item, only.get(name))) for name in names
            ]
        )
        self.removed = {*names, *without}
        added = [number for part in parts for number in part.numbers]
        _require_few(len(added))
        self.kept = {
            kind: [k for k, each in enumerate(getattr(schema, kind)) if each.name not in self.removed] for kind in KINDS
        }
        inputs: dict = {kind: tuple(getattr(schema, kind)[k] for k in kept) for kind, kept in self.kept.items()}
        self.sources = [each.name for each in inputs["item_numbers"]] + [p.name for p in parts for _ in p.numbers]
        """The feature behind each item number of `schema`."""
        inputs["item_numbers"] += tuple(added)
        self.schema = replace(schema, **inputs)

    def forward(self, batch: Batch) -> Batch:
        if not self.removed:
            return batch
        inputs = {kind: getattr(batch, kind)[..., kept] for kind, kept in self.kept.items()}
        inputs["item_numbers"] = torch.cat([inputs["item_numbers"], *(part(batch) for part in self.parts)], -1)
        return replace(batch, **inputs)


def require_known(setting: str, names: Iterable[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            advice = f"The nearest are {nearest(name, dict.fromkeys(known))}." if known else "The data has no features."
            raise ChoiceError(f"`{setting}` names {name!r}, which is not a feature that it can take. {advice}")


def _require_few(terms: int) -> None:
    if terms > MAX_INTERACTIONS:
        raise ChoiceError(
            f"`by_item` and `only` ask for {terms:,} interactions with items, and the limit is {MAX_INTERACTIONS}. "
            "List fewer items in `only`."
        )


def _groups(schema: Schema, name: str, by_item: bool, only: Sequence[str | int] | None) -> tuple[list[str], Tensor]:
    """What each group of items adds to a term's name, and the groups' members [items, G]."""
    of_items = name in feature_names(schema, "item")
    if only is None:
        # No-purchase has no item features, and a customer feature needs one item as its reference.
        codes = list(range(1 if of_items and not schema.no_purchase else 2, len(schema.items)))
    else:
        codes = list(dict.fromkeys(item_codes(schema, only, f"only.{name}")))
    if not codes or schema.unlabelled:
        raise ChoiceError(f"There is no item for which {name!r} could count. `by_item` and `only` need named items.")
    if of_items and schema.no_purchase and NO_PURCHASE in codes:
        raise ChoiceError(f"`only.{name}` names the no-purchase option, which has no item features.")
    _require_few(len(codes))
    members = (torch.arange(len(schema.items))[:, None] == torch.tensor(codes)).float()
    if only is None:  # an unseen item takes the mean slope
        counts = torch.tensor(schema.items.counts).float() @ members
        members[UNKNOWN] = counts / counts.sum()
    if by_item:
        return [f" × {schema.items.levels[code]}" for code in codes], members
    suffix = "" if of_items else f" × {' + '.join(schema.items.levels[code] for code in codes)}"
    return [suffix], members.sum(1, keepdim=True)
