from dataclasses import replace

import numpy as np
import pytest
import torch

from tcnet_lightning.tasks.baskets import ALL_THRESHOLDS
from tcnet_lightning.tasks.metrics import BasketScores, ChoiceScores
from tests.batches import make_batch, make_schema
from tests.shopping import set_scores


def weighted_batch(task, situations=40, width=12):
    torch.manual_seed(0)
    batch = make_batch(make_schema(task), situations, width)
    return replace(batch, weight=torch.randint(4, (situations,)).float())


def test_ranks_are_weighted_and_ties_share_the_credit():
    batch = weighted_batch("sequential")
    log_probabilities = (
        torch.randint(3, batch.item.shape).float().masked_fill(~batch.candidates, -torch.inf).log_softmax(1)
    )
    scores = ChoiceScores(ranking=True)
    for part in (slice(15), slice(15, None)):
        scores.update(log_probabilities[part], batch.select(part))
    expected = []
    for row, own in zip(log_probabilities, log_probabilities[batch.chosen], strict=True):
        ranks = np.arange(int((row > own).sum()), int((row >= own).sum())) + 1
        expected.append([-own, *(np.mean(ranks <= k) for k in (1, 3, 5, 10)), np.mean(1 / ranks)])
    found = [float(value) for value in scores.compute().values()]
    assert found[:6] == pytest.approx(np.average(expected, axis=0, weights=batch.weight), abs=1e-6)


@pytest.mark.parametrize("scale", [1, 1e-5])
def test_the_search_finds_the_best_of_all_thresholds(scale):
    batch = weighted_batch("multi", width=6)
    chances = torch.randint(1, 200, batch.item.shape) / 200 * batch.offered
    batch.chosen, probabilities = torch.rand(batch.item.shape) < chances**2, chances * scale
    assert not batch.chosen.any(1).all()

    def reference(threshold):
        sets = [
            [set(row.nonzero()[:, 0].tolist()) for row in mask] for mask in (probabilities > threshold, batch.chosen)
        ]
        return np.average(list(map(set_scores, *sets)), axis=0, weights=batch.weight)

    scores = BasketScores(ALL_THRESHOLDS)
    for part in (slice(15), slice(15, None)):
        scores.update(torch.ones(40)[part], probabilities[part], batch.select(part))
    found = {name: float(value) for name, value in scores.compute().items()}
    assert found["f1_loss"] == pytest.approx(min(reference(value)[0] for value in probabilities.unique()))
    assert [found["f1_loss"], found["precision"], found["recall"]] == pytest.approx(reference(found["threshold"]))
    assert (probabilities / found["threshold"] - 1).abs().min() > 1e-3


def test_an_item_at_the_threshold_is_not_above_it():
    batch = weighted_batch("multi")
    scores = BasketScores(torch.tensor([0.5], dtype=torch.float64))
    scores.update(torch.ones(40), 0.5 * batch.offered, batch)
    assert scores.compute()["recall"] == 0
