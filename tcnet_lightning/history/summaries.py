"""Fills a store's `item_history` and `customer_history` for a `PersonalLogit`."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.data_modules.storage.batching import Batches, Slicer
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.history.loyalty import loyalty
from tcnet_lightning.history.personal_logit import FACTORS, PersonalLogit
from tcnet_lightning.history.visibility import Timeline, customer_chunks

UTILITIES_AT_ONCE = 2**20
KERNEL_VARIANCE = 0.5
NEWCOMER_SHARE = 0.2


@torch.no_grad()
def summarise(net: PersonalLogit, store: Store) -> Store:
    """The store, with each situation's loyalty and posterior from the earlier situations that it may see."""
    items = loyalty(store, net.unlabelled)
    customers = np.zeros((len(store), net.customer_width + FACTORS + len(net.triangle)), np.float32)
    customers[:, 0] = store.earlier > 0  # not their number, which at prediction lies beyond the training range
    slicer = Slicer(replace(store, item_history=items), net.memory.device)
    for situations in customer_chunks(store):
        labelled, returning = store.labelled[situations], store.earlier[situations] > 0
        evidence = np.zeros((len(situations), len(net.posterior_draws)), np.float32)
        evidence[labelled] = log_likelihoods_of(net, slicer, situations[labelled], net.posterior_draws).cpu().numpy()
        evidence *= float(net.gain) * store.frequency[situations, None]
        evidence = Timeline.of(store, situations).earlier_sums(evidence, float(net.memory))[returning]
        posterior = _posterior(net, torch.from_numpy(evidence).to(slicer.device))
        customers[situations[returning], net.customer_width :] = posterior.cpu().numpy()
    return replace(store, item_history=items, customer_history=customers)


def hide_some_histories(batch: Batch, generator: torch.Generator | None = None) -> Batch:
    """A training batch in which a random share of the customers are newcomers, since real first choices are few."""
    if not batch.customer_history.shape[1]:
        return batch
    kept = (torch.rand(len(batch), 1, generator=generator) >= NEWCOMER_SHARE).to(batch.item.device)
    return replace(
        batch,
        item_history=batch.item_history * kept[..., None],
        customer_history=batch.customer_history * kept,
        duplicates=None,
    )


def log_likelihoods_of(net: PersonalLogit, slicer: Slicer, situations: np.ndarray, draws: Tensor) -> Tensor:
    """[n, K] of the choices in these situations, under each draw."""
    batches = Batches(slicer, situations, scoring_tokens=UTILITIES_AT_ONCE // len(draws))
    indices, values = zip(*((batch.index, net.log_likelihoods(batch, draws)) for batch in batches), strict=True)
    rank = torch.from_numpy(situations.argsort().argsort()).to(draws.device)
    return torch.cat(values).index_select(0, torch.cat(indices).argsort()[rank])


def _posterior(net: PersonalLogit, evidence: Tensor) -> Tensor:
    """The normal distribution with the moments of the draws, weighted by their log-likelihoods [n, K]."""
    draws, identity = net.posterior_draws, torch.eye(FACTORS, device=evidence.device)
    weights = (evidence - evidence.amax(1, keepdim=True)).clamp_(min=-30).softmax(1)  # tiny floats are slow
    mean = weights @ draws
    covariance = (weights @ (draws[:, :, None] * draws[:, None]).flatten(1)).view(-1, FACTORS, FACTORS)
    covariance -= mean[:, :, None] * mean[:, None]
    # Where few draws carry all the weight, they understate the spread.
    covariance += (KERNEL_VARIANCE * weights.square().sum(1))[:, None, None] * identity + 1e-4 * identity
    return torch.cat([mean, (torch.linalg.cholesky(covariance) - identity).flatten(1) @ net.triangle.T], 1)
