"""Fits the population's coefficients of a `PersonalLogit`, so that it best predicts each choice from the earlier ones.

Where no choice is forgotten, that is the maximum simulated likelihood of a panel mixed logit.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.data_modules.storage.batching import Batches, Slicer
from tcnet_lightning.data_modules.storage.panel import STRANGER
from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation.splits import TRAIN
from tcnet_lightning.history.loyalty import loyalty
from tcnet_lightning.history.personal_logit import FACTORS, PersonalLogit, normal_draws
from tcnet_lightning.history.summaries import log_likelihoods_of
from tcnet_lightning.history.visibility import changes

MIN_STEPS, MAX_STEPS = 120, 400
STEP_SITUATIONS, STEP_ROWS = 600, 16_000  # a step reads about this many, whichever is less
RUN_LENGTH = 30  # longer histories are cut into runs, since a run's cost grows with its square
DRAWS = 64
LEARNING_RATE = 0.07
CUSTOMER_RATE = 0.1  # relative to the above: many levels move the same mean
DAMPING = 0.005
INITIAL_LOADING = 0.2
INITIAL_MEMORY = 0.92
SLOPE_RIDGES, LOYALTY_RIDGES = (0.05, 0.05), (0.2, 20.0)  # on a term's mean, and on its loadings
CUSTOMER_RIDGE = 5.0


@torch.enable_grad()
def fit_population(net: PersonalLogit, store: Store, seed: int) -> None:
    """Fit on the store's training situations. The result follows from the seed, so every rank gets the same."""
    store, device = _training_panel(store, net.unlabelled), net.memory.device
    slicer, random = Slicer(store, device), torch.Generator().manual_seed(seed)
    share = min(1.0, STEP_SITUATIONS / len(store), STEP_ROWS / len(store.item))
    steps = int(np.clip(2 / share, MIN_STEPS, MAX_STEPS))
    samples = _samples_of_runs(store, share, random)

    runs = next(samples)
    whitening = _whitening(net, Batches(slicer, runs[runs >= 0]))
    initial = torch.randn(net.coefficients.shape, generator=random).to(device) * INITIAL_LOADING
    initial[:, 0] = 0
    whitened, customer_effects = torch.linalg.solve(whitening, initial), torch.zeros_like(net.customer_effects)
    logit_memory, log_gain = torch.tensor(INITIAL_MEMORY, device=device).logit(), torch.zeros((), device=device)
    free = [each.requires_grad_() for each in (whitened, customer_effects, logit_memory, log_gain)]
    optimiser = torch.optim.Adam(free, LEARNING_RATE, betas=(0.8, 0.95))
    ridges, draws = _ridges(net), normal_draws(DRAWS)

    def set_coefficients() -> None:
        net.coefficients, net.customer_effects = whitening @ whitened, CUSTOMER_RATE * customer_effects
        net.memory, net.gain = logit_memory.sigmoid(), log_gain.exp()

    for step in range(steps):
        set_coefficients()
        runs = next(samples)
        # A new rotation on each step keeps the loadings from fitting these few draws.
        rotated = draws @ torch.linalg.qr(torch.randn(FACTORS, FACTORS, generator=random)).Q
        loss = _loss(net, slicer, runs, rotated.to(device)) * len(store) / int((runs >= 0).sum())
        penalty = (ridges * net.coefficients.square()).sum() + CUSTOMER_RIDGE * net.customer_effects.square().sum()
        optimiser.zero_grad()
        (loss + penalty).backward()
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / steps))
        optimiser.step()
    with torch.no_grad():
        set_coefficients()


def _training_panel(store: Store, unlabelled: bool) -> Store:
    """The training situations with their loyalty, customer by customer and in order. A choice's mean weight is 1."""
    train = np.flatnonzero(store.split == TRAIN)
    store = store.select(train[np.lexsort((store.order[train], store.customer[train]))])
    weight = store.weight / store.weight.sum(dtype=float) * store.frequency.sum(dtype=float)
    return replace(store, item_history=loyalty(store, unlabelled), weight=weight.astype(np.float32))


def _samples_of_runs(store: Store, share: float, random: torch.Generator) -> Iterator[np.ndarray]:
    """Without end: [runs, T] the situations of a share of the runs, padded with −1."""
    place = np.arange(len(store)) - np.searchsorted(store.customer, store.customer)
    starts = np.flatnonzero((place % RUN_LENGTH == 0) | (store.customer == STRANGER))
    lengths = np.diff(starts, append=len(store))
    while True:
        shuffled = torch.randperm(len(starts), generator=random).numpy()
        for runs in np.array_split(shuffled, min(round(1 / share), len(starts))):
            places = np.arange(lengths[runs].max())
            yield np.where(places < lengths[runs, None], starts[runs, None] + places, -1)


def _loss(net: PersonalLogit, slicer: Slicer, runs: np.ndarray, draws: Tensor) -> Tensor:
    """The weighted sum of the cross-entropies of the choices in the runs, each given the earlier ones of its run."""
    store, present = slicer.store, runs >= 0
    moment, evidence, weight = (
        torch.from_numpy(values * present).to(draws.device)
        for values in (
            changes(store.earlier[runs].ravel()).cumsum().reshape(runs.shape),
            store.frequency[runs] * store.labelled[runs],
            store.weight[runs],
        )
    )
    log_likelihoods = draws.new_zeros(*runs.shape, len(draws))
    log_likelihoods[torch.from_numpy(present)] = log_likelihoods_of(net, slicer, runs[present], draws)
    lag = moment[:, :, None] - moment[:, None] - 1
    influence = net.gain * net.memory ** lag.clamp(min=0) * (lag >= 0) * evidence[:, None]
    log_posterior = (influence @ log_likelihoods).log_softmax(2)
    return -(weight * (log_posterior + log_likelihoods).logsumexp(2)).sum()


def _whitening(net: PersonalLogit, batches: Iterable[Batch]) -> Tensor:
    """[terms, terms] the inverse root of the terms' covariance within sets.

    Prices often go with brands. Adam crawls along such a direction unless it works on whitened terms.
    """
    identity = torch.eye(len(net.coefficients), device=net.memory.device)
    covariance, situations = torch.zeros_like(identity), 0
    for batch in batches:
        terms = net.sum_of_terms(batch, identity)
        share = (batch.candidates / batch.candidates.sum(1, keepdim=True))[..., None]
        gaps = ((terms - share.mT @ terms) * share.sqrt()).flatten(0, 1)
        covariance += gaps.T @ gaps
        situations += len(batch)
    values, vectors = torch.linalg.eigh(covariance.double() / situations)
    return (vectors * (values + DAMPING).rsqrt() @ vectors.T / 2).float()


def _ridges(net: PersonalLogit) -> Tensor:
    """[terms, 1 + FACTORS]. A few brands may differ widely, but many items or levels would overfit."""
    slopes, shares, *levels = net.item_terms
    count = sum(levels)
    level_ridges = min(count / 80, 2.0), min(count**2 / 400, 30.0)
    ridges = torch.tensor([SLOPE_RIDGES] * slopes + [LOYALTY_RIDGES] * shares + [level_ridges] * count)
    return ridges[:, [0] + [1] * FACTORS].to(net.memory.device)
