"""The default TCNet's time to fit and to predict, beside that of the monotone LightGBM on the same threads.

python -m benchmarks.speed [--tables Car Swissmetro ModeCanada] [--searches 500 10000]

TCNet's fit is the whole of `tc.fit`: reading and checking the table, training, intervals, scores and the run folder.
LightGBM's is its three settings, from a ready matrix. Both predict 150,000 rows that are already encoded.
"""

import argparse
import os
from dataclasses import replace

import numpy as np
import torch

import tcnet_lightning as tc
from benchmarks.accuracy import TABLES
from benchmarks.common import quietly, scratch, seconds, show
from benchmarks.scoring import public_table, run_rival
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.simulator import HOTEL_COLUMNS

TIMED_ROWS = 150_000


def beside(ours: float, theirs: float) -> str:
    return f"{ours:.2f} / {theirs:.2f} = {ours / theirs:.2f}×"


def compare(name: str, data: ChoiceData) -> list[str]:
    with scratch() as folder:
        fit_seconds = seconds(lambda: quietly(tc.fit, data, tc.TCNet(history=False), run_dir=folder))
        trained, score = tc.load(folder), quietly(tc.test, folder)["cross_entropy"]
        prepared = trained.prepare_data()
    test = prepared.batches("test")
    sizes = prepared.store.sizes[test.situations]
    many = list(replace(test, situations=np.resize(test.situations, int(TIMED_ROWS / sizes.mean()))))
    with torch.inference_mode():
        predict_seconds = seconds(lambda: [trained.model.probabilities(batch) for batch in many])
    rival = run_rival("LightGBM", prepared)
    return [
        name,
        beside(fit_seconds, float(rival["fit_seconds"])),
        beside(predict_seconds, float(rival["predict_seconds"])),
        f"{score:.4f} / {rival['losses'].mean():.4f}",
    ]


def hotels(searches: int) -> ChoiceData:
    return tc.LongTable(tc.simulate_hotels(searches), **HOTEL_COLUMNS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="*", choices=TABLES, default=TABLES[:3])
    parser.add_argument("--searches", nargs="*", type=int, default=[500, 20_000], help="sizes of simulated tables")
    args = parser.parse_args()

    with scratch() as folder:
        os.environ["TCNET_CACHE"] = f"{folder}/cache"  # so that every fit reads its table
        quietly(tc.fit, hotels(100), run_dir=f"{folder}/warm-up")  # imports are not timed, on either side
        tables = {name: public_table(name) for name in args.tables}
        tables |= {f"{count:,} simulated searches": hotels(count) for count in args.searches}
        header = ["Table", "Seconds to fit", f"Seconds to predict {TIMED_ROWS:,} rows", "Test cross-entropy"]
        show("TCNet / monotone LightGBM", header, (compare(name, data) for name, data in tables.items()))


if __name__ == "__main__":
    main()
