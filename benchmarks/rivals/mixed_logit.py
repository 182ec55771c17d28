"""Fit a panel mixed logit by xlogit: `mixed_logit.py TABLE.parquet DRAWS`. Only the fit is timed."""

import json
import sys
import time

import polars as pl
from xlogit import MixedLogit

if __name__ == "__main__":
    table = pl.read_parquet(sys.argv[1])
    x, model = table.select("^x.*$"), MixedLogit()
    chosen, item, situation, customer = (table[name].to_numpy() for name in ("chosen", "item", "situation", "customer"))
    settings = {"randvars": dict.fromkeys(x.columns, "n"), "panels": customer, "n_draws": int(sys.argv[2])}
    started = time.perf_counter()
    model.fit(x.to_numpy(), chosen.astype(int), x.columns, item, situation, **settings, verbose=0)
    found = {"log_likelihood": float(model.loglikelihood), "coefficients": model.coeff_.tolist()}
    print(json.dumps(found | {"seconds": time.perf_counter() - started}))
