"""The penalty, which draws each item's and level's terms toward those of the typical one."""

import torch
from torch import Tensor

from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN
from tcnet_lightning.nets.logits.entries import Entries
from tcnet_lightning.nets.mnl import MNLNetwork
from tcnet_lightning.nets.parts import spread

FLOOR = 1e-4
"""The ridge on every term, against a loss summed over situations. It only keeps a degenerate fit finite."""

Strengths = dict[str, float]


def squares(entries: Entries, which: list[int] | range) -> Tensor:
    """The quadratic form that sums, over some entries, the squared distance from the mean entry."""
    shares = entries.shares.double().cpu()
    distances = (torch.eye(entries.size) - shares / shares.sum().clamp(min=1e-9))[list(which)]
    return distances.T @ distances


class Ridge:
    """The penalty is ½ cᵀ M c for coefficients c, where M is this called with a strength for each of `kinds`.

    Entry 0, which unseen ids and levels take, also has a standard normal prior around the mean entry. So it is
    typical unless enough rare ones in the training rows say otherwise.

    Args:
        plain: Leave that prior off wherever training rows take entry 0, which gives the maximum likelihood.
    """

    def __init__(self, net: MNLNetwork, plain: bool = False) -> None:
        self.net, schema = net, net.schema
        numbers, outside = len(schema.item_numbers), [NO_PURCHASE] if schema.no_purchase else []

        def goods(entries: Entries) -> Tensor:
            return squares(entries, [entry for entry in range(entries.size) if entry not in outside])

        kinds = {
            "item levels": self._place(numbers, *(squares(each, range(each.size)) for each in net.item_levels)),
            "constants": self._place(net.item_width, goods(net.constants)),
            "customer × item": self._tastes(goods(net.tastes)),
            "customer × no-purchase": self._tastes(squares(net.tastes, outside)),
        }
        self.kinds = {name: matrix for name, matrix in kinds.items() if matrix.any()}
        self.scale = torch.ones_like(net.coefficients, dtype=torch.float64)
        self.scale[:numbers] = torch.tensor([spread(number) for number in schema.item_numbers])
        self.fixed = torch.diag(FLOOR * self.scale**2) + self._unknown_prior(plain)

    def __call__(self, strengths: Strengths) -> Tensor:
        return sum((strength * self.kinds[name] for name, strength in strengths.items()), self.fixed)

    def unknown(self) -> Tensor:
        """[P] bool: the coefficients that belong to an entry 0."""
        net = self.net

        def first(numbers: int, codes: list[Entries]) -> Tensor:
            return torch.cat([torch.zeros(numbers, dtype=torch.bool), *(torch.arange(c.size) == 0 for c in codes)])

        tastes = first(0, [net.tastes])[:, None] | first(len(net.schema.customer_numbers), net.customer_levels)
        items = first(len(net.schema.item_numbers), [*net.item_levels, net.constants])
        return torch.cat([items, tastes.flatten()]).to(self.scale.device)

    def make_typical(self, coefficients: Tensor) -> Tensor:
        """Coefficients [..., P] with every entry 0 moved to the mean entry."""
        unknown = self.unknown()
        prior = (torch.diag(FLOOR * self.scale**2) + self._unknown_prior(plain=False))[unknown]
        typical = coefficients.clone()
        typical[..., unknown] = (
            -coefficients[..., ~unknown] @ torch.linalg.solve(prior[:, unknown], prior[:, ~unknown]).T
        )
        return typical

    def _unknown_prior(self, plain: bool) -> Tensor:
        net = self.net

        def prior(entries: Entries) -> Tensor:
            return squares(entries, [] if plain and entries.counts[UNKNOWN] else [UNKNOWN])

        levels = torch.block_diag(0 * torch.eye(len(net.schema.customer_numbers)), *map(prior, net.customer_levels))
        return (
            self._place(len(net.schema.item_numbers), *map(prior, [*net.item_levels, net.constants]))
            + self._tastes(prior(net.tastes))
            + self._tastes(squares(net.tastes, range(1, net.tastes.size)), levels)
        )

    def _place(self, start: int, *blocks: Tensor) -> Tensor:
        """[P, P] with the blocks along the diagonal from `start`."""
        terms, block = len(self.net.coefficients), torch.block_diag(torch.zeros(0, 0), *blocks)
        matrix = self.net.coefficients.new_zeros(terms, terms, dtype=torch.float64)
        matrix[start : start + len(block), start : start + len(block)] = block
        return matrix

    def _tastes(self, items: Tensor, customer: Tensor | None = None) -> Tensor:
        """[P, P] from a form over the items and one over the customer's columns, by default all of them."""
        net = self.net
        if customer is None:
            levels = (squares(each, range(each.size)) for each in net.customer_levels)
            customer = torch.block_diag(torch.eye(len(net.schema.customer_numbers)), *levels)
        return self._place(net.item_width + net.constants.size, torch.kron(items, customer.double()))
