"""The penalty, which draws each item's and level's terms toward those of the typical one."""

import torch
from torch import Tensor

from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN
from tcnet_lightning.nets.mnl import Entries, MNLNetwork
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
    """

    def __init__(self, net: MNLNetwork) -> None:
        schema, device = net.schema, net.coefficients.device
        numbers, terms = len(schema.item_numbers), len(net.coefficients)
        outside = [NO_PURCHASE] if schema.no_purchase else []

        def place(start: int, *blocks: Tensor) -> Tensor:
            matrix, block = torch.zeros(terms, terms, dtype=torch.float64), torch.block_diag(torch.zeros(0, 0), *blocks)
            matrix[start : start + len(block), start : start + len(block)] = block
            return matrix.to(device)

        def goods(entries: Entries) -> Tensor:
            return squares(entries, [entry for entry in range(entries.size) if entry not in outside])

        def tastes(items: Tensor, unknown_levels: bool = False) -> Tensor:
            levels = [squares(each, range(1 if unknown_levels else each.size)) for each in net.customer_levels]
            customer = torch.block_diag(
                torch.eye(len(schema.customer_numbers)).double() * (not unknown_levels), *levels
            )
            return place(net.item_width + net.constants.size, torch.kron(items, customer))

        kinds = {
            "item levels": place(numbers, *(squares(each, range(each.size)) for each in net.item_levels)),
            "constants": place(net.item_width, goods(net.constants)),
            "customer × item": tastes(goods(net.tastes)),
            "customer × no-purchase": tastes(squares(net.tastes, outside)),
        }
        self.kinds = {name: matrix for name, matrix in kinds.items() if matrix.any()}
        self.scale = torch.ones(terms, dtype=torch.float64, device=device)
        self.scale[:numbers] = torch.tensor([spread(number) for number in schema.item_numbers])
        self.fixed = torch.diag(FLOOR * self.scale**2)
        self.fixed += place(numbers, *(squares(each, [UNKNOWN]) for each in [*net.item_levels, net.constants]))
        self.fixed += tastes(squares(net.tastes, [UNKNOWN]))
        self.fixed += tastes(squares(net.tastes, range(1, net.tastes.size)), unknown_levels=True)

    def __call__(self, strengths: Strengths) -> Tensor:
        return sum((strength * self.kinds[name] for name, strength in strengths.items()), self.fixed)
