"""Fit a logit with standard errors by a rival library: `logit.py LIBRARY TABLE.parquet`. Only the fit is timed."""

import json
import sys
import time

import numpy as np
import polars as pl


def torch_choice(x: np.ndarray, chosen: np.ndarray) -> tuple[float, list[float]]:
    import torch
    from torch_choice.data import ChoiceDataset
    from torch_choice.model import ConditionalLogitModel
    from torch_choice.utils.std import parameter_std

    situations, items, features = x.shape
    data = ChoiceDataset(
        item_index=torch.from_numpy(chosen.argmax(1)),
        num_items=items,
        session_index=torch.arange(situations),
        itemsession_x=torch.from_numpy(x),
    )
    started = time.perf_counter()
    model = ConditionalLogitModel(
        coef_variation_dict={"itemsession_x": "constant"}, num_param_dict={"itemsession_x": features}, num_items=items
    )
    # Its own runner takes a fixed number of epochs. Stopping at convergence is the fastest that it can be.
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=100, tolerance_grad=1e-5, line_search_fn="strong_wolfe")

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = model.negative_log_likelihood(data, data.item_index) / situations
        loss.backward()
        return loss

    optimizer.step(closure)
    coefficients = next(model.parameters()).flatten().tolist()  # now, since `parameter_std` may remove them
    parameter_std(model, lambda trial: trial.negative_log_likelihood(data, data.item_index, is_train=False))
    return time.perf_counter() - started, coefficients


def xlogit(x: np.ndarray, chosen: np.ndarray) -> tuple[float, list[float]]:
    from xlogit import MultinomialLogit

    situations, items, features = x.shape
    ids, alternatives = np.repeat(np.arange(situations), items), np.tile(np.arange(items), situations)
    names, model = [f"x{k}" for k in range(features)], MultinomialLogit()
    started = time.perf_counter()
    model.fit(x.reshape(-1, features), chosen.ravel(), names, alternatives, ids, verbose=0)
    return time.perf_counter() - started, model.coeff_.tolist()


if __name__ == "__main__":
    table = pl.read_parquet(sys.argv[2])
    shape = table["situation"].n_unique(), table["item"].n_unique()
    x = table.select("^x.*$").to_numpy(order="c").reshape(*shape, -1)
    chosen = table["chosen"].to_numpy(writable=True).reshape(shape)
    del table
    elapsed, coefficients = {"torch-choice": torch_choice, "xlogit": xlogit}[sys.argv[1]](x, chosen)
    print(json.dumps({"seconds": elapsed, "coefficients": coefficients}))
