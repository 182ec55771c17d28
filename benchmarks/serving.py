"""One request to a trained default model: a situation of 10 simulated hotels, on one thread."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import torch

import tcnet_lightning as tc
from benchmarks.common import quietly, scratch, show
from tcnet_lightning.data_modules.simulator import HOTEL_COLUMNS

CALLS = 200


def median_milliseconds(action: Callable[[], object]) -> float:
    times = []
    for _ in range(CALLS):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times))


def results(folder: Path) -> Iterator[tuple[str, float]]:
    data = tc.LongTable(tc.simulate_hotels(5000), **HOTEL_COLUMNS)
    model = tc.load(quietly(tc.fit, data, run_dir=folder / "run"))
    quietly(tc.export, model, str(folder / "model.onnx"))
    request = tc.simulate_hotels(1, seed=1, smallest=10, largest=10)
    requests = {"polars": request, "pandas": request.to_pandas(), "a dict": request.to_dict(as_series=False)}

    torch.set_num_threads(1)
    for kind, table in requests.items():
        yield f"`tc.predict`, {kind}", median_milliseconds(partial(tc.predict, model, table))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    kinds = {each.name: pl.String if each.type == "tensor(string)" else pl.Float32 for each in session.get_inputs()}
    feed = {name: request[name].cast(kind).to_numpy() for name, kind in kinds.items()}
    yield "onnxruntime", median_milliseconds(lambda: session.run(None, feed))


if __name__ == "__main__":
    with scratch() as name:
        show("One situation of 10 items", ["Through", "Median, ms"], results(Path(name)))
