"""The paper's TCNet through `fit` and in prediction, beside the stock baseline on the same rows.

Our time runs from the start of one epoch to the start of the next, so it holds validation and checkpoints.
Stock's holds training alone. The two take turns, epoch by epoch, and the first epoch of each is left out.
"""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer

import tcnet_lightning as tc
from benchmarks import stock
from benchmarks.common import PAPER, data_dir, quietly, scratch, seconds, show
from tcnet_lightning.data_modules.simulator import EXPEDIA_SHAPED_COLUMNS, simulate_expedia_shaped
from tcnet_lightning.data_modules.storage.batching import Batches, Slicer
from tcnet_lightning.data_modules.validation.splits import TRAIN
from tcnet_lightning.inference.prediction import probabilities
from tcnet_lightning.runtime.environment import default_accelerator, keep_freed_memory

DEVICE = default_accelerator()


class Turns(Callback):
    """Times our epochs, and lets the rival have one after each."""

    rival: ClassVar[Callable[[], Any]] = staticmethod(lambda: None)
    ours: ClassVar[list[float]] = []
    theirs: ClassVar[list[float]] = []

    def on_train_epoch_start(self, trainer: Trainer, model: Any) -> None:
        if trainer.current_epoch:
            self.on_train_end()
        else:
            Turns.ours, Turns.theirs = [], []
        self.started = time.perf_counter()

    def on_train_end(self, *_: Any) -> None:
        Turns.ours.append(time.perf_counter() - self.started)
        with torch.random.fork_rng():
            Turns.theirs.append(seconds(Turns.rival))


def timed_fit(data: Any, folder: str, epochs: int, precision: str | None = None, **settings: Any) -> Any:
    trainer = {"max_epochs": epochs + 1, "callbacks": [{"class_path": f"{__name__}.Turns"}], "precision": precision}
    return quietly(tc.fit, data, run_dir=folder, trainer=trainer, training={"patience": 0}, **settings)


def padded(data: Any, situations: np.ndarray) -> stock.Padded:
    """The very rows that our net gets, in random order."""
    [batch] = Batches(Slicer(data.store), situations, leave_one_out=data.leave_one_out, scoring_tokens=10**9)
    batch = batch.select(torch.randperm(len(batch)))
    tensors = tc.ItemRows(data.schema)(batch), batch.offered, batch.candidates, batch.chosen.int().argmax(1)
    return stock.Padded(*(tensor.to(DEVICE) for tensor in tensors))


def compare(data: Any, width: int, epochs: int, precision: str | None, predict: bool) -> Iterator[tuple[float, float]]:
    data.prepare()
    rows = padded(data, np.flatnonzero(data.store.split == TRAIN))
    rival = stock.StockTCNet(rows.rows.shape[2], width, 4).to(DEVICE)
    optimizer = torch.optim.Adam(rival.parameters())
    Turns.rival = staticmethod(lambda: stock.train_epoch(rival, optimizer, rows))
    with scratch() as folder:
        run = timed_fit(data, folder, epochs, precision, config=PAPER, flags=[f"--model.hidden_dim={width}"])
        model = tc.load(run).model
    yield float(np.mean(Turns.theirs[1:])), float(np.mean(Turns.ours[1:]))
    if predict:
        rows = padded(data, np.arange(len(data.store)))
        both = lambda: stock.predict(rival, rows), lambda: probabilities(model, data.store)
        yield tuple(np.median([[seconds(action) for action in both] for _ in range(4)], axis=0).tolist())


def results(only: list[str]) -> Iterator[tuple[object, ...]]:
    expedia = tc.LongTable(simulate_expedia_shaped(40_000 if DEVICE == "cuda" else 20_000), **EXPEDIA_SHAPED_COLUMNS)
    cases = [
        ("Expedia-shaped", expedia, 32, 3),
        ("Expedia-shaped", expedia, 128, 2),
        ("Bakery", tc.Bakery(data_dir=data_dir("bakery"), task="sequential"), 128, 2),
        ("SFwork", tc.SFWork(data_dir=data_dir("sfwork")), 128, 60),
    ]
    for name, data, width, epochs in cases:
        if only and name not in only:
            continue
        mixed = tc.PaperTCNet(hidden_dim=width)
        mixed.attach(data.prepare() or data.schema)
        for precision in dict.fromkeys([mixed.default_precision(DEVICE), "32-true"]):
            predict = data is expedia and width == 128 and precision == "32-true"
            for work, (theirs, ours) in zip(
                ("Epoch", "Prediction"), compare(data, width, epochs, precision, predict), strict=False
            ):
                yield f"{work}, {name}", width, precision, theirs, ours, f"{theirs / ours:.1f}×"


if __name__ == "__main__":
    keep_freed_memory()  # as the command line does. Stock runs in the same process.
    title = f"The paper's TCNet against stock, on {DEVICE} with {torch.get_num_threads()} threads"
    show(title, ["Work", "Width", "Our precision", "Stock, s", "Ours, s", "Ratio"], results(sys.argv[1:]))
