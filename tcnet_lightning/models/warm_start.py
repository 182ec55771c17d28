"""Starting from a trained model's weights, on data that may have new items, levels and features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.core.schema import CategoricalFeature, NumericFeature, Schema
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.facts import TableFacts
from tcnet_lightning.data_modules.validation.item_ids import respelt
from tcnet_lightning.models import distillation
from tcnet_lightning.nets.parts import spread
from tcnet_lightning.tasks.base import ChoiceTask

Labels = Sequence[str]
MAX_SHARE_OUTSIDE = 0.1  # of a feature's quantiles beyond its old range, before it gets new knots
MAX_SPREAD_RATIO = 10  # beyond it, a feature is taken to be in another unit


@dataclass(frozen=True)
class WarmStart:
    """What a new model takes from a trained one."""

    description: dict[str, Any]  # its class and settings
    architecture: dict[str, Any]
    net: nn.Module
    task: ChoiceTask
    facts: TableFacts  # of its training table

    @property
    def schema(self) -> Schema:
        return self.task.schema

    def extend(self, new: Schema, facts: TableFacts) -> Schema:
        """The new data's schema, with the scaling and the codes that the weights were trained on."""
        self.facts.refuse_other_units(facts)
        old = self.schema
        if old.no_purchase != new.no_purchase:
            raise ChoiceError("A warm start needs the same `no_purchase` setting as the model that it starts from.")
        items = replace(new.items, levels=tuple(respelt(new.items.levels, old.item_ids)))  # 1.0 is the old item 1
        return replace(
            new,
            items=_extend_levels(old.items, items),
            item_numbers=_extend_numbers(old.item_numbers, new.item_numbers),
            item_codes=_extend_codes(old.item_codes, new.item_codes),
            customer_numbers=_extend_numbers(old.customer_numbers, new.customer_numbers),
            customer_codes=_extend_codes(old.customer_codes, new.customer_codes),
        )

    @torch.no_grad()
    def copy_to(self, net: nn.Module, schema: Schema) -> float:
        """Copy the weights that have a place in `net`, and give the share of its own that they make up.

        The weights of new items, levels and features start at zero.
        """
        weights, labels = dict(self.net.named_parameters()), axis_labels(self.net, self.schema)
        axes = [(labels[name], new) for name, new in axis_labels(net, schema).items() if labels.get(name)]
        trained = {name: parameter for name, parameter in net.named_parameters() if parameter.requires_grad}
        copied = 0
        for name, parameter in trained.items():
            if name in weights and (values := _aligned(weights[name], parameter.shape, axes)) is not None:
                parameter.copy_(values)
                copied += parameter.numel()
        return copied / max(sum(parameter.numel() for parameter in trained.values()), 1)

    def can_teach(self, task: ChoiceTask) -> bool:
        """Whether `teach` is possible: both choose one item, and the old model needs no history."""
        return not (task.whole_basket or self.task.whole_basket or self.schema.panel)

    def teach(self, net: nn.Module, task: ChoiceTask, data: ChoiceData) -> None:
        """Train the net to give the old model's probabilities on the new training rows."""
        batches = data.sample("train", distillation.ROWS)
        distillation.distil(net, task, self.net.to(batches[0].item.device).eval(), self.task, batches)


def axis_labels(net: nn.Module, schema: Schema) -> dict[str, Labels]:
    """The names along every axis that may grow: the vocabularies, and each module's lists called `...labels`."""
    found: dict[str, Labels] = {
        f"levels of {code.name}": code.levels for code in (*schema.item_codes, *schema.customer_codes)
    }
    found["items"] = schema.items.levels
    for path, module in net.named_modules():
        lists = {name: value for name, value in vars(module).items() if isinstance(value, list)}
        found |= {f"{path}.{name}": value for name, value in lists.items() if name.endswith("labels")}
    return found


def _aligned(values: Tensor, shape: torch.Size, axes: list[tuple[Labels, Labels]]) -> Tensor | None:
    """The old values in the new shape, or None if no labels explain the difference."""
    if values.dim() != len(shape):
        return None
    for axis, (old_size, new_size) in enumerate(zip(values.shape, shape, strict=True)):
        if old_size != new_size:
            sources = _sources(old_size, new_size, axes)
            if sources is None:
                return None
            zeros = torch.zeros_like(values.narrow(axis, 0, 1))
            values = torch.cat([values, zeros], axis).index_select(axis, torch.tensor(sources))
    return values


def _sources(old_size: int, new_size: int, axes: list[tuple[Labels, Labels]]) -> list[int] | None:
    """Each new position's old one, or `old_size` for none.

    An axis is a list of labels, perhaps repeated, and perhaps followed by some columns of the net's own.
    """
    for old, new in sorted(axes, key=lambda pair: -len(pair[0])):
        repeats, extra = divmod(old_size, len(old))
        if repeats and new_size == repeats * len(new) + extra:
            position = {label: index for index, label in enumerate(old)}
            sources = [
                repeat * len(old) + position[label] if label in position else old_size
                for repeat in range(repeats)
                for label in new
            ]
            return [*sources, *range(old_size - extra, old_size)]
    return None


def _extend_levels(old: CategoricalFeature, new: CategoricalFeature) -> CategoricalFeature:
    """New levels come last. A level keeps its old count where that is higher, as the weights have seen those rows."""
    counts = dict(zip(old.levels, old.counts, strict=True))
    for level, count in zip(new.levels, new.counts, strict=True):
        counts[level] = max(count, counts.get(level, 0))
    return replace(new, levels=tuple(counts), counts=tuple(counts.values()))


def _extend_codes(
    old: Sequence[CategoricalFeature], new: Sequence[CategoricalFeature]
) -> tuple[CategoricalFeature, ...]:
    _require_features(old, new)
    by_name = {code.name: code for code in new}
    return (*[_extend_levels(code, by_name.pop(code.name)) for code in old], *by_name.values())


def _extend_numbers(old: Sequence[NumericFeature], new: Sequence[NumericFeature]) -> tuple[NumericFeature, ...]:
    _require_features(old, new)
    by_label, kept = {number.label: number for number in new}, []
    for number in old:
        now = by_label.pop(number.label, number)
        ratio = now.scale * spread(now) / (number.scale * spread(number))
        if len(number.knots) == 1:
            kept.append(now)
        elif min(len(number.knots), len(now.knots)) > 2 and not 1 / MAX_SPREAD_RATIO < ratio < MAX_SPREAD_RATIO:
            console.note(
                f"{now.name} varies {ratio:.3g} times as much as before, as in another unit. It is scaled anew."
            )
            kept.append(now)
        else:
            kept.append(replace(number, knots=_knots(number, now), direction=now.direction))
    return (*kept, *by_label.values())


def _knots(old: NumericFeature, new: NumericFeature) -> tuple[float, ...]:
    """The old knots, unless a feature with a direction has left them: beyond them no response can be learnt."""
    knots = tuple((new.centre + new.scale * knot - old.centre) / old.scale for knot in new.knots)
    outside = sum(not old.knots[0] - 1e-6 <= knot <= old.knots[-1] + 1e-6 for knot in knots)
    has_moved = new.direction and len(knots) > 1 and outside > MAX_SHARE_OUTSIDE * len(knots)
    return knots if has_moved else old.knots


def _require_features(
    old: Sequence[NumericFeature | CategoricalFeature], new: Sequence[NumericFeature | CategoricalFeature]
) -> None:
    if absent := sorted({feature.name for feature in old} - {feature.name for feature in new}):
        raise ChoiceError(
            f"A warm start needs every feature of the model that it starts from, in the same role and of the same "
            f"type. The new data lacks {format_list(absent)}."
        )
