"""Small simulated surveys, and maximum likelihood done plainly: a dense design, SciPy and finite differences."""

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import log_softmax

import tcnet_lightning as tc

ITEMS = ["a", "b", "c"]


def survey(tastes, situations, seed=0, **customer):
    """Each person, with tastes [people, 2] for x and price, chooses among three items several times."""
    random = np.random.default_rng(seed)
    shape = len(tastes), situations, len(ITEMS)
    person, step, item = np.indices(shape).reshape(3, -1)
    x, price = random.normal(size=shape).round(2), random.uniform(1, 4, shape).round(2)
    utility = tastes[:, :1, None] * x + tastes[:, 1:, None] * price + random.gumbel(size=shape)
    columns = {"person": person, "step": step, "situation": person * situations + step, "item": np.array(ITEMS)[item]}
    columns |= {"x": x.ravel(), "price": price.ravel(), "chosen": (utility == utility.max(2, keepdims=True)).ravel()}
    return pl.DataFrame(columns | {name: values[person] for name, values in customer.items()})


def fitted(frame, model, **options):
    roles = {"situation": "situation", "item": "item", "chosen": "chosen", "item_features": ["x", "price"]}
    return tc.load(tc.fit(tc.LongTable(frame, split_fractions=[1, 0, 0], **roles | options), model))


def cube(frame, *columns):
    """[situations, items, columns], with 0 for an empty cell."""
    values = frame.select(column.cast(float).alias(str(k)) for k, column in enumerate(columns)).fill_null(0)
    return values.to_numpy().reshape(frame["situation"].n_unique(), -1, len(columns))


def choice_log_probabilities(frame, utilities):
    """[situations, ...] from utilities [situations, items, ...]."""
    return log_softmax(utilities, axis=1)[frame["chosen"].to_numpy().reshape(utilities.shape[:2])]


def maximise(log_likelihoods, start):
    """The estimates, the log-likelihood, the classical covariance and the scores, from each observation's part."""

    def differences(function, at):
        return np.stack([(function(at + step) - function(at - step)) / 2e-4 for step in 1e-4 * np.eye(len(at))], -1)

    def gradient(at):
        return -differences(log_likelihoods, at).sum(0)

    best = minimize(lambda at: -log_likelihoods(at).sum(), np.array(start, float), jac=gradient, options={"gtol": 1e-4})
    return best.x, -best.fun, np.linalg.inv(differences(gradient, best.x)), differences(log_likelihoods, best.x)


def assert_estimates(model, terms, reference, tolerance=1e-3):
    coefficients, log_likelihood, covariance, _ = reference
    table = model.coefficients().set_index("term").loc[list(terms)]
    np.testing.assert_allclose(table.coefficient, coefficients, atol=tolerance)
    np.testing.assert_allclose(table.std_error, np.diag(covariance) ** 0.5, rtol=tolerance)
    np.testing.assert_allclose(model.log_likelihood, log_likelihood, atol=10 * tolerance)
