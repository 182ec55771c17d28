"""The terms that users read: in their units, against a reference item and reference levels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tcnet_lightning.core.schema import UNKNOWN, NumericFeature
from tcnet_lightning.nets.mnl import Entries, MNLNetwork


@dataclass
class Terms:
    names: list[str]
    map: Tensor  # [len(names), P] from the net's coefficients to the terms
    size: Tensor  # [len(names)] an ordinary change of each term's input, in the user's units


def item_name(entries: Entries, entry: int) -> str:
    return entries.code.levels[entry] if entry != UNKNOWN else "(other items)"


def level_name(entries: Entries, entry: int) -> str:
    return f"{entries.code.name}={entries.code.levels[entry] if entry != UNKNOWN else '(other)'}"


def reference_level(entries: Entries) -> int:
    return min(1, entries.size - 1)


def contrasts(entries: Entries, reference: int) -> tuple[list[int], Tensor]:
    """The entries seen in training besides the reference, and the map to their differences from it."""
    others = [entry for entry in [*range(1, entries.size), UNKNOWN] if entry != reference and entries.counts[entry]]
    identity = torch.eye(entries.size, dtype=torch.float64)
    return others, identity[others] - identity[reference]


def inputs(numbers: tuple[NumericFeature, ...], codes: list[Entries], centred: bool) -> tuple[Terms, Tensor]:
    """The terms of one side's inputs, and the net's row for numbers of 0 at the reference levels."""
    scale = torch.tensor([number.scale for number in numbers], dtype=torch.float64)
    centre = torch.tensor([number.centre for number in numbers], dtype=torch.float64)
    names, blocks, origin = [number.label for number in numbers], [torch.diag(1 / scale)], [-centre / scale]
    for entries in codes:
        others, block = contrasts(entries, reference_level(entries))
        names += [level_name(entries, entry) for entry in others]
        blocks.append(block)
        origin.append(torch.eye(entries.size).double()[reference_level(entries)] - centred * entries.shares.cpu())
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
        rows[:, : net.item_width] = item_origin
    identity = torch.eye(net.tastes.size, dtype=torch.float64)
    gaps = identity[net.tastes(torch.tensor(items, dtype=torch.long))] - identity[reference]
    rows[:, net.item_width + net.constants.size :] = torch.kron(gaps, customer_origin[None])

    names = [
        *slopes.names,
        *(f"constant: {item_name(net.constants, entry)}" for entry in items),
        *(f"{name} × {item_name(net.tastes, entry)}" for entry in tasted for name in customer.names),
    ]
    size = torch.cat([slopes.size, torch.ones(len(items)), customer.size.repeat(len(tasted))])
    return Terms(names, matrix.to(net.coefficients.device), size.to(net.coefficients.device))
