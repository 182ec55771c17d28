from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tcnet_lightning as tc
from tcnet_lightning.data_modules.boosts import simulate_boosts
from tests import public_files


@pytest.mark.parametrize(("example", "best"), [(1, 0.3954), (2, 0.4189)])
def test_the_boosts_have_their_known_entropies(example, best):
    frame = simulate_boosts(example, 200_000)
    assert -frame.filter(chosen=1)["true_probability"].log().mean() == pytest.approx(best, abs=0.003)
    assert frame.filter(taken=0).group_by("situation").len()["len"].log().mean() == pytest.approx(0.4686, abs=0.003)


@pytest.mark.slow
def test_d2_tcnet_reaches_the_truth_and_deep_mnl_does_not(tcnet):
    tcnet("paper", "--analysis", "D2")
    results = pl.read_csv("runs/paper/D2/results.csv")
    assert ((results["TCNet"] - results["truth"]).abs() < 0.01).all()
    assert (results["DeepMNL"] - results["truth"] > 0.01).all()
    for example, boosted in ((1, 0), (2, 1)):
        shelf = pl.DataFrame({"situation": 1, "item": ["A", "A'", "B", "L"], "taken": [0, boosted, 0, 0]})
        assert tc.predict(f"runs/paper/D2/example{example}-tcnet", shelf)["probability"][0] > 0.9
        assert Path(f"runs/paper/D2/example{example}_attention.png").exists()


@pytest.mark.slow
def test_c_probes_held_out_items_beside_untrained_networks(tmp_path):
    public_files.write("bakery", tmp_path)
    results = tc.paper("C", "out", data_dir=str(tmp_path), epochs=1).set_index("probe")
    drinks = pl.read_csv("out/probes.csv").filter(probe="food or drink")
    trained = drinks.filter(network=0)
    assert len(trained) == 40 and (trained["truth"] == trained["item"].str.ends_with("Juice")).all()
    recalls = [np.mean((trained.filter(truth=side)["probability"] > 0.5).to_numpy() == side) for side in (False, True)]
    assert results["trained"]["food or drink"] == pytest.approx(np.mean(recalls))
    assert drinks["probability"].n_unique() == 40 * 11
    assert Path("out/probes.png").exists() and Path("out/latents.png").exists()


@pytest.mark.slow
def test_d1_labels_the_maps_with_the_goods(tmp_path):
    public_files.write("bakery", tmp_path)
    results = tc.paper("D1", "out", data_dir=str(tmp_path), epochs=1)
    assert len(results) == 2
    for receipt in results.itertuples():
        cross = pl.read_csv("out/attention.csv").filter(layer="cross", situation=int(receipt.receipt))
        assert cross["to"].n_unique() == 50 and {receipt.next, receipt.likeliest} < set(cross["item"])
        assert set(cross["to"]) - set(cross["item"]) == {f"{name} (taken)" for name in receipt.taken.split(", ")}


@pytest.mark.slow
def test_e_times_every_model_and_says_that_its_data_is_simulated(tcnet):
    outcome = tcnet("paper", "--analysis", "E", "--situations", 100, "--epochs", 1, "--output", "out")
    results = pl.read_csv("out/results.csv")
    assert len(results) == 8 and (results["seconds"] > 0).all()
    assert "100 simulated Expedia-shaped searches" in outcome.out and results["data"].str.contains("simulated").all()


def test_e_uses_expedia_where_it_is_there(tmp_path, tcnet, monkeypatch):
    monkeypatch.setattr("tcnet_lightning.appendix.timing.MODELS", {"DeepMNL": {}})
    public_files.write("expedia", tmp_path)
    outcome = tcnet("paper", "--analysis", "E", "--situations", 100, "--epochs", 1, "--data_dir", tmp_path)
    assert "100 Expedia(book) searches" in outcome.out
    assert Path("runs/paper/E-epochs=1-situations=100/results.csv").exists()  # out of the full analysis's way


def test_a_setting_that_would_do_nothing_is_refused(tcnet):
    assert "for D2 and E" in tcnet("paper", "--analysis", "C", "--situations", 500, fails=True).err
