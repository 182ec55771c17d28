"""The code of docs/serving.md, with a real server on loopback."""

import re
import shlex
import socket
import threading
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import uvicorn
import yaml

import tcnet_lightning as tc

PAGE = (Path(__file__).parents[2] / "docs/serving.md").read_text()
COLUMNS = {"situation": "search", "item": "hotel", "chosen": "booked", "item_features": ["price", "stars"]}


def test_a_retrained_model_is_served_over_http(tcnet):
    tc.simulate_hotels(200).write_csv("january.csv")
    tc.simulate_hotels(200, seed=1).with_columns(pl.col("hotel").replace({"H02": "H99"})).write_csv("february.csv")
    data = {"class_path": "LongTable", "init_args": {"path": "january.csv", "no_purchase": True} | COLUMNS}
    Path("hotels.yaml").write_text(yaml.safe_dump({"data": data}))
    tcnet("fit", "--config", "hotels.yaml", "--run_dir", "runs/january")
    for command in re.findall(r"^tcnet (.*february.*)", PAGE, re.MULTILINE):
        tcnet(*shlex.split(command))

    names = {}
    exec(PAGE.split("# server.py")[1].split("```")[0], names)
    request = yaml.safe_load(re.search(r"--json '(.*)'", PAGE)[1])
    server = uvicorn.Server(uvicorn.Config(names["app"], log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(
                base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False, timeout=60
            ) as client:
                answer = client.post("/predict", json=request)
                refusals = [client.post("/predict", json=request | {"price": bad}) for bad in ([1], ["a", "b"])]
        finally:
            server.should_exit = True
            thread.join()
    expected = tc.predict("runs/february", pl.DataFrame(request).with_columns(search=1))["probability"]
    np.testing.assert_allclose(answer.json(), expected, atol=1e-5)
    assert [each.status_code for each in refusals] == [422, 422]
