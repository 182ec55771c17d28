"""The multinomial logit's loss and its derivatives, summed over batches and ranks in float64."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.logit.newton import Objective, Point, Scores
from tcnet_lightning.nets.mnl import MNLNetwork

PIECE_CELLS = 2**20  # a piece's largest arrays stay near the CPU's cache
KEPT_PIECES = 16  # so few pieces are prepared once, and kept for every pass


def by_entry(values: Tensor, entry: Tensor, entries: int) -> Tensor:
    """Sums values [B, L] over the slots of each entry: [B, entries]."""
    return values.new_zeros(len(values), entries).scatter_add_(1, entry, values)


def entry_totals(values: Tensor, entry: Tensor, entries: int) -> Tensor:
    """Sums values [B, L, ·] over all slots of each entry: [entries, ·]."""
    flat = values.flatten(0, 1)
    if entries == 1:
        return flat.sum(0, keepdim=True)
    return flat.new_zeros(entries, flat.shape[1]).scatter_add_(0, entry.reshape(-1, 1).expand_as(flat), flat)


class Piece:
    """Some situations, ready for sums. Below, f is an item's full row of P terms, which is never built."""

    def __init__(self, net: MNLNetwork, batch: Batch, unit: float) -> None:
        self.index, self.frequency = batch.index, batch.frequency
        self.weight = batch.weight.double() / unit
        self.closed = ~batch.candidates
        self.choice = batch.chosen.max(1, keepdim=True).indices
        self.design = net.design(replace(batch, customer_numbers=batch.customer_numbers.double()))
        # Only differences matter. Taking them from the chosen item keeps an outlier from swamping the sums.
        features = self.design.features.to(torch.float64, copy=True)
        self.design.features = features.sub_(features[torch.arange(len(batch)), self.choice[:, 0]][:, None])

    def log_probabilities(self, coefficients: Tensor) -> Tensor:
        return self.design.utilities(coefficients).masked_fill_(self.closed, -torch.inf).log_softmax(1)

    def loss(self, log_probabilities: Tensor) -> Tensor:
        return -self.weight @ log_probabilities.gather(1, self.choice)[:, 0]

    def residuals(self, probabilities: Tensor) -> Tensor:
        """[B, L] the loss's derivative by each utility."""
        return probabilities.scatter(1, self.choice, -1.0, reduce="add").mul_(self.weight[:, None])

    def rows(self, amounts: Tensor) -> Tensor:
        """[B, P] each situation's sum of amounts [B, L] times f."""
        design = self.design
        parts = [(amounts[:, None] @ design.features)[:, 0], by_entry(amounts, design.constant, design.constants)]
        if design.customer.shape[1]:
            taste = by_entry(amounts, design.taste, design.tastes)
            parts.append((taste[:, :, None] * design.customer[:, None]).flatten(1))
        return torch.cat(parts, 1)

    def total(self, amounts: Tensor) -> Tensor:
        """[P] the sum of `rows`, without building them."""
        design, flat = self.design, amounts.flatten()
        by_constant = entry_totals(amounts[..., None], design.constant, design.constants)[:, 0]
        parts = [flat @ design.features.flatten(0, 1), by_constant]
        if design.customer.shape[1]:
            parts.append((by_entry(amounts, design.taste, design.tastes).T @ design.customer).flatten())
        return torch.cat(parts)

    def add_hessian(self, hessian: Tensor, probabilities: Tensor) -> None:
        """Adds the covariance of f under the probabilities, E[f fᵀ] − E[f] E[f]ᵀ, right on and below the diagonal."""
        design, root = self.design, self.weight.sqrt()[:, None]
        d, c, _ = design.sizes
        t, z = design.tastes, design.customer.shape[1]
        means = self.rows(probabilities * root)
        for start in range(0, len(hessian), 128):
            stop = start + 128
            hessian[start:stop, :stop].addmm_(means[:, start:stop].T, means[:, :stop], alpha=-1)

        weighted = design.features * (probabilities * self.weight[:, None])[..., None]
        hessian[:d, :d].addmm_(weighted.flatten(0, 1).T, design.features.flatten(0, 1))
        hessian[d : d + c, :d] += entry_totals(weighted, design.constant, c)
        hessian.diagonal()[d : d + c] += root[:, 0] @ means[:, d : d + c]
        if z:
            customer, tastes = design.customer * root, hessian[d + c :]
            by_taste = weighted.new_zeros(len(weighted), t, d)
            by_taste.scatter_add_(1, design.taste[..., None].expand_as(weighted), weighted)
            tastes[:, :d] += torch.einsum("btd,bz->tzd", by_taste, design.customer).flatten(0, 1)
            # An item meets only its own constant and its own row of tastes.
            entry = torch.arange(c, device=hessian.device)
            tastes[:, d : d + c].unflatten(0, (t, z))[entry * (entry < t), :, entry] += means[:, d : d + c].T @ customer
            blocks = tastes[:, d + c :].unflatten(1, (t, z)).unflatten(0, (t, z)).diagonal(dim1=0, dim2=2)
            blocks += (means[:, d + c :].T @ customer).view(t, z, z).permute(1, 2, 0)


@dataclass
class Likelihood(Objective):
    net: MNLNetwork
    batches: Iterable[Batch]  # this rank's share, the same on every pass
    kept: list[Piece] = field(default_factory=list, init=False)

    def __iter__(self) -> Iterator[Batch]:
        """The situations that have weight, in small batches, on the net's device."""
        terms = len(self.net.coefficients)
        for whole in self.batches:
            batch = whole if whole.weight.all() else whole.select(whole.weight > 0)
            batch = batch.to(self.net.coefficients.device)
            size = max(PIECE_CELLS // (batch.item.shape[1] * (self.net.item_width + 4) + terms), 16)
            for start in range(0, len(batch), size):
                yield batch.select(slice(start, start + size))

    def pieces(self) -> Iterator[Piece]:
        if self.kept:
            yield from self.kept
            return
        first: list[Piece] = []
        for count, batch in enumerate(self):
            piece = Piece(self.net, batch, self.unit)
            first = [*first, piece] if count < KEPT_PIECES else []
            yield piece
        self.kept = first

    def losses(self, candidates: list[Tensor]) -> Tensor:
        losses = self.zeros(len(candidates))
        for piece in self.pieces():
            losses += torch.stack([piece.loss(piece.log_probabilities(each)) for each in candidates])
        return self.reduce(losses)

    def at(self, coefficients: Tensor, estimate: Tensor | None = None) -> Point:
        terms = len(coefficients)
        loss, gradient = self.zeros(), self.zeros(terms)
        hessian = self.zeros(terms, terms) if estimate is None else estimate
        for piece in self.pieces():
            log_probabilities = piece.log_probabilities(coefficients)
            loss += piece.loss(log_probabilities)
            probabilities = log_probabilities.exp_()
            gradient += piece.total(piece.residuals(probabilities))
            if estimate is None:
                piece.add_hessian(hessian, probabilities)
        if estimate is None:
            hessian = self.reduce(hessian.tril() + hessian.tril(-1).T)
        return Point(coefficients, self.reduce(loss), self.reduce(gradient), hessian, exact=estimate is None)

    def scores(self, coefficients: Tensor, wanted: Tensor | None = None) -> Iterator[Scores]:
        pieces = self.pieces()
        if wanted is not None:
            batches = (batch.select(wanted[batch.index]) for batch in self)
            pieces = (Piece(self.net, batch, self.unit) for batch in batches if len(batch))
        for piece in pieces:
            residuals = piece.residuals(piece.log_probabilities(coefficients).exp())
            yield Scores(piece.index, piece.rows(residuals), piece.frequency)
