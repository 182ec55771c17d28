"""From a solved likelihood to its `Estimates`: the steps that all logits share."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError, format_list
from tcnet_lightning.core.schema import NO_PURCHASE
from tcnet_lightning.logit.covariance import Errors, covariance_root, perturbations
from tcnet_lightning.logit.diagnosis import Diagnosis, Tally
from tcnet_lightning.logit.estimates import Estimates
from tcnet_lightning.logit.newton import Objective, Point, Reduce, alone, descend, last_step
from tcnet_lightning.logit.ridge import Strengths
from tcnet_lightning.logit.solver import Solution, solve
from tcnet_lightning.logit.terms import Terms, drop_redundant_markers, user_terms
from tcnet_lightning.nets.logits.interactions import feature_names
from tcnet_lightning.nets.mnl import MNLNetwork

FEW_CLUSTERS = 30
NAMED = 10


@dataclass
class Fit:
    """A logit at its maximum, before its standard errors."""

    linear: Solution  # the multinomial logit: this model, or the one that it started from
    objective: Objective
    point: Point
    penalty: Tensor  # [P, P]
    ridge: Strengths
    converged: bool
    terms: Terms
    values: Tensor  # [terms]
    undetermined: Tensor  # [terms] bool: it has no standard error
    redundant: int
    references: list[str]
    notes: list[str]
    rare_separated: bool  # the entry that unseen ids or levels share with rare ones has run off
    class_shares: list[float] = field(default_factory=list)


def name_flaw(text: str, names: list[str], flagged: Tensor | None = None) -> list[str]:
    """A note that lists the names, or those flagged, if there are any."""
    if flagged is not None:
        names = [name for name, flag in zip(names, flagged.tolist(), strict=True) if flag]
    return [f"{text}: {format_list(names, most=NAMED)}."] if names else []


@torch.no_grad()
def fit_linear(
    net: MNLNetwork,
    train: Iterable[Batch],
    validation: Iterable[Batch] = (),
    reduce: Reduce = alone,
    reference: int | None = None,
) -> Fit:
    """Run `solve`, and diagnose the solution. Every rank must call it, and gets the same answer.

    Args:
        reference: The entry of the item whose terms are 0. By default no-purchase, or else the most chosen.
    """
    schema, tally = net.schema, Tally(net)
    solution = solve(net, train, validation, reduce, plain=True, visit=tally.add)
    tally.sum_over_ranks(reduce)
    if reference is None:
        reference = NO_PURCHASE if schema.no_purchase else tally.most_chosen()
    diagnosis, point, ridge = Diagnosis(solution), solution.point, solution.ridge
    penalty = diagnosis.without_floor(ridge(solution.strengths))
    if solution.converged:
        point = last_step(descend(solution.likelihood, point, penalty, ridge.scale, 0.1, confirm=True)[0], penalty)
    terms = drop_redundant_markers(net, user_terms(net, reference), diagnosis.null)
    found = diagnosis.flaws(terms)

    collinear = "Constant within each situation or collinear, so not identified and without a standard error"
    notes = name_flaw(collinear, terms.names, found.collinear)
    separating = "Separation: these terms give the choice away, and have no finite estimate"
    notes += name_flaw(separating, terms.names, found.separating)
    notes += name_flaw("Separation: only the ridge keeps the terms of these finite", tally.one_sided())
    if net.tastes.size == 1:
        customer = feature_names(schema, "customer")
        notes += name_flaw("No item has terms of its own, so these customer features have no effect", customer)

    references = [net.constants.item_name(reference)] if net.constants.size > 1 else []
    references += [each.level_name(each.reference) for each in net.item_levels + net.customer_levels]
    undetermined = found.collinear | found.unbounded
    rare = torch.tensor(["(other" in name for name in terms.names], dtype=torch.bool, device=undetermined.device)
    rare_separated = not solution.strengths and bool(diagnosis.swamped(terms, diagnosis.separated)[rare].any())
    net.coefficients.copy_(ridge.make_typical(point.coefficients) if rare_separated else point.coefficients)
    return Fit(
        linear=solution,
        objective=solution.likelihood,
        point=point,
        penalty=penalty,
        ridge=solution.strengths,
        converged=solution.converged,
        terms=terms,
        values=terms.map @ point.coefficients,
        undetermined=undetermined,
        redundant=found.redundant,
        references=references,
        notes=notes,
        rare_separated=rare_separated,
    )


@torch.no_grad()
def summarise(fit: Fit, clusters: Tensor | None = None, errors: Errors | None = None) -> Estimates:
    """Add the standard errors. Every rank must call it.

    Args:
        clusters: For each `Batch.index`, an id that situations share when they are not independent.
        errors: By default clustered where there are clusters, else robust where weights differ, else classical.
    """
    errors = choose_errors(errors, clusters is not None, fit.linear.size.weighted)
    root, groups = covariance_root(fit.objective, fit.point, fit.penalty, errors, clusters)
    notes, undetermined = list(fit.notes), fit.undetermined | (groups == 1)
    if not fit.converged:
        notes.append("The solver stopped short of convergence. Look for extreme values in the features.")
    if groups is not None and groups < FEW_CLUSTERS:
        notes.append(f"The standard errors are clustered on only {groups} groups, and so are unreliable.")
    terms_root = (fit.terms.map @ root).masked_fill(undetermined[:, None], torch.nan)
    covariance = (terms_root @ terms_root.T).cpu()
    return Estimates(
        terms=fit.terms.names,
        coefficients=fit.values.tolist(),
        std_errors=covariance.diagonal().sqrt().tolist(),
        log_likelihood=-float(fit.point.loss) * fit.objective.unit,
        situations=fit.linear.size.choices,
        errors=errors,
        references=fit.references,
        ridge=fit.ridge,
        notes=notes,
        converged=fit.converged,
        redundant=fit.redundant,
        covariance=covariance,
        perturbations=None if groups == 1 else perturbations(root, fit.terms.map).cpu(),
        class_shares=fit.class_shares,
    )


def choose_errors(wanted: Errors | None, grouped: bool, weighted: bool = False) -> Errors:
    if wanted == "clustered" and not grouped:
        raise ChoiceError("Clustered errors need situations that share a `customer` or a `group`, and none do.")
    return wanted or ("clustered" if grouped else "robust" if weighted else "classical")
