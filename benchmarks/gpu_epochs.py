"""Epochs of the paper's net and of the default, beside stock, on a simulated table of Expedia's shape.

Our time holds validation and checkpoints, and stock's holds training alone. The first epoch of each is left out.
"""

import sys
import time
from collections.abc import Iterator
from statistics import median

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

import tcnet_lightning as tc
from benchmarks import stock
from benchmarks.common import quietly, scratch, seconds, show
from benchmarks.epochs import padded
from tcnet_lightning.data_modules.simulator import EXPEDIA_SHAPED_COLUMNS, simulate_expedia_shaped
from tcnet_lightning.data_modules.validation.splits import TRAIN
from tcnet_lightning.runtime.environment import default_accelerator, keep_freed_memory

SITUATIONS = 100_000  # a quarter of Expedia's
EPOCHS = 3


class EpochClock(Callback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_epoch_start(self, trainer: Trainer, model: LightningModule) -> None:
        if model.device.type == "cuda":
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())

    on_train_end = on_train_epoch_start


def our_epoch(data: tc.ChoiceData, model: tc.ChoiceModel) -> float:
    clock = EpochClock()
    with scratch() as folder:
        trainer = {"max_epochs": EPOCHS, "callbacks": [clock]}
        quietly(tc.fit, data, model, run_dir=folder, trainer=trainer, training={"patience": 0})
    return float(np.median(np.diff(clock.times)[1:]))


def stock_epoch(rows: stock.Padded, width: int) -> float:
    net = stock.StockTCNet(rows.rows.shape[2], width, 4).to(rows.rows.device)
    optimizer = torch.optim.Adam(net.parameters())
    return median([seconds(lambda: stock.train_epoch(net, optimizer, rows)) for _ in range(EPOCHS)][1:])


def results(situations: int) -> Iterator[tuple[object, ...]]:
    data = tc.LongTable(simulate_expedia_shaped(situations), **EXPEDIA_SHAPED_COLUMNS)
    data.setup()
    rows = padded(data, np.flatnonzero(data.store.split == TRAIN))
    for model in (tc.PaperTCNet(hidden_dim=32), tc.TCNet(), tc.PaperTCNet(hidden_dim=128)):
        width = model.hparams["hidden_dim"]
        theirs, ours = stock_epoch(rows, width), our_epoch(data, model)
        yield type(model).__name__, width, theirs, ours, f"{theirs / ours:.1f}×"


if __name__ == "__main__":
    keep_freed_memory()  # as the command line does
    count = int(sys.argv[1]) if sys.argv[1:] else SITUATIONS
    title = f"One epoch on {count:,} simulated searches, on {default_accelerator()}"
    show(title, ["Model", "Width", "Stock, s", "Ours, s", "Ratio"], results(count))
