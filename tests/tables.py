"""Small simulated tables, and their configs."""

from pathlib import Path

import numpy as np
import polars as pl
import yaml

TRIP_COLUMNS = {
    "situation": "trip",
    "item": "mode",
    "chosen": "chosen",
    "item_features": ["cost", "time"],
    "customer_features": ["income", "purpose"],
}


def trips(count=120, seed=0):
    """Logit choices among two to five modes."""
    random = np.random.default_rng(seed)
    sizes = random.integers(2, 6, count)
    trip = np.repeat(np.arange(count), sizes)
    mode = random.random((count, 5)).argsort(1)[np.arange(5) < sizes[:, None]]
    cost, time = random.uniform(1, 9, len(trip)).round(2), random.integers(5, 60, len(trip))
    utility = -0.4 * cost - 0.04 * time + 0.2 * mode + random.gumbel(size=len(trip))
    frame = pl.DataFrame(
        {
            "trip": trip + 1,
            "mode": np.array(["bike", "bus", "car", "train", "walk"])[mode],
            "cost": cost,
            "time": time,
            "income": random.integers(20, 90, count)[trip],
            "purpose": random.choice(["work", "shop", "visit"], count)[trip],
            "chosen": utility,
        }
    )
    return frame.with_columns((pl.col("chosen") == pl.col("chosen").max().over("trip")).cast(pl.Int8))


def write_config(frame, name="trips", **init_args):
    """Write NAME.csv and a LongTable config NAME.yaml, and return the config's path."""
    frame.write_csv(f"{name}.csv")
    data = {"class_path": "LongTable", "init_args": {"path": f"{name}.csv"} | TRIP_COLUMNS | init_args}
    Path(f"{name}.yaml").write_text(yaml.safe_dump({"data": data}))
    return f"{name}.yaml"
