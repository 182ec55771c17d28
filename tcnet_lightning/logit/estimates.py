"""A solved logit as users read it: coefficients, standard errors and notes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import format_list
from tcnet_lightning.core.schema import NO_PURCHASE
from tcnet_lightning.logit.diagnosis import Tally, flaws
from tcnet_lightning.logit.likelihood import Piece, Reduce, alone
from tcnet_lightning.logit.solver import Solution, solve
from tcnet_lightning.logit.terms import item_name, level_name, reference_level, user_terms
from tcnet_lightning.nets.mnl import MNLNetwork

if TYPE_CHECKING:
    import pandas as pd

CLUSTER_CELLS = 2**24  # scores held at once; more clusters take more passes
FEW_CLUSTERS = 30
NAMED = 10


@dataclass(frozen=True)
class Estimates:
    """Plain values only, so that `dataclasses.asdict` of it goes into a checkpoint."""

    terms: list[str]
    coefficients: list[float]
    std_errors: list[float]  # NaN where the data cannot pin the term down
    log_likelihood: float  # of the training rows, with their weights as given
    situations: int
    errors: str  # classical, sandwich or clustered
    references: list[str]  # the item and the levels whose terms are 0
    ridge: dict[str, float]  # empty for an in-sample fit
    notes: list[str]  # what the user should know about this fit

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        z = torch.tensor(self.coefficients, dtype=torch.float64) / torch.tensor(self.std_errors, dtype=torch.float64)
        columns = {"term": self.terms, "coefficient": self.coefficients, "std_error": self.std_errors}
        return pd.DataFrame(columns | {"z": z.numpy(), "p": torch.special.erfc(z.abs() / 2**0.5).numpy()})


def score_products(solution: Solution, clusters: Tensor | None) -> tuple[Tensor, int]:
    """The filling of the sandwich: the sum of score × scoreᵀ over independent units; and their number."""
    likelihood, coefficients = solution.likelihood, solution.point.coefficients
    terms = len(coefficients)

    def scores(batch: Batch) -> Tensor:
        piece = Piece(likelihood.net, batch, likelihood.unit)
        return piece.rows(piece.residuals(piece.log_probabilities(coefficients).exp()))

    products = likelihood.zeros(terms, terms)
    if clusters is None:
        for rows in map(scores, likelihood):
            products.addmm_(rows.T, rows)
        return likelihood.reduce(products), solution.situations

    ids, clusters = clusters.to(coefficients.device).unique(return_inverse=True)
    size, units = min(CLUSTER_CELLS // terms, len(ids)), 0
    for start in range(0, len(ids), size):
        # A cluster's situations may lie on several ranks, so its score is summed over them before it is squared.
        sums, members = likelihood.zeros(size, terms), likelihood.zeros(size)
        for batch in likelihood:
            cluster = clusters[batch.index] - start
            within = (cluster >= 0) & (cluster < size)
            if within.any():
                sums.index_add_(0, cluster[within], scores(batch.select(within)))
                members[cluster[within]] = 1
        sums = likelihood.reduce(sums)
        products.addmm_(sums.T, sums)
        units += int(likelihood.reduce(members).count_nonzero())
    return products * (units / (units - 1) if units > 1 else torch.nan), units


@torch.no_grad()
def estimate(
    net: MNLNetwork,
    train: Iterable[Batch],
    validation: Iterable[Batch] = (),
    clusters: Tensor | None = None,
    reduce: Reduce = alone,
) -> Estimates:
    """Runs `solve`, and reports on the solution. Every rank must call it, and gets the same answer.

    Args:
        clusters: For each `Batch.index`, an id that situations share when they are not independent.
    """
    solution = solve(net, train, validation, reduce)
    schema, point, tally = net.schema, solution.point, Tally(solution.likelihood)
    reference = NO_PURCHASE if schema.no_purchase else tally.most_chosen()
    terms = user_terms(net, reference)
    found, notes = flaws(solution, terms), []

    def note(text: str, names: list[str] | Tensor) -> None:
        if isinstance(names, Tensor):
            names = [name for name, flagged in zip(terms.names, names.tolist(), strict=True) if flagged]
        if names:
            notes.append(f"{text}: {format_list(names, most=NAMED)}.")

    note("Constant within each situation or collinear, so not identified and without a standard error", found.collinear)
    note("Separation: these terms give the choice away, and have no finite estimate", found.separating)
    note("Separation: only the ridge keeps the terms of these finite", tally.one_sided())
    if net.tastes.size == 1:
        customer = [each.name for each in schema.customer_numbers] + [each.name for each in schema.customer_codes]
        note("No item has terms of its own, so these customer features have no effect", list(dict.fromkeys(customer)))
    if not solution.converged:
        notes.append("The solver stopped short of convergence. Look for extreme values in the features.")

    penalty = solution.ridge(solution.strengths)
    bread = torch.linalg.solve(point.hessian + penalty, terms.map.T)
    errors = "clustered" if clusters is not None else "sandwich" if solution.weighted else "classical"
    filling, units = (point.hessian, 0) if errors == "classical" else score_products(solution, clusters)
    if errors == "clustered" and units < FEW_CLUSTERS:
        notes.append(f"The standard errors are clustered on only {units} groups, and so are unreliable.")
    std_errors = (bread * ((filling + penalty) @ bread)).sum(0).sqrt()

    references = [item_name(net.constants, reference)] * (net.constants.size > 1)
    references += [level_name(each, reference_level(each)) for each in net.item_levels + net.customer_levels]
    return Estimates(
        terms=terms.names,
        coefficients=(terms.map @ point.coefficients).tolist(),
        std_errors=std_errors.masked_fill(found.collinear | found.unbounded, torch.nan).tolist(),
        log_likelihood=-float(point.loss) * solution.likelihood.unit,
        situations=solution.situations,
        errors=errors,
        references=references,
        ridge=solution.strengths,
        notes=notes,
    )
