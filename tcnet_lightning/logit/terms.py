"""The terms that users read: in their units, against a reference item and reference levels."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN, NumericFeature
from tcnet_lightning.nets.logits.entries import EMPTY_LEVEL, Entries
from tcnet_lightning.nets.mnl import MNLNetwork


@dataclass
class Terms:
    names: list[str]
    map: Tensor  # [len(names), P] the terms' derivatives by the net's coefficients
    size: Tensor  # [len(names)] an ordinary change of each term's input, in the user's units

    def select(self, kept: list[int]) -> Self:
        return type(self)([self.names[k] for k in kept], self.map[kept], self.size[kept])


def contrasts(entries: Entries, reference: int) -> tuple[list[int], Tensor]:
    """The entries seen in training besides the reference, and the map to their differences from it."""
    others, identity = entries.others(reference), torch.eye(entries.size, dtype=torch.float64)
    return others, identity[others] - identity[reference]


def inputs(numbers: tuple[NumericFeature, ...], codes: list[Entries], centred: bool) -> tuple[Terms, Tensor]:
    """The terms of one side's inputs, and the net's row for numbers of 0 at the reference levels."""
    scale = torch.tensor([number.scale for number in numbers], dtype=torch.float64)
    centre = torch.tensor([number.centre for number in numbers], dtype=torch.float64)
    names, blocks, origin = [number.label for number in numbers], [torch.diag(1 / scale)], [-centre / scale]
    for entries in codes:
        others, block = contrasts(entries, entries.reference)
        names += [entries.level_name(entry) for entry in others]
        blocks.append(block)
        reference = torch.eye(entries.size, dtype=torch.float64)[entries.reference]
        origin.append(reference - entries.shares.cpu() if centred else reference)
    size = torch.cat([scale, torch.ones(len(names) - len(numbers))])
    return Terms(names, torch.block_diag(*blocks), size), torch.cat(origin)


def user_terms(net: MNLNetwork, reference: int) -> Terms:
    """Slopes, constants, then customer × item terms. `reference` is an entry of the net's constants and tastes."""
    slopes, item_origin = inputs(net.schema.item_numbers, net.item_levels, centred=False)
    customer, customer_origin = inputs(net.schema.customer_numbers, net.customer_levels, centred=True)
    items, constants = contrasts(net.constants, reference)
    tasted, tastes = contrasts(net.tastes, reference)
    matrix = torch.block_diag(slopes.map, constants, torch.kron(tastes, customer.map.contiguous()))

    # A constant is the gap in utility where the user's numbers are 0, so it takes back what centring moved.
    rows = matrix[len(slopes.names) : len(slopes.names) + len(items)]
    if net.schema.no_purchase:
        goods = torch.tensor(
            [(reference == NO_PURCHASE) - (entry == NO_PURCHASE) for entry in items], dtype=torch.float64
        )
        rows[:, : net.item_width] = goods[:, None] * item_origin
    identity = torch.eye(net.tastes.size, dtype=torch.float64)
    gaps = identity[[entry if entry < net.tastes.size else UNKNOWN for entry in items]] - identity[reference]
    rows[:, net.item_width + net.constants.size :] = torch.kron(gaps, customer_origin[None])

    names = [
        *slopes.names,
        *(f"constant: {net.constants.item_name(entry)}" for entry in items),
        *(f"{name} × {net.tastes.item_name(entry)}" for entry in tasted for name in customer.names),
    ]
    size = torch.cat([slopes.size, torch.ones(len(items)), customer.size.repeat(len(tasted))])
    return Terms(names, matrix.to(net.coefficients.device), size.to(net.coefficients.device))


def drop_redundant_markers(net: MNLNetwork, terms: Terms, null: Tensor) -> Terms:
    """Leave out each term for empty cells that other terms determine, as where one item lacks a feature.

    The others then mean what they do in a table with 0, or the reference level, in those cells.

    Args:
        null: [P, n] directions of the coefficients that change no probability.
    """
    rows = {name: k for k, name in enumerate(terms.names)}
    centres = {number.name: number.centre for number in net.schema.item_numbers if not number.marks_missing}
    markers = {number.label: number.name for number in net.schema.item_numbers if number.marks_missing}
    for entries in net.item_levels:
        markers |= {entries.level_name(k): "" for k, level in enumerate(entries.levels) if level == EMPTY_LEVEL}

    matrix, dropped = terms.map, set()
    for marker in filter(rows.__contains__, markers):
        # The utility that an empty cell adds to that of a 0, which is to be made zero by a move along `null`.
        effect = matrix[rows[marker]]
        if markers[marker] in centres:
            effect = effect + centres[markers[marker]] * matrix[rows[markers[marker]]]
        along = effect @ null
        if (matrix[rows[marker]] @ null).norm() > 1e-4 and along.norm() > 1e-4:
            move = null @ along / along.square().sum()
            matrix, null = matrix - (matrix @ move).outer(effect), null - move.outer(along)
            dropped.add(rows[marker])
    return Terms(terms.names, matrix, terms.size).select([k for k in range(len(matrix)) if k not in dropped])
